"""What the user wants to train. It comes from a recipe and `--model`, and rules judge the machine against it."""

from typing import Literal

import msgspec

from rocm_doctor.core.facts.architecture import Architecture
from rocm_doctor.core.facts.tables import Model

Precision = Literal["bf16", "fp16", "fp32"]


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]  # PEP 508. The floor for torch is among them.
    model_id: str
    model: Model | None = None  # None when its size is not known.
    architecture: Architecture | None = None
    model_asked: bool = False  # A default model that does not fit is no error.
    model_on_disk: bool = False
    four_bit: bool = False
    precision: Precision | None = None  # Set when the recipe insists on one.
    options: dict[str, str] = {}  # The command-line options that name this goal again.
