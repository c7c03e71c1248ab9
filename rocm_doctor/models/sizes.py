"""The size and the shapes of a model in a folder, from config.json and the headers of its safetensors files."""

import contextlib
import math
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.architecture import Architecture, architecture_of
from rocm_doctor.core.tables import Model

MAX_HEADER_BYTES = 100 << 20  # The format's own limit.


class _Config(msgspec.Struct):
    model_type: str = ""
    num_hidden_layers: int = 0
    hidden_size: int = 0
    vocab_size: int = 0
    text_config: "_Config | None" = None
    tie_word_embeddings: bool | None = None
    quantization_config: dict[str, Any] | None = None


class _Tensor(msgspec.Struct):
    shape: tuple[int, ...] = ()


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(_("Cannot read the model in {folder}: {error}").format(folder=folder, error=error)) from error


def _tensor_sizes(file: Path) -> dict[str, int]:
    with file.open("rb") as stream:
        length = int.from_bytes(stream.read(8), "little")
        if not 0 < length <= min(MAX_HEADER_BYTES, file.stat().st_size):
            message = _("{file} is not a safetensors file; it may be a Git LFS pointer or an unfinished download")
            raise ValueError(message.format(file=file.name))
        header = msgspec.json.decode(stream.read(length), type=dict[str, msgspec.Raw])
    header.pop("__metadata__", None)
    return {name: math.prod(msgspec.json.decode(entry, type=_Tensor).shape) for name, entry in header.items()}


def measure(folder: Path) -> Model | None:
    """Count a model's parameters in its safetensors files. Weights in another format give None."""
    config = _read_config(folder)
    with _reading(folder):
        # Some repositories hold the same weights twice, as model*.safetensors and in their maker's own layout.
        weights = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
        sizes = {name: count for file in weights for name, count in _tensor_sizes(file).items()}
    if not sizes:
        return None
    text = config.text_config or config

    def named(*words: str) -> int:
        return sum(count for name, count in sizes.items() if any(word in name for word in words))

    can_split = config.model_type.startswith("gemma4") and not config.quantization_config
    return Model(
        model_type=config.model_type,
        parameters=sum(sizes.values()),
        embedding_parameters=named("embed_tokens"),
        expert_parameters=named(".experts."),
        per_layer_parameters=named(".embed_tokens_per_layer.") if can_split else 0,
        tower_parameters=named(".vision_tower.", ".audio_tower.") if can_split else 0,
        layers=text.num_hidden_layers,
        hidden=text.hidden_size,
        vocabulary=text.vocab_size,
        evidence="measured",
        source=(str(folder),),
    )


def size_of(folder: Path) -> Model:
    """Size a model from its weights, or from config.json alone where they are absent, unfinished or packed."""
    config = _read_config(folder)
    with contextlib.suppress(InputError):
        if not config.quantization_config and _has_all_weights(folder) and (measured := measure(folder)):
            return measured
    tied = (config.text_config or config).tie_word_embeddings or config.tie_word_embeddings
    model = counted(read_architecture(folder), tied=tied is not False)
    # A checkpoint that was saved quantized cannot be loaded partly into RAM.
    return msgspec.structs.replace(model, per_layer_parameters=0) if config.quantization_config else model


def stored_bits(folder: Path) -> int | None:
    """Return the bits per weight of a model that was saved quantized."""
    quantized = _read_config(folder).quantization_config
    if not quantized:
        return None
    is_8_bit = quantized.get("load_in_8bit") or quantized.get("bits") == 8 or quantized.get("quant_method") == "fp8"
    return 8 if is_8_bit else 4


def counted(shapes: Architecture, *, tied: bool) -> Model:
    """Count the language model's matrices. Towers for images and sound are left out, so it errs on the small side."""
    hidden, layers, heads = shapes.hidden_size, shapes.num_hidden_layers, shapes.heads[0]
    matrices = 2 if shapes.layer_norm and shapes.activation != "silu" else 3
    experts = (shapes.num_experts or 0) * matrices * hidden * (shapes.moe_intermediate_size or shapes.mlp_widths[0])
    layer = 2 * hidden * heads.size * (heads.count + heads.kv_count) + (
        experts or matrices * hidden * shapes.mlp_widths[0]
    )
    per_layer = shapes.vocab_size * layers * (shapes.hidden_size_per_layer_input or 0)
    embeddings = shapes.vocab_size * hidden * (1 if tied else 2) + per_layer
    return Model(
        model_type=shapes.model_type,
        parameters=layers * layer + embeddings,
        embedding_parameters=embeddings,
        expert_parameters=layers * experts,
        per_layer_parameters=per_layer if shapes.is_gemma4 else 0,
        layers=layers,
        hidden=hidden,
        vocabulary=shapes.vocab_size,
        evidence="inferred",
        source=("config.json",),
    )


def _has_all_weights(folder: Path) -> bool:
    names = [file.name for file in folder.glob("model*.safetensors")]
    shards = re.search(r"-of-(\d+)", "".join(names))
    return not shards or len(names) >= int(shards[1])


def _read_config(folder: Path) -> _Config:
    with _reading(folder):
        return msgspec.json.decode((folder / "config.json").read_text(encoding="utf-8-sig"), type=_Config)


def read_architecture(folder: Path) -> Architecture:
    with _reading(folder):
        text = (folder / "config.json").read_text(encoding="utf-8-sig")
        return architecture_of(msgspec.json.decode(text, type=dict[str, Any]))


def known_architecture(model: Model) -> Architecture | None:
    sizes = {"hidden_size": model.hidden, "vocab_size": model.vocabulary, "num_hidden_layers": model.layers}
    return architecture_of({"model_type": model.model_type, **sizes, **model.config}) if model.config else None
