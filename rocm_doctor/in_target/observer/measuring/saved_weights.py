"""Report the files of weights that a job saves, and look for NaN and infinity in them.

A checkpoint also holds values that are rightly not finite, such as masks and a best loss so far. So only tensors that
are named like weights are read.
"""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping
from typing import Any

import torch

from ..job_state import job
from ..patching import around, clock, guarded, tell, transforming
from . import finite_checks
from .tensor_values import dtype_name, extremes, local

_USUAL_WEIGHTS, _USUAL_BUFFERS = {"weight", "bias"}, {"running_mean", "running_var"}
_DEEPEST, _LONGEST_LIST = 6, 1000  # Beyond these it is data, and no checkpoint.


def _named_tensors(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if isinstance(value, torch.Tensor):
        yield name, value
        return
    parts: Any = ()
    if isinstance(value, torch.nn.Module):  # Its state_dict() could be a collective, or have hooks.
        parts = [*value.named_parameters(), *value.named_buffers()]
    elif isinstance(value, dict):
        parts = list(value.items())
    elif isinstance(value, (list, tuple)) and len(value) <= _LONGEST_LIST:
        parts = enumerate(value)
    for key, part in parts if depth < _DEEPEST else ():
        yield from _named_tensors(part, f"{name}.{key}".lstrip("."), depth + 1)


def _last_word(name: str) -> str:
    return name.rpartition(".")[2]


def _holds_numbers(tensor: Any) -> bool:
    plain = type(tensor).__name__ in ("Tensor", "Parameter", "DTensor") and tensor.layout == torch.strided
    wide = plain and tensor.is_floating_point() and tensor.element_size() > 1 and not tensor.is_meta
    return bool(wide and local(tensor).untyped_storage().size())


def _weights_in(saved: Any) -> Mapping[str, Any]:
    own = () if job.model is None else job.model.named_parameters()
    words = _USUAL_WEIGHTS | _USUAL_BUFFERS | {_last_word(name) for name, _ in own if not _last_word(name).isdigit()}
    tensors = dict(_named_tensors(saved))
    return {
        name: tensor
        for name, tensor in tensors.items()
        if _last_word(name) in words or isinstance(tensor, torch.nn.Parameter)
        if _holds_numbers(tensor) and f"{name}.absmax" not in tensors  # bitsandbytes may pack its bits as floats.
    }


def _is_ruined(name: str, least: float, greatest: float) -> bool:
    """Minus infinity is how masks are written, and some are called `bias`."""
    return not greatest < math.inf or (least == -math.inf and _last_word(name) == "weight")


@guarded
def _report(saved: Any, file: Any, seconds: float) -> None:
    path = file if isinstance(file, (str, os.PathLike)) else getattr(file, "name", None)
    if not isinstance(path, (str, os.PathLike)):
        return  # A copy in memory, as one process sends to another.
    if finite_checks.in_training_thread():
        finite_checks.read()
    weights, step = _weights_in(saved), job.steps or job.earlier_steps
    if weights and not job.trainer and os.path.isfile(path):
        tell(saved={"path": os.path.abspath(path), "step": step, "seconds": seconds, "bytes": os.path.getsize(path)})
    for (name, tensor), ends in zip(weights.items(), extremes(list(weights.values()))):
        if _is_ruined(name, *ends):
            facts = {"name": name, "dtype": dtype_name(tensor.dtype), "saved_in": os.fspath(path)}
            tell(not_finite={"step": step, "found_in": "file", "lasting": True, **facts})
            return


def _save(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    began, result = clock(), original(*args, **kwargs)
    if not transforming():
        saved, file = [*args, *(kwargs[name] for name in ("obj", "tensors", "f", "filename") if name in kwargs)][:2]
        _report(saved, file, clock() - began)
    return result


def follow_safetensors(module: Any) -> None:
    around(module, "save_file", _save)


def install() -> None:
    around(torch.serialization, "save", _save)
    torch.save = torch.serialization.save
