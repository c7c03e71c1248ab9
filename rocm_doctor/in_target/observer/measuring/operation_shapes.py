"""The shapes at which the job really calls attention and its linear layers, for the kernel trials."""

from __future__ import annotations

from typing import Any

import torch

from ..job_state import job
from ..patching import around, guarded, tell_once, transforming

_DTYPES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}


def _tell(operation: str, result: Any, **sizes: Any) -> None:
    if result.dtype in _DTYPES and result.numel() and result.device.type in ("cpu", "cuda"):
        shape = {"operation": operation, "dtype": _DTYPES[result.dtype], "device": str(result.device), "sizes": sizes}
        tell_once("shape", shape)


def note_module(module: Any, args: Any, output: Any) -> None:
    if type(module) is torch.nn.Linear and args and type(output) is torch.Tensor:
        sizes = {"inputs": module.in_features, "outputs": module.out_features, "bias": module.bias is not None}
        _tell("projection", output, tokens=output.numel() // module.out_features, **sizes)


@guarded
def _note_attention(result: Any, query: Any, key: Any, value: Any, attn_mask: Any = None, *rest: Any, **k: Any) -> None:
    if any(type(tensor) is not torch.Tensor for tensor in (result, query, key, value)):
        return  # A subclass has kernels of its own, and sees whatever is asked of it.
    backends = torch.backends.cuda
    chosen_by_the_job = not (backends.flash_sdp_enabled() and backends.mem_efficient_sdp_enabled())
    causal = attn_mask is not None or k.get("is_causal")
    if query.dim() == 4 and query.shape[2:] == value.shape[2:] and causal and not chosen_by_the_job:
        batch, heads, length, head = query.shape
        sizes = {"batch": batch, "heads": heads, "kv_heads": key.shape[1], "length": length, "head": head}
        _tell("attention", result, scale=k.get("scale") or head**-0.5, masked=attn_mask is not None, **sizes)


def _attention(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    result = original(*args, **kwargs)
    if not transforming() and job.careful:
        _note_attention(result, *args, **kwargs)
    return result


def install() -> None:
    around(torch.nn.functional, "scaled_dot_product_attention", _attention)
