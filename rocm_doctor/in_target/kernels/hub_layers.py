"""Layers as `from_pretrained` leaves them by default: on a GPU, transformers may swap in kernels from the hub.

Trials run offline, so a kernel is tried only once a script has fetched it. The reference is the layer before the swap.
"""

from __future__ import annotations

import copy
import importlib
from typing import Any

import torch

from ..cutting import beginning
from .bench import Bench, NotHere

ACTIVATIONS = {"gelu_tanh": "gelu_pytorch_tanh"}


def _loaded(bench: Bench, layer: Any) -> Any:
    """Load a model of this one layer, with no word about kernels, and return its copy of the layer."""
    import transformers

    class OneLayer(transformers.PreTrainedModel):  # type: ignore[misc]
        def __init__(self, config: Any) -> None:
            super().__init__(config)
            self.layer, self.anchor = copy.deepcopy(layer), torch.nn.Parameter(torch.zeros(1))
            self.post_init()

    weights = {"anchor": torch.zeros(1), **layer.state_dict(prefix="layer.")}
    try:
        model = OneLayer.from_pretrained(
            None, config=transformers.PretrainedConfig(), state_dict=weights, device_map={"": bench.device}
        )
        return model.to(bench.dtype).train().layer
    except Exception as error:  # Offline, a kernel that was never fetched cannot be told from one that is broken.
        reason = beginning((str(error).strip().splitlines() or [type(error).__name__])[0], 200)
        raise NotHere(
            f"your scripts get this kernel from the hub unless USE_HUB_KERNELS=0, and it did not load offline: {reason}"
        ) from error


def _llama_if_swapped(model_type: str, kernel: str) -> Any:
    """Return Llama's module, whose layers stand for those of every model that takes this kernel."""
    from transformers.models.auto.configuration_auto import model_type_to_module_name

    name = model_type_to_module_name(model_type)
    try:
        members = list(vars(importlib.import_module(f"transformers.models.{name}.modeling_{name}")).values())
    except ImportError as error:
        raise NotHere("transformers has no code of its own for this model") from error
    if not any(getattr(member, "kernel_layer_name", None) == kernel for member in members):
        raise NotHere("this model takes no such kernel from the hub")
    return importlib.import_module("transformers.models.llama.modeling_llama")


def _compare(
    bench: Bench, layer: Any, trained: dict[str, Any], frozen: dict[str, Any] | None = None, terms: int = 0
) -> dict[str, Any]:
    loaded, exact = _loaded(bench, layer), layer.double()
    return bench.compare(
        lambda **given: loaded(*given.values()), lambda **given: exact(*given.values()), trained, frozen, terms
    )


def activation(bench: Bench, width: int, tokens: int, form: str) -> dict[str, Any]:
    from transformers.activations import ACT2FN

    return _compare(bench, ACT2FN[ACTIVATIONS.get(form, form)], {"x": bench.random(1, tokens, width, scale=2)})


def norm(bench: Bench, width: int, tokens: int, model_type: str) -> dict[str, Any]:
    layer = _llama_if_swapped(model_type, "RMSNorm").LlamaRMSNorm(width)
    layer.weight.data = bench.random(width)
    return _compare(bench, layer, {"x": bench.random(2, tokens, width, scale=4)}, terms=width)


def rotary(bench: Bench, heads: int, head: int, tokens: int, model_type: str) -> dict[str, Any]:
    llama = _llama_if_swapped(model_type, "rotary_pos_emb")

    @llama.use_kernelized_func(llama.apply_rotary_pos_emb)
    class Rotary(torch.nn.Module):  # type: ignore[misc]
        def forward(self, query: Any, key: Any, cos: Any, sin: Any) -> Any:
            # The swap reaches a function that all layers share, and the reference must not take it.
            if query.dtype == torch.float64:
                return torch.cat([x * cos + llama.rotate_half(x) * sin for x in (query, key)], 1)
            return torch.cat(llama.apply_rotary_pos_emb(query, key, cos, sin), 1)

    angles = (torch.arange(tokens)[:, None] * 1e4 ** -(torch.arange(head // 2) / (head // 2))).repeat(1, 1, 2)
    states = {name: bench.random(1, tokens, heads, head).transpose(1, 2) for name in ("query", "key")}
    return _compare(bench, Rotary(), states, {"cos": angles.cos().to(bench.dtype), "sin": angles.sin().to(bench.dtype)})
