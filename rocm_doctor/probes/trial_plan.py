"""Which trials to make: what one LoRA training step and one generation step of a model run, at their real widths."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rocm_doctor.core.machine.snapshot import TrialKind
from rocm_doctor.core.models.architecture import Architecture, Heads

TOKENS = 93  # The length of a tutorial's row. It is odd, so no block of a kernel fits it.
LONG = 1024
RANK, OTHER_RANKS = 16, (8, 32, 64)
LOSS_TOKENS = 8
LARGEST_GROUPED_HEAD = 256  # For larger ones, transformers repeats the keys and values itself.


class TrialRequest(msgspec.Struct, frozen=True):
    kind: TrialKind
    subject: str = ""  # The module, or the dtype.
    device: str = ""
    id: str = ""
    operation: str = ""  # `module.function` in in_target/kernels/.
    shape: dict[str, Any] = {}  # That function's arguments.
    quick: bool = False  # `check` makes it too.


def _trial(kind: TrialKind, name: str, operation: str, quick: bool = False, **shape: Any) -> TrialRequest:
    return TrialRequest(kind, id=name, operation=operation, shape=shape, quick=quick)


def _attention(model: Architecture, heads: Heads) -> Iterator[TrialRequest]:
    def case(name: str, quick: bool = False, **shape: Any) -> TrialRequest:
        shape.setdefault("grouped", "mask" not in shape and heads.size <= LARGEST_GROUPED_HEAD)
        scale = 1.0 if model.is_gemma4 else heads.size**-0.5
        sizes: dict[str, Any] = {"heads": heads.count, "kv_heads": heads.kv_count, "head": heads.size, "scale": scale}
        return _trial("attention", f"attention-{label}-{name}", "attention.attention", quick, **sizes, **shape)

    twins = sum(other.size == heads.size for other in model.heads) > 1
    label = f"{heads.size}-kv{heads.kv_count}" if twins else heads.size
    for length in (3, 7, 17, 33, TOKENS, 128, 257):
        yield case(f"causal-{length}", length == TOKENS, length=length, batch=2)
    yield case(f"causal-{LONG}", length=LONG)
    for length in (16, TOKENS, 256):
        yield case(f"padded-{length}", length == TOKENS, length=length, batch=2, mask="padded")
    for length in (TOKENS, 256):  # The longer one has whole blocks of a fused kernel masked.
        yield case(f"left-padded-{length}", length=length, batch=2, mask="left-padded")
    if heads.window and heads.window <= LONG:
        yield case(f"sliding-{heads.window + 37}", length=heads.window + 37, mask="sliding", window=heads.window)
    if heads.size > LARGEST_GROUPED_HEAD and heads.kv_count < heads.count:
        yield case(f"grouped-{TOKENS}", length=TOKENS, batch=2, grouped=True)
    yield case("generation", length=TOKENS, generating=True)
    yield case("generation-padded", length=TOKENS, batch=2, mask="padded", generating=True)


def _projections(model: Architecture) -> list[tuple[int, int]]:
    """List the inputs and outputs of each linear layer that gets an adapter."""
    hidden = model.hidden_size
    both_ways = [*(heads.count * heads.size for heads in model.heads), *model.mlp_widths]
    pairs = [pair for width in both_ways for pair in ((hidden, width), (width, hidden))]
    return list(dict.fromkeys([*pairs, *((hidden, heads.kv_count * heads.size) for heads in model.heads)]))


def _products(model: Architecture) -> Iterator[TrialRequest]:
    def projection(inputs: int, outputs: int, ending: str, quick: bool = False, **shape: Any) -> TrialRequest:
        name = f"projection-{inputs}x{outputs}{ending}"
        return _trial("matmul", name, "products.projection", quick, inputs=inputs, outputs=outputs, **shape)

    def lora(inputs: int, outputs: int, rank: int, tokens: int, quick: bool = False) -> TrialRequest:
        name = f"lora-{inputs}x{outputs}-rank-{rank}{'-generation' * (tokens == 1)}"
        return _trial("lora", name, "products.lora", quick, inputs=inputs, outputs=outputs, rank=rank, tokens=tokens)

    adapted, hidden, narrow = _projections(model), model.hidden_size, model.hidden_size_per_layer_input
    per_layer = [(hidden, narrow), (narrow, hidden), (hidden, narrow * model.num_hidden_layers)] if narrow else []
    first = adapted[0]
    for pair in dict.fromkeys([*adapted, *per_layer]):
        yield projection(*pair, "", pair == first, tokens=TOKENS)
        yield projection(*pair, "-generation", pair == first, tokens=1)
    yield projection(*first, "-bias", True, tokens=TOKENS, bias=True)
    yield projection(*first, "-long", tokens=LONG)
    yield projection(hidden, model.vocab_size, "-logits", tokens=1)
    shape: dict[str, Any] = {"heads": model.num_attention_heads, "head": model.largest_head, "length": TOKENS}
    yield _trial("matmul", "batched-product-and-softmax", "attention.eager_attention", **shape)
    yield from (lora(*pair, RANK, TOKENS, pair == first) for pair in adapted)
    yield from (lora(*first, rank, 4 * TOKENS) for rank in OTHER_RANKS)
    yield lora(*first, RANK, 1)
    if count := model.num_experts:
        width = model.moe_intermediate_size or model.mlp_widths[0]
        for inputs, outputs in ((hidden, 2 * width), (width, hidden)):
            shape = {"inputs": inputs, "outputs": outputs, "count": count, "tokens": 2 * TOKENS}
            yield _trial("experts", f"experts-{inputs}x{outputs}", "products.experts", **shape)


def _layers(model: Architecture) -> Iterator[TrialRequest]:
    hidden, per_layer = model.hidden_size, (model.hidden_size_per_layer_input or 0) * model.num_hidden_layers
    for width in dict.fromkeys(filter(None, (hidden, per_layer))):
        yield _trial(
            "embedding", f"embedding-{width}", "layers.embedding", vocabulary=model.vocab_size, width=width, tokens=33
        )
    yield _trial("embedding", "embedding-gradient", "layers.embedding_gradient", width=hidden, tokens=TOKENS)
    sizes = list(dict.fromkeys(heads.size for heads in model.heads))
    for width in dict.fromkeys([hidden, *sizes]):
        yield _trial("norm", f"norm-{width}", "layers.norm", width=width, tokens=TOKENS, form=model.norm)
    for size in () if model.learned_positions else sizes:
        yield _trial(
            "rotary",
            f"rotary-{size}",
            "layers.rotary",
            heads=model.num_attention_heads,
            head=size // 2 * 2,
            tokens=TOKENS,
        )
    for width in model.mlp_widths:
        yield _trial(
            "activation", f"activation-{width}", "layers.activation", width=width, tokens=TOKENS, form=model.activation
        )


def _around_the_model(model: Architecture, installed: Sequence[str]) -> Iterator[TrialRequest]:
    inputs, outputs = _projections(model)[0]
    yield _trial("loading", "weight-loading", "training_step.loading", inputs=inputs, outputs=outputs)
    if "bitsandbytes" in installed and not (inputs % 64 or outputs % 64):
        yield _trial("4bit", f"4bit-{inputs}x{outputs}", "products.four_bit", inputs=inputs, outputs=outputs)
    head: dict[str, Any] = {
        "width": inputs,
        "vocabulary": model.vocab_size,
        "tokens": LOSS_TOKENS,
        "cap": model.final_logit_softcapping,
    }
    yield _trial("loss", "loss", "training_step.loss", **head)
    if "trl" in installed:
        yield _trial("loss", "loss-trl", "training_step.trl_loss", **head)


def on(requests: Sequence[TrialRequest], dtype: str, device: str, ending: str = "") -> list[TrialRequest]:
    return [msgspec.structs.replace(r, subject=dtype, device=device, id=r.id + ending) for r in requests]


def model_trials(model: Architecture, installed: Sequence[str]) -> list[TrialRequest]:
    """List the trials that run in the model's precision. `on` gives them one, and a device."""
    attention = (trial for heads in model.heads for trial in _attention(model, heads))
    return [*_layers(model), *attention, *_products(model), *_around_the_model(model, installed)]


def hub_trials(model: Architecture) -> list[TrialRequest]:
    """List the trials of the layers whose kernels transformers fetches from the hub on a GPU."""
    width, heads = model.mlp_widths[0], model.heads[0]
    shapes: dict[TrialKind, dict[str, Any]] = {"activation": {"width": width, "form": model.activation}}
    if model.norm == "rsqrt":  # Gemma 4 keeps its own norms and rotary positions.
        shapes["norm"] = {"width": model.hidden_size, "model_type": model.model_type}
        shapes["rotary"] = {"heads": heads.count, "head": heads.size // 2 * 2, "model_type": model.model_type}
    return [_trial(kind, f"{kind}-hub", f"hub_layers.{kind}", tokens=TOKENS, **shape) for kind, shape in shapes.items()]


def adapter_trials(model: Architecture) -> list[TrialRequest]:
    """List the trials of the adapters, which peft keeps in fp32, whatever the model's precision."""
    shapes = [shape for inputs, outputs in _projections(model)[:4] for shape in ([RANK, inputs], [outputs, RANK])]
    return [
        _trial("optimizer", f"optimizer{'-fused' * fused}", "training_step.optimizer", shapes=shapes, fused=fused)
        for fused in (True, False)
    ]


def speed_trial(model: Architecture, tokens: int) -> TrialRequest:
    shape: dict[str, Any] = {"inputs": model.hidden_size, "outputs": model.mlp_widths[0], "tokens": tokens}
    return _trial("speed", "precision-speed", "products.precision_speed", **shape)


def all_reduce_trial(devices: Sequence[str]) -> TrialRequest:
    return TrialRequest(
        "all-reduce", "", ",".join(devices), "all-reduce", "training_step.all_reduce", {"devices": devices}
    )


def compile_trial(model: Architecture, gfx: str) -> TrialRequest:
    return _trial("compile", f"triton-{gfx}", "triton_targets.compile_for", gfx=gfx, cap=model.final_logit_softcapping)
