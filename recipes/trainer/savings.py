"""Two savings for fine-tuning Gemma 4 E2B and E4B, neither of which changes the loss or the gradients.

    model = savings.load_partly_in_ram(AutoModelForCausalLM, folder, dtype=torch.bfloat16)  # Less GPU memory.
    trainer = SFTTrainer(model, ...)
    savings.answers_only(trainer)  # Less time.

Each works without the other. The file needs nothing of rocm-doctor: keep it beside your script.
"""

import copy
import functools
import inspect
import itertools
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import torch
from torch import distributed
from torch.utils._pytree import tree_leaves, tree_map_only
from transformers import modeling_utils

# The table of per-layer embeddings is only looked up, and text needs neither tower.
RAM_PARTS = (
    "model.language_model.embed_tokens_per_layer",
    "model.embed_tokens_per_layer",
    "model.vision_tower",
    "model.audio_tower",
)
IGNORED_LABEL = -100
LARGEST_SHARE = 0.8  # Of a batch's width. Longer answers would save less than an explicit attention mask can cost.
# These read only the labelled positions.
KNOWN_LOSSES = ("Trainer.compute_loss", "SFTTrainer.compute_loss", "OrderedTrainer.compute_loss")
LAYER_INPUTS = {"hidden_states", "per_layer_input", "position_embeddings", "attention_mask", "shared_kv_states"}
OTHER_LAYER_INPUTS = {"position_ids", "cache", "past_key_values", "kwargs"}


def load_partly_in_ram(model_class: Any, name: Any, device: Any = None, **options: Any) -> Any:
    """Call `from_pretrained` so that RAM_PARTS go to RAM and stay there, and the rest goes to `device`.

    The default is the current GPU, or under torchrun this process's own.
    """
    if device is None and torch.cuda.is_available():
        rank = int(os.environ.get("LOCAL_RANK", -1))
        device = rank if 0 <= rank < torch.cuda.device_count() else torch.cuda.current_device()
    if quantization := options.get("quantization_config"):
        options["quantization_config"] = quantization = copy.copy(quantization)
        quantization.llm_int8_enable_fp32_cpu_offload = True  # Despite its name, it only leaves them unquantized.
    options["device_map"] = {"": "cpu" if device is None else device} | dict.fromkeys(RAM_PARTS, "cpu")
    # After loading, accelerate would take "cpu" to mean "copy it to the GPU whenever it is used".
    with mock.patch.object(modeling_utils, "accelerate_dispatch", lambda *_args, **_kwargs: None):
        loaded = model_class.from_pretrained(name, **options)
    keep_in_ram(loaded[0] if options.get("output_loading_info") else loaded)
    return loaded


def keep_in_ram(model: Any) -> None:
    """Move a model's RAM_PARTS to RAM, where they then stay and run wherever the model is moved."""
    model = model.get_base_model() if hasattr(model, "get_base_model") else model
    parts = {name: module for name, module in model.named_modules() if name in RAM_PARTS}
    if not parts:
        return
    if any(hasattr(module, "_hf_hook") for module in model.modules()):
        raise ValueError("accelerate has spread this model over several devices: load it with load_partly_in_ram")
    for part in parts.values():
        part.cpu()
        part._apply = functools.partial(_convert_in_ram, part)
        part.forward = functools.partial(_run_in_ram, part)
    model._ddp_params_and_buffers_to_ignore = _TensorNames(parts)
    # A model's device is that of its first weight, which was a tower's and is now the head's. The other modules keep
    # their order, so that a seed gives the same adapters.
    model._modules["model"] = model._modules.pop("model")


def _convert_in_ram(part: Any, convert: Callable[[Any], Any], recurse: bool = True) -> Any:
    """Follow the model's `to`, `cuda` or `half` in all but the device."""

    def in_ram(tensor: Any) -> Any:
        sample = convert(torch.empty(0, dtype=tensor.dtype, device="cpu"))
        return convert(tensor) if sample.device.type == "cpu" else tensor.to(sample.dtype)

    return type(part)._apply(part, in_ram, recurse)


def _run_in_ram(part: Any, *args: Any, **kwargs: Any) -> Any:
    """Run a part on the CPU, and return its result on the device that its input came from."""
    learns = torch.is_grad_enabled() and any(weight.requires_grad for weight in part.parameters())
    if learns and distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1:
        raise RuntimeError(f"{type(part).__name__} is kept in RAM, where several processes cannot train it together")
    device = next(value.device for value in tree_leaves((args, kwargs)) if isinstance(value, torch.Tensor))
    args, kwargs = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu(), (args, kwargs))
    return tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), type(part).forward(part, *args, **kwargs))


@dataclass
class _TensorNames:
    """The names of the tensors that DistributedDataParallel must leave alone, listed only when it asks.

    By then peft may have wrapped the model, and renamed and added weights.
    """

    parts: dict[str, Any]

    def __iter__(self) -> Iterator[str]:
        for wrapper, (path, part) in itertools.product(("", "base_model.model."), self.parts.items()):
            yield from (f"{wrapper}{path}.{name}" for name, _ in (*part.named_parameters(), *part.named_buffers()))


@dataclass
class Positions:
    """How many positions of the batches, padding included, the last layers were given, and how many they left out."""

    total: int = 0
    left_out: int = 0


@dataclass
class _Answers:
    """The positions of one batch that predict a label. It reaches each layer among the keyword arguments."""

    index: Any  # For each row, distinct positions: its answers', then others to fill up.
    width: int
    keeps_shape: bool
    uncounted: Positions | None

    def of(self, tensor: Any, dim: int = 1) -> Any:
        """Take the answers' positions along `dim`. A tensor of one row stands for all rows."""
        shape = [len(self.index), *(-1 if axis == dim else 1 for axis in range(1, tensor.dim()))]
        return torch.take_along_dim(tensor, self.index.to(tensor.device).view(shape), dim)


def answers_only(trainer: Any) -> Positions:
    """Make the layers that share keys and values run only where the trainer's loss has a label to predict.

    No other position reads what they compute, since their keys and values come from earlier layers. The result counts
    as training goes on. Nothing is left out in other models, with flash or flex attention, or with a custom loss.
    """
    positions, compute_loss = Positions(), trainer.compute_loss
    layers = _last_shared_layers(trainer.model)
    if not layers or getattr(compute_loss, "__qualname__", "") not in KNOWN_LOSSES or trainer.args.torch_compile:
        return positions
    for layer in layers:
        if not hasattr(layer, "runs_at_answers"):  # An earlier trainer of this model has prepared it.
            layer.runs_at_answers = True
            layer.register_forward_pre_hook(functools.partial(_narrow, layer is layers[0]), with_kwargs=True)
            if layer is layers[-1]:
                layer.register_forward_hook(_widen, with_kwargs=True)
    choose = functools.partial(_choose_answers, layers[0].self_attn.config, positions)

    def at_answers(model: Any, inputs: Any, return_outputs: bool = False, *args: Any, **kwargs: Any) -> Any:
        if return_outputs:  # Whoever asks for the logits may read any of them.
            return compute_loss(model, inputs, True, *args, **kwargs)
        with trainer.model.register_forward_pre_hook(choose, with_kwargs=True):
            return compute_loss(model, inputs, False, *args, **kwargs)

    trainer.compute_loss = at_answers
    return positions


def _last_shared_layers(model: Any) -> list[Any]:
    """List the layers at the end of a Gemma 4 that share keys and values, if it is safe to narrow them."""
    layers = [module for module in model.modules() if type(module).__name__.endswith("Gemma4TextDecoderLayer")]
    adapters = getattr(model, "peft_config", {}).values()
    counts_positions = any(one.is_prompt_learning or getattr(one, "alora_invocation_tokens", None) for one in adapters)
    if not layers or counts_positions or model.get_output_embeddings() is None or not layers[0].self_attn.is_causal:
        return []
    if set(_input_names(type(layers[0]))) - OTHER_LAYER_INPUTS != LAYER_INPUTS:  # A release that we do not know.
        return []
    return list(itertools.takewhile(lambda layer: layer.self_attn.is_kv_shared_layer, reversed(layers)))[::-1]


def _input_names(layer_class: Any) -> list[str]:
    return list(inspect.signature(layer_class.forward).parameters)[1:]


def _choose_answers(config: Any, positions: Positions, _model: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Add to a call of the model the positions that its loss needs."""
    if (labels := kwargs.get("labels")) is None:
        return None
    positions.total += labels.numel()
    unusual = ("shift_labels", "logits_to_keep", "cache", "past_key_values", "output_router_logits")
    if config._attn_implementation not in ("sdpa", "eager") or any(kwargs.get(name) is not None for name in unusual):
        return None
    targets = torch.nn.functional.pad(labels[:, 1:], (0, 1), value=IGNORED_LABEL)
    unlabelled, width = targets == IGNORED_LABEL, labels.shape[1]
    if (longest := max(width - int(unlabelled.sum(1).min()), 1)) > LARGEST_SHARE * width:
        return None
    index = unlabelled.int().sort(dim=1, stable=True).indices[:, :longest].contiguous()
    # trl's chunked loss takes the answers as they are. Any other gets its usual shape, with zeros in between.
    answers = _Answers(index, width, keeps_shape=not kwargs.get("fused_lm_head"), uncounted=positions)
    return args, kwargs | {"answers": answers} | ({} if answers.keeps_shape else {"shift_labels": answers.of(targets)})


def _narrow(is_first: bool, layer: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """Cut a layer's inputs down to the answers. Its keys and values keep their whole length."""
    if not (answers := kwargs.get("answers")):
        return None
    positional = _input_names(type(layer))[: len(args)]
    inputs = dict(zip(positional, args, strict=True)) | kwargs
    if is_first:
        inputs["hidden_states"] = answers.of(inputs["hidden_states"])
    if answers.uncounted:  # Once, although checkpointing may run a layer twice.
        answers.uncounted.left_out += len(answers.index) * answers.width - answers.index.numel()
        answers.uncounted = None
    if inputs.get("per_layer_input") is not None:
        inputs["per_layer_input"] = answers.of(inputs["per_layer_input"])
    inputs["position_embeddings"] = tuple(map(answers.of, inputs["position_embeddings"]))
    if inputs["attention_mask"] is None:  # It stood for a plain causal one, which needs as many queries as keys.
        keys = torch.arange(answers.width, device=answers.index.device)
        inputs["attention_mask"] = keys <= answers.index[:, None, :, None]
    else:
        inputs["attention_mask"] = answers.of(inputs["attention_mask"], dim=2)
    return tuple(inputs.pop(name) for name in positional), inputs


def _widen(_layer: Any, _args: Any, kwargs: dict[str, Any], hidden: Any) -> Any:
    """Put the last layer's output back at the positions that it stands for."""
    if not (answers := kwargs.get("answers")) or not answers.keeps_shape:
        return None
    index = answers.index.to(hidden.device)[:, :, None].expand_as(hidden)
    return hidden.new_zeros(len(hidden), answers.width, hidden.shape[2]).scatter(1, index, hidden)
