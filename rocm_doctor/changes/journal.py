"""The record of one change. docs/repair.md describes the format."""

from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.core.versions import PackageChange
from rocm_doctor.system.trees import write_durably

VERSION = 1
FILE = "journal.json"
ELSEWHERE = "elsewhere/"  # In `installed`, before a record that is not in the environment's own folder.


class Unreadable(InputError):
    """The journal is damaged, or of a newer release."""


class JournalStep(msgspec.Struct, frozen=True):
    """One move: `aside` takes `path` to kept/N, N being the step's position; `place` puts something new there.

    `folder` makes an empty folder, which later installations may come to share.
    """

    kind: Literal["aside", "place", "folder"]
    path: str
    digest: str | None
    size: int


class Journal(msgspec.Struct, kw_only=True):
    version: int = VERSION
    id: int
    time: str
    command: str
    prefix: str
    fixes: list[str] = []
    changes: list[PackageChange] = []
    variables: dict[str, str | None] = {}
    steps: list[JournalStep] = []
    started: int = 0  # The steps before the last of these are complete; those after it were never begun.
    installed: list[str] | None = None  # The records of the packages that were there before. 0.1.0 wrote none.
    spared: list[int] = []  # Steps that an undo left standing.
    edited: list[str] = []  # Files of replaced packages that the user had changed.
    torch_index: TorchIndex | None = None  # Without its secrets.

    def move_to(self, prefix: Path) -> None:
        """Follow an environment that was moved, or is reached by another path."""

        def moved(path: str) -> str:
            return str(prefix / Path(path).relative_to(self.prefix)) if Path(path).is_relative_to(self.prefix) else path

        self.steps = [msgspec.structs.replace(step, path=moved(step.path)) for step in self.steps]
        self.edited, self.prefix = list(map(moved, self.edited)), str(prefix)


class _VersionOnly(msgspec.Struct):
    version: int


def load(folder: Path) -> Journal:
    file = folder / FILE
    try:
        data = file.read_bytes()
        if msgspec.json.decode(data, type=_VersionOnly).version > VERSION:
            raise Unreadable(_("{path} was written by a newer rocm-doctor. Upgrade this one.").format(path=file))
        journal = msgspec.json.decode(data, type=Journal)
        if not 0 <= journal.started <= len(journal.steps):
            raise ValueError(f"started = {journal.started}")
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise Unreadable(_("Cannot read the journal {path}: {error}").format(path=file, error=error)) from error
    return journal


def save(journal: Journal, folder: Path) -> None:
    write_durably(folder / FILE, msgspec.json.encode(journal))
