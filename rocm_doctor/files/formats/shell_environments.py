"""The environments that a file makes and activates, and which of them a command acts on."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from pathlib import PurePosixPath

from rocm_doctor.core.files.written_job import Setup
from rocm_doctor.files.scope import Scope, Word

NAMING_OPTIONS = ("-n", "--name", "-p", "--prefix")  # Of conda.
_VENV_OPTIONS = ("-p", "--python", "--prompt", "-i", "--index-url", "--default-index", "--index", "--link-mode")
_UV_DEFAULT = ".venv"
_SYSTEM = ("usr", "local", "")  # Folders above a bin/ that are no environment of their own.


def name_of(path: str) -> str:
    """An environment is known by its last folder, since its path is spelt in many ways."""
    return PurePosixPath(path).name


def holding(program: str) -> str:
    """Name the environment in whose bin/ a program lies, or nothing."""
    found = re.fullmatch(r"(.*)/(?:bin|Scripts)/[^/]*", program)
    return name_of(found[1]) if found and name_of(found[1]) not in _SYSTEM else ""


def named_by(words: Sequence[Word], options: Sequence[str] = NAMING_OPTIONS) -> str:
    """Give the value of the first of these options."""
    texts = [part for word in words for part in (word.text.split("=", 1) if word.text[:2] == "--" else [word.text])]
    return next((value for option, value in pairwise(texts) if option in options), "")


def make(scope: Scope, path: str, *, inherits: bool = False) -> None:
    """Note a new environment. One that inherits another's packages counts as that one."""
    setup = scope.setup
    if not inherits:
        setup = Setup(setup.file, "empty", setup.described, setup.image)
        scope.job.setups.append(setup)
    scope.environments.pop(name_of(path), None)  # The newest comes last.
    scope.environments[name_of(path)] = (scope.outer or setup) if inherits else setup


def make_venv(scope: Scope, words: Sequence[Word]) -> None:
    """The words follow `venv` or `virtualenv`."""
    texts = ["", *(word.text for word in words)]
    paths = (text for before, text in pairwise(texts) if before not in _VENV_OPTIONS)
    path = next((text for text in paths if not text.startswith("-")), _UV_DEFAULT)
    make(scope, path, inherits="--system-site-packages" in texts)


def activate(scope: Scope, name: str) -> None:
    """Have what follows act on an environment: with no name, or conda's base, the one that the file began in."""
    scope.outer = scope.outer or scope.setup
    made = scope.environments
    if name not in made and "$" in name and made:  # A name that only running it would tell.
        name = list(made)[-1]
    scope.setup, scope.active = made.get(name, scope.outer), "" if name == "base" else name


def acting_on(scope: Scope, name: str) -> Scope:
    """Give the scope for one command that names its environment, or this one if it names none."""
    if name:
        activate(scope := replace(scope), name)
    return scope


def implied(scope: Scope, variables: Mapping[str, Word], *, uv: bool) -> str:
    """Name the environment that an installer finds by itself, if none was activated and the file has made it."""
    text = {name: word.text for name, word in variables.items()}
    found = [holding(text.get("PATH", "").partition(":")[0].rstrip("/") + "/")]
    if uv and text.get("UV_SYSTEM_PYTHON", "0") in ("0", "false"):
        found[:0] = name_of(text.get("VIRTUAL_ENV", "")), _UV_DEFAULT
    return "" if scope.active else next((name for name in found if name in scope.environments), "")
