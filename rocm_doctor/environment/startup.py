"""What we have told an environment to do when its Python starts: set variables, apply cures, and hold the guard."""

import ast
import contextlib
import os
import re
from pathlib import Path

import msgspec

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.snapshot import Cure
from rocm_doctor.environment.variables import with_variables
from rocm_doctor.in_target.startup_hook import KERNELS_CHANGES

HOOK = "_rocm_doctor_hook"
GUARD_FILE = "rocm-doctor-constraints.txt"
SETTINGS_LINE = re.compile(r"^(SETTINGS\b[^=\n]*= )(.*)$", re.MULTILINE)


class ValueFix(msgspec.Struct, frozen=True):
    """Variables that a fix sets. `new` holds while each variable of `found` is unset, or as it was found."""

    new: dict[str, str | None]
    found: dict[str, str | None]


class ListEdit(msgspec.Struct, frozen=True):
    """Entries to put first in a variable that is a list, and entries to take out of it."""

    name: str
    separator: str
    add: tuple[str, ...]
    drop: tuple[str, ...]


class Startup(msgspec.Struct, frozen=True):
    version: int = 1
    values: tuple[ValueFix, ...] = ()
    lists: tuple[ListEdit, ...] = ()
    guard: str | None = None  # The path from the hook's folder to the constraints.
    cures: tuple[Cure, ...] = ()

    @property
    def names(self) -> set[str]:
        return {name for fix in self.values for name in fix.new} | {edit.name for edit in self.lists}


def read_startup(site: Path) -> Startup:
    """Read the settings of an environment's hook. One that is absent, or no longer Python, has none."""
    file = site / HOOK / "__init__.py"
    try:
        line = SETTINGS_LINE.search(file.read_text(encoding="utf-8"))
        startup = msgspec.convert(ast.literal_eval(line[2]), Startup) if line else Startup()
    except (OSError, SyntaxError, ValueError, msgspec.ValidationError):
        return Startup()
    if startup.version > Startup().version:
        raise DoctorError(_("{path} was written by a newer rocm-doctor. Upgrade this one.").format(path=file))
    return startup


def cure_code() -> dict[str, str]:
    """Read the text of each file that a hook needs for its cures."""
    folder = Path(__file__).parents[1] / "in_target"
    return {name: (folder / name).read_text(encoding="utf-8") for name in ("cure_patches.py", "wrapping.py")}


def inherited_variables() -> dict[str, str]:
    """Return our variables, as the next Python of the user's gets them before its hook runs.

    A kernel that is still open passes on what a hook did at its start, even if that hook has since been changed or
    taken away. A variable that a cell has set since is left as it is.
    """
    env = dict(os.environ)
    for line in reversed(env.get(KERNELS_CHANGES, "").splitlines()):
        with contextlib.suppress(SyntaxError, ValueError, TypeError):
            hook, written, replaced = ast.literal_eval(line)
            if not os.path.exists(hook) or os.stat(hook).st_mtime_ns != written:
                env = with_variables(env, {name: old for name, (old, new) in replaced.items() if env.get(name) == new})
    return env


def guard_constraints(text: str) -> tuple[str, ...]:
    return tuple(line.strip() for line in text.splitlines() if line[:1].isalnum())
