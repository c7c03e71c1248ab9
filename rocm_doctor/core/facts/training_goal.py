"""What the user wants to train. It comes from a recipe and `--model`, and rules judge the machine against it."""

import msgspec

from rocm_doctor.core.facts.tables import Model


class Goal(msgspec.Struct, frozen=True, kw_only=True):
    requirements: tuple[str, ...]  # PEP 508. The floor for torch is among them.
    model_id: str
    model: Model | None = None  # None when its size is not known.
    model_asked: bool = False  # A default model that does not fit is no error.
    model_on_disk: bool = False
    four_bit: bool = False
    precision: str | None = None  # Set when the recipe insists on one.
    options: dict[str, str] = {}  # The command-line options that name this goal again.
