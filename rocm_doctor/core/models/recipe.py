"""Recipes: what a smoke run trains, on what, and what it needs installed. docs/smoke.md describes the format."""

import re
from typing import Annotated, Literal

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.core.versions import requirement

VERSION = 1
DEFAULT = "gemma4-emotion"
FREE_FORM = "gemma4-text"
FOUR_BIT = "gemma4-qlora"
NOT_GEMMA = "smollm2-emotion"
TINY = "gemma4-tiny"  # The name of a recipe, and of the model that it builds.
HUB_ID = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?", re.ASCII)

Count = Annotated[int, msgspec.Meta(ge=1, le=1_000_000)]


class Section(msgspec.Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Data(Section, frozen=True, kw_only=True):
    """A recipe's rows. With neither `id` nor `path`, they are the built-in sentences."""

    id: str | None = None
    modelscope_id: str | None = None
    files: tuple[str, ...] = ("*.parquet", "*.jsonl", "*.csv")  # What to download of it.
    path: str | None = None  # Relative to the recipe's file.
    labels: tuple[str, ...] = ()  # The names of the labels 0, 1, 2…
    system: str = ""  # "{labels}" stands for the list of labels.
    prompt: str = "{text}"
    chat: bool = True  # False: no chat template, which saves its tokens.
    test_rows: Count = 400


class Lora(Section, frozen=True, kw_only=True):
    rank: Count = 16
    alpha: Count = 32
    dropout: Annotated[float, msgspec.Meta(ge=0, lt=1)] = 0.0
    targets: str | None = None  # A regular expression. None: the seven projections of the language model.


class Training(Section, frozen=True, kw_only=True):
    learning_rate: Annotated[float, msgspec.Meta(gt=0, le=1)] = 2e-4
    batch: Count = 16  # The effective size.
    steps: Count = 250  # The most; the budget may allow fewer.
    min_steps: Count = 30  # A model that has not learned in fewer says nothing about the stack.
    max_length: Count = 256
    shortest: Annotated[float, msgspec.Meta(gt=0, le=1)] = 1.0  # Train on this share of each class: more steps fit.
    checkpointing: bool | None = None  # None: only when memory is short.
    precision: Precision | None = None


class Recipe(Section, frozen=True, kw_only=True):
    version: int
    name: str = ""  # Its file's, unless given.
    description: str = ""
    requirements: tuple[str, ...]
    task: Literal["classification", "text"] = "classification"
    model: str
    four_bit: bool = False
    data: Data = Data()
    lora: Lora = Lora()
    training: Training = Training()

    def __post_init__(self) -> None:
        for text in self.requirements:
            if not requirement(text):
                raise ValueError(_("{text!r} is not a requirement").format(text=text))
        if "{text}" not in self.data.prompt:
            raise ValueError(_("data.prompt lacks {text}"))
        try:
            re.compile(self.lora.targets or "")
        except re.error as error:
            raise ValueError(_("lora.targets is not a regular expression: {error}").format(error=error)) from error
