"""The shapes of a language model's operations, read from the keys of its config.json."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec

Size = Annotated[int, msgspec.Meta(ge=1, le=1 << 22)]
_ALSO_CALLED = {
    "hidden_size": ("n_embd", "d_model", "n_embed"),
    "num_attention_heads": ("n_head", "n_heads", "num_heads"),
    "num_hidden_layers": ("n_layer", "n_layers", "num_layers"),
    "intermediate_size": ("n_inner", "ffn_dim", "ffn_hidden_size", "d_ff"),
    "hidden_activation": ("hidden_act", "activation_function"),
    "num_experts": ("num_local_experts", "n_routed_experts"),
    "moe_intermediate_size": ("expert_intermediate_size",),
}


class Heads(msgspec.Struct, frozen=True):
    count: int
    kv_count: int
    size: int
    window: int | None


class _Layer(msgspec.Struct):
    head_dim: Size | None = None
    num_key_value_heads: Size | None = None


class Architecture(msgspec.Struct, frozen=True, kw_only=True):
    model_type: str = ""
    hidden_size: Size
    vocab_size: Size
    num_attention_heads: Size
    num_hidden_layers: Size = 1
    num_key_value_heads: Size | None = None
    head_dim: Size | None = None
    global_head_dim: Size | None = None
    num_global_key_value_heads: Size | None = None
    per_layer_config: dict[str, _Layer] = {}  # Where later releases of transformers put those two.
    sliding_window: Size | None = None
    use_sliding_window: bool = True
    intermediate_size: Size | None = None
    use_double_wide_mlp: bool = False
    hidden_size_per_layer_input: Size | None = None
    hidden_activation: str = ""
    final_logit_softcapping: float | None = None
    num_experts: Size | None = None
    moe_intermediate_size: Size | None = None
    layer_norm: bool = False
    learned_positions: bool = False

    @property
    def is_gemma4(self) -> bool:
        return self.model_type.startswith("gemma4")

    @property
    def heads(self) -> tuple[Heads, ...]:
        """List the heads of each kind of attention layer."""
        count, size = self.num_attention_heads, self.head_dim or max(self.hidden_size // self.num_attention_heads, 1)
        usual = Heads(
            count, self.num_key_value_heads or count, size, (self.use_sliding_window and self.sliding_window) or None
        )
        others = [*self.per_layer_config.values(), _Layer(self.global_head_dim, self.num_global_key_value_heads)]
        full = (Heads(count, o.num_key_value_heads or usual.kv_count, o.head_dim, None) for o in others if o.head_dim)
        return tuple({(heads.kv_count, heads.size): heads for heads in (*full, usual)}.values())[::-1]

    @property
    def largest_head(self) -> int:
        return max(heads.size for heads in self.heads)

    @property
    def mlp_widths(self) -> tuple[int, ...]:
        width = self.intermediate_size or 4 * self.hidden_size
        return (width, 2 * width) if self.use_double_wide_mlp else (width,)

    @property
    def activation(self) -> Literal["gelu_tanh", "gelu", "silu", "relu"]:
        name = self.hidden_activation or ("gelu_tanh" if "gemma" in self.model_type else "silu")
        if "gelu" in name:
            return "gelu" if name == "gelu" else "gelu_tanh"
        return "relu" if "relu" in name else "silu"

    @property
    def norm(self) -> Literal["layer", "pow", "rsqrt"]:
        return "layer" if self.layer_norm else "pow" if self.is_gemma4 else "rsqrt"


def architecture_of(config: Mapping[str, Any]) -> Architecture:
    """Read a configuration. One that is not a language model's raises ValidationError, naming the key."""
    text = config.get("text_config")
    given = {
        key: value
        for key, value in {**config, **(text if isinstance(text, dict) else {})}.items()
        if value or value is False or key in ("hidden_size", "vocab_size", "num_attention_heads")
    }
    for name, others in _ALSO_CALLED.items():
        if other := next((key for key in (name, *others) if key in given), None):
            given[name] = given[other]
    given["layer_norm"] = "rms_norm_eps" not in given and any(key.startswith("layer_norm_eps") for key in given)
    given["learned_positions"] = "n_positions" in given
    architecture = msgspec.convert(given, Architecture)
    if any(heads.count % heads.kv_count for heads in architecture.heads):
        raise msgspec.ValidationError("num_key_value_heads does not divide num_attention_heads")
    return architecture
