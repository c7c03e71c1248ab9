"""The size and the shapes of a model in a folder, from config.json and the headers of its safetensors files."""

import math
from pathlib import Path
from typing import Any

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.facts.architecture import Architecture, architecture_of
from rocm_doctor.core.facts.tables import Model
from rocm_doctor.core.i18n import _

MAX_HEADER_BYTES = 100 << 20  # The format's own limit.


class _Config(msgspec.Struct):
    model_type: str = ""
    num_hidden_layers: int = 0
    hidden_size: int = 0
    vocab_size: int = 0
    text_config: "_Config | None" = None


class _Tensor(msgspec.Struct):
    shape: tuple[int, ...] = ()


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
    """None when the weights are not in safetensors files."""
    try:
        config = msgspec.json.decode((folder / "config.json").read_text(encoding="utf-8-sig"), type=_Config)
        # Some repositories hold the same weights twice, as model*.safetensors and in their maker's own layout.
        weights = sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("*.safetensors"))
        sizes = {name: count for file in weights for name, count in _tensor_sizes(file).items()}
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(_("Cannot read the model in {folder}: {error}").format(folder=folder, error=error)) from error
    if not sizes:
        return None
    text = config.text_config or config
    return Model(
        model_type=config.model_type,
        parameters=sum(sizes.values()),
        embedding_parameters=sum(count for name, count in sizes.items() if "embed_tokens" in name),
        expert_parameters=sum(count for name, count in sizes.items() if ".experts." in name),
        layers=text.num_hidden_layers,
        hidden=text.hidden_size,
        vocabulary=text.vocab_size,
        evidence="measured",
        source=(str(folder),),
    )


def read_architecture(folder: Path) -> Architecture:
    try:
        text = (folder / "config.json").read_text(encoding="utf-8-sig")
        return architecture_of(msgspec.json.decode(text, type=dict[str, Any]))
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(_("Cannot read the model in {folder}: {error}").format(folder=folder, error=error)) from error


def known_architecture(model: Model) -> Architecture | None:
    sizes = {"hidden_size": model.hidden, "vocab_size": model.vocabulary, "num_hidden_layers": model.layers}
    return architecture_of({"model_type": model.model_type, **sizes, **model.config}) if model.config else None
