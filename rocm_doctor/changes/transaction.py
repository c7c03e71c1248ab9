"""Carry out actions by moving things aside and into place, and take the steps back.

The journal is written before each step, and reverting a step can be repeated, so one procedure serves for a
failed change, for recovery after a kill, and for `undo`. It deletes only what it can prove that it placed.
"""

import contextlib
import itertools
import os
import shutil
import threading
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timezone
from pathlib import Path

from rocm_doctor.changes import journal as journals
from rocm_doctor.changes.action import Action, Moves, missing_folders
from rocm_doctor.changes.journal import Journal, JournalStep
from rocm_doctor.changes.store import Store
from rocm_doctor.core.errors import Cancelled, DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB
from rocm_doctor.environment.distributions import RECORD_ENDINGS
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.trees import (
    digest,
    discard,
    existing_parent,
    is_folder,
    is_part_of,
    rename_or_copy,
    sweep,
    tree_size,
    walk,
)


class NeedsAllowSystem(DoctorError):
    pass


class NoEffect(DoctorError):
    """An action was carried out, and its own test of success failed."""


def require_permission(environment: Environment, allow_system: bool) -> None:
    if environment.is_system and not allow_system:
        message = _("{python} is a system interpreter, which is changed only with --allow-system.")
        raise NeedsAllowSystem(message.format(python=environment.python.executable))


def require_writable(folders: Iterable[Path]) -> None:
    for folder in sorted(set(map(existing_parent, folders))):
        if not os.access(folder, os.W_OK):
            raise DoctorError(_("You may not write to {path}.").format(path=folder))


def announces(path: Path) -> bool:
    """Such a file leaves first and arrives last, so that at no moment does it stand for code that is not there."""
    return path.name.endswith((*RECORD_ENDINGS, ".pth"))


class Transaction:
    def __init__(self, store: Store, journal: Journal, cancel: threading.Event | None = None) -> None:
        assert store.environment
        self.store, self.environment, self.journal, self.cancel = store, store.environment, journal, cancel
        self.folder = store.folder / str(journal.id)
        self.displaced = self.folder / "displaced"
        self.undeletable: set[Path] = set()
        self._stage = self.folder / "stage"
        self._reserve = self.folder / "reserve"  # Freed when going back, so that a full disk still takes the journal.

    def kept(self, number: int) -> Path:
        return self.folder / "kept" / str(number)

    def apply(self, actions: Sequence[Action]) -> None:
        """Stage them all, move them all, then test each. If that raises, the caller reverts."""
        discard(self._stage)
        staged = []
        for number, action in enumerate(actions):
            (stage := self._stage / str(number)).mkdir(parents=True)
            staged.append(action.stage(self.environment, stage))
        for moves in staged:
            self._carry_out(moves)
        changed = self.environment.afresh()
        for action in actions:
            if failure := action.failure(changed):
                raise NoEffect(failure)

    def _steps_for(self, moves: Moves) -> list[JournalStep]:
        leaving = {*moves.old, *filter(os.path.lexists, moves.new)}
        old = sorted(path for path in leaving if leaving.isdisjoint(path.parents))
        for path in (*old, *moves.new):
            if not self.environment.contains(path) and not any(map(path.is_relative_to, moves.outside)):
                message = _("Refusing to change {path}, which leads outside the environment, to {real}.")
                raise DoctorError(message.format(path=path, real=os.path.realpath(path.parent)))
        require_writable(path.parent for path in (*old, *moves.new))
        require_writable(entry for path in old for entry in walk(path) if is_folder(entry))
        folders = sorted({folder for path in moves.new for folder in missing_folders(path, leaving)})
        return [
            *(
                JournalStep("aside", str(path), digest(path), tree_size(path))
                for path in sorted(old, key=announces)[::-1]
            ),
            *(JournalStep("folder", str(folder), None, 0) for folder in folders),
            *(
                JournalStep("place", str(path), digest(moves.new[path]), tree_size(moves.new[path]))
                for path in sorted(moves.new, key=announces)
            ),
        ]

    def _carry_out(self, moves: Moves) -> None:
        journal = self.journal
        if not (steps := self._steps_for(moves)):
            return
        journal.steps += steps
        self._reserve.write_bytes(bytes(MIB + 1000 * len(journal.steps)))
        self.begin()
        (self.folder / "kept").mkdir(exist_ok=True)
        for number in range(journal.started, len(journal.steps)):
            if self.cancel and self.cancel.is_set():
                raise Cancelled(_("Cancelled."))
            journal.started = number + 1
            journals.save(journal, self.folder)
            kind, path = journal.steps[number].kind, Path(journal.steps[number].path)
            if kind == "aside":
                rename_or_copy(path, self.kept(number))
                discard(path)
            elif kind == "folder":
                path.mkdir()
            else:
                rename_or_copy(moves.new[path], path)

    def begin(self) -> None:
        journals.save(self.journal, self.folder)
        self.store.begin(self.journal.id)
        self.store.claim()

    def make_room(self) -> None:
        self._reserve.unlink(missing_ok=True)
        shutil.rmtree(self._stage, ignore_errors=True)

    def revert(self, down_to: int = 0) -> None:
        journal = self.journal
        self.make_room()
        while journal.started > down_to:
            number = journal.started - 1
            if number not in journal.spared:
                self._revert_step(journal.steps[number], self.kept(number))
            journal.started = number
            journals.save(journal, self.folder)
            if number not in journal.spared:
                discard(self.kept(number))
        del journal.steps[down_to:]

    def _revert_step(self, step: JournalStep, kept: Path) -> None:
        path = Path(step.path)
        self.undeletable.update(sweep(path.parent))
        if step.kind == "folder":
            if is_folder(path) and len(list(walk(path))) == 1:
                discard(path)
        elif step.kind == "place":
            (discard if digest(path) == step.digest else self.displace)(path)
        elif os.path.lexists(kept):
            (discard if is_part_of(path, kept) else self.displace)(path)
            path.parent.mkdir(parents=True, exist_ok=True)
            rename_or_copy(kept, path)

    def displace(self, path: Path) -> None:
        """Move what is not ours out of the way, into a folder that only `history --prune` empties."""
        if not os.path.lexists(path):
            return
        wanted = self.displaced / path.relative_to(path.anchor)
        names = itertools.chain([wanted], (Path(f"{wanted}.{number}") for number in itertools.count(2)))
        copy = next(name for name in names if not os.path.lexists(name))
        copy.parent.mkdir(parents=True, exist_ok=True)
        rename_or_copy(path, copy)
        discard(path)

    def close(self) -> None:
        """The commit: from here on, whatever the journal says was started stands."""
        if self.store.unfinished == self.journal.id:
            journals.save(self.journal, self.folder)
            self.store.end()
        shutil.rmtree(self._stage, ignore_errors=True)
        if not self.journal.started:
            self._reserve.unlink(missing_ok=True)
            sweep(self.folder / "kept")
            if not self.journal.spared:
                discard(self.folder / "kept")


@contextlib.contextmanager
def locked(environment: Environment) -> Iterator[Store]:
    """The environment's journals, held against every other run of the doctor."""
    try:
        with environment.lock():
            yield Store.of(environment)
    except OSError as error:
        message = _("Cannot change {prefix}: {error}")
        raise DoctorError(message.format(prefix=environment.prefix, error=error)) from error


@contextlib.contextmanager
def transaction(environment: Environment, command: str, cancel: threading.Event | None = None) -> Iterator[Transaction]:
    """Committed when the block ends, and rolled back when anything is raised in it."""
    with locked(environment) as store:
        if store.unfinished is not None:
            raise DoctorError(_("A change to this environment was cut short. `rocm-doctor undo` takes it back."))
        for abandoned in store.folder.glob("*/stage"):
            shutil.rmtree(abandoned, ignore_errors=True)
        journal = Journal(
            id=1 + max(store.journals().keys() | _in_use(store), default=0),
            time=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            command=command,
            prefix=str(environment.prefix),
            installed=[package.info for package in environment.packages()],
        )
        current = Transaction(store, journal, cancel)
        current.folder.mkdir(parents=True, exist_ok=True)
        try:
            yield current
        except BaseException as error:
            if store.unfinished is not None:  # The journal on disk says how far it really got.
                journal.started = journals.load(current.folder).started
                current.revert()
            _finish(current)
            if current.displaced.exists():
                message = _("What was changed meanwhile by another program is in {path}.")
                raise DoctorError(f"{error} {message.format(path=current.displaced)}".strip()) from error
            raise
        _finish(current)


def _in_use(store: Store) -> set[int]:
    return {number for number in store.numbers() if (store.folder / str(number) / journals.FILE).exists()}


def _finish(current: Transaction) -> None:
    current.close()
    if not current.journal.started and not current.displaced.exists():
        discard(current.folder)
        with contextlib.suppress(OSError):
            current.store.folder.rmdir()
