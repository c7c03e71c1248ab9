"""What the user wants to train. It comes from a recipe, `--model` or their files, and rules judge against it."""

from typing import Literal, NamedTuple

import msgspec

from rocm_doctor.core.models.architecture import Architecture
from rocm_doctor.core.tables import Model

Precision = Literal["bf16", "fp16", "fp32"]


class GoalOfFiles(NamedTuple):
    """What a user's files say of it."""

    model_id: str | None = None
    model: Model | None = None
    architecture: Architecture | None = None
    is_gemma4: bool = True
    four_bit: bool = False
    requirements: tuple[str, ...] = ()
    has_own_trainer: bool = False  # Our recipe will not be run, so what only that needs is not required.


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]  # PEP 508. The floor for torch is among them.
    of_files: tuple[str, ...] = ()  # Those of them that come from the user's files.
    model_id: str
    model: Model | None = None  # None when its size is not known.
    architecture: Architecture | None = None
    model_asked: bool = False  # A default model that does not fit is no error.
    model_of_files: bool = False
    model_on_disk: bool = False
    four_bit: bool = False
    stored_bits: int | None = None  # Of a model that was saved quantized.
    precision: Precision | None = None  # Set when the recipe insists on one.
    options: dict[str, str] = {}  # The command-line options that name this goal again.
