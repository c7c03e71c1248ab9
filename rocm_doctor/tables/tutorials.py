"""What is known of the packages, options and frameworks that users' files name. See rules/data/tutorials/."""

import re
from functools import cache
from typing import Any, Literal

import msgspec

from rocm_doctor.core.files.written_job import Base, Dotted, Setting
from rocm_doctor.core.tables import Row
from rocm_doctor.tables.sets import read_table

GEMMA4 = re.compile(r"gemma[-_]?4(?![0-9b])", re.IGNORECASE)
_TRAINER_CALL = re.compile(r".*(Arguments|Config|Trainer)|from_pretrained")


class KnownPackage(Row, frozen=True):
    modules: tuple[str, ...] = ()
    commands: tuple[str, ...] = ()
    brings: tuple[str, ...] = ()  # Those of this table that it depends on.
    # What PyPI's is worth on ROCm: it also brings its own torch; nothing; it has to be compiled there.
    on_rocm: Literal["fine", "own-torch", "cuda-only", "compiled"] = "fine"
    repository: str | None = None  # A regular expression for the address that it is cloned from.
    python: str | None = None  # The oldest that its main branch installs on.


class CondaPackage(Row, frozen=True):
    seen: str  # The release whose metadata was read.
    pypi: str | None = None


class KnownOption(Row, frozen=True):
    keys: tuple[str, ...]
    value: str  # A regular expression, for the value in lower case.
    needs: str | None = None  # None: only NVIDIA has it.
    instead: str | bool | None = None  # A value that trains the same model without it.
    frameworks: tuple[str, ...] = ()  # Empty: all.
    certain: bool = True


class Framework(Row, frozen=True):
    package: str | None = None
    commands: tuple[str, ...] = ()
    marks: tuple[tuple[str, ...], ...] = ()  # A configuration is its own if it has a key of each group.
    keys: dict[str, tuple[str, ...]] = msgspec.field(default_factory=dict)  # A field of ModelUse -> its spellings.
    defaults: dict[str, Any] = msgspec.field(default_factory=dict)
    # A change that saves memory -> the settings that make it.
    changes: dict[str, dict[str, Any]] = msgspec.field(default_factory=dict)


class KnownImage(Row, frozen=True):
    name: str  # A regular expression.
    base: Base
    nvidia: bool = False
    instead: str | None = None


def _table(name: str, kind: Any) -> Any:
    return read_table(f"tutorials/{name}.toml", dict[str, kind])[name]


@cache
def known_packages() -> dict[str, KnownPackage]:
    return dict(_table("packages", dict[str, KnownPackage]))


@cache
def conda_torch_packages() -> dict[str, CondaPackage]:
    return dict(_table("conda", dict[str, CondaPackage]))


@cache
def frameworks() -> dict[str, Framework]:
    return dict(_table("frameworks", dict[str, Framework]))


@cache
def _options() -> list[KnownOption]:
    return list(_table("options", list[KnownOption]))


@cache
def _images() -> list[KnownImage]:
    return list(_table("images", list[KnownImage]))


def on_rocm(name: str) -> str:
    if re.fullmatch(r"nvidia-(?!ml-py).+|cupy-cuda.+|cuda-.+|tensorrt.*|faiss-gpu.*", name):
        return "cuda-only"
    return known_packages().get(name, KnownPackage()).on_rocm


def package_of(module: str = "", command: str = "") -> str | None:
    return next(
        (name for name, row in known_packages().items() if module in row.modules or command in row.commands), None
    )


def text_of(value: object) -> str:
    return (value.name if isinstance(value, Dotted) else str(value)).lower()


def reaches_a_trainer(setting: Setting) -> bool:
    """Whether a setting is given to a trainer. A dictionary, or the user's own function, may do anything with it."""
    return setting.callee in frameworks() or bool(_TRAINER_CALL.fullmatch(setting.callee))


def known_option(setting: Setting) -> KnownOption | None:
    values = setting.value if isinstance(setting.value, tuple) else [setting.value]
    for option in _options() if reaches_a_trainer(setting) else ():
        applies = setting.name in option.keys and setting.callee in (option.frameworks or [setting.callee])
        if applies and any(v is not None and re.fullmatch(option.value, text_of(v)) for v in values):
            return option
    return None


def known_image(name: str) -> KnownImage:
    short = re.sub(r"^(docker\.io/)?(library/)?", "", name.lower())
    return next((row for row in _images() if re.search(row.name, short)), KnownImage("", "unknown"))
