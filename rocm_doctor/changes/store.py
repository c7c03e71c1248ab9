"""The folder that holds one environment's journals, and the mark by which the environment finds it again."""

import contextlib
import os
import zlib
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import TypeVar

import msgspec

from rocm_doctor.changes import journal as journals
from rocm_doctor.changes.journal import Journal, Unreadable
from rocm_doctor.changes.numbering import keep_number, last_number
from rocm_doctor.environment.environment import Busy, Environment
from rocm_doctor.system.rights import is_root_visiting, make_folder
from rocm_doctor.system.state_folder import state_home
from rocm_doctor.system.trees import can_write_in, discard, sweep, write_durably

UNFINISHED = "unfinished"
OWNER = "environment.json"
INSIDE = ".rocm-doctor-state"
NUMBERS_PER_FOLDER = 1000  # Skipped for journals that cannot be counted.


class _Mark(msgspec.Struct):
    """The file in an environment that names its stores: one for each user who cannot write to the others'."""

    version: int = 1
    journals: list[str] = []


class _Owner(msgspec.Struct):
    """The store's note of where the mark was last seen, which tells a copy of the environment from a move."""

    version: int = 1
    mark: str = ""
    unmarked: float | None = None  # While the environment is as we found it: its `created`.
    last: int = 0  # The highest number that a change has had, pruned or rolled back ones included.


Stored = TypeVar("Stored", _Mark, _Owner)


def _read(file: Path, kind: type[Stored]) -> Stored:
    try:
        return msgspec.json.decode(file.read_bytes(), type=kind)
    except (OSError, ValueError, msgspec.MsgspecError):
        return kind()


class Store(msgspec.Struct, frozen=True):
    folder: Path
    environment: Environment | None = None  # None: it was found by listing the state folder.

    @classmethod
    def every(cls) -> list["Store"]:
        return [cls(folder) for folder in sorted((state_home() / "environments").glob("*")) if folder.is_dir()]

    @classmethod
    def of(cls, environment: Environment) -> "Store":
        """Find an environment's store, whose folder need not exist yet.

        A user without a home keeps it in the environment. So does root in another user's, who can then use it too.
        """
        roots = _roots(environment)
        marked = list(map(Path, _read(environment.mark, _Mark).journals))
        for folder in (*(root / named.name for named in marked for root in roots), *marked):
            if os.path.isdir(folder) and can_write_in(folder) and not cls(folder, environment)._is_the_originals():
                return cls(folder, environment)
        visiting = is_root_visiting(environment.data)
        for store in (cls(folder, environment) for folder in _at_same_path(environment)):
            closed_to_owner = visiting and not is_root_visiting(store.folder)
            if store._needs_no_mark() and not (closed_to_owner and _cancel_out(store.journals().values())):
                return store
        root = next(filter(can_write_in, roots[::-1] if visiting else roots), roots[0])
        return cls(root / f"{_name_by_path(environment)}-{os.urandom(4).hex()}", environment)

    @property
    def mark(self) -> Path | None:
        """Return where the environment's mark is, or was last seen."""
        if self.environment:
            return self.environment.mark
        return Path(seen) if (seen := _read(self.folder / OWNER, _Owner).mark) else None

    @property
    def is_marked(self) -> bool:
        listed = _read(self.mark, _Mark).journals if self.mark else []
        return any(Path(named).name == self.folder.name for named in listed)

    @property
    def has_environment(self) -> bool:
        """Whether the environment that it was last tied to still exists."""
        unmarked = _read(self.folder / OWNER, _Owner).unmarked is not None
        return bool(self.environment or self.is_marked or (unmarked and self.mark and self.mark.parent.is_dir()))

    def _is_the_originals(self) -> bool:
        last = Store(self.folder)
        return bool(last.mark and self.mark and last.is_marked and not last.mark.samefile(self.mark))

    def _needs_no_mark(self) -> bool:
        """Tell whether the mark may be absent: 0.1.0 left none, nor do we where all is as we found it."""
        owner = _read(self.folder / OWNER, _Owner)
        return not owner.mark or (self.environment is not None and owner.unmarked == self.environment.created)

    def absent(self) -> list[Path]:
        """List the folders that the mark names, and whose journals are gone or closed to this user."""
        if not self.environment:
            return []
        named = map(Path, _read(self.environment.mark, _Mark).journals)
        return [folder for folder in named if not self._is_at_hand(folder)]

    def _is_at_hand(self, folder: Path) -> bool:
        assert self.environment
        if Store(folder, self.environment)._is_the_originals():
            return True
        places = (folder, *(root / folder.name for root in _roots(self.environment)))
        return any(os.path.isdir(place) and can_write_in(place) and Store(place)._journalled() for place in places)

    def forget(self, folders: Collection[Path]) -> None:
        """Take these folders out of the mark."""
        assert self.mark
        self._write_mark([named for named in _read(self.mark, _Mark).journals if Path(named) not in folders])

    def last_number(self) -> int:
        """Find the highest number that any change to this environment, or to an earlier one at its path, has had."""
        assert self.environment and self.mark
        folders = [self.folder, *_at_same_path(self.environment), *map(Path, _read(self.mark, _Mark).journals)]
        known = [Store(folder)._own_last_number() for folder in folders if os.access(folder, os.R_OK | os.X_OK)]
        return max([*known, last_number(self.mark) or NUMBERS_PER_FOLDER * len(self.absent())])

    def _own_last_number(self) -> int:
        return max([_read(self.folder / OWNER, _Owner).last, *self._journalled()])

    def remember_numbers(self) -> None:
        """Note the highest number, before journals are deleted."""
        if self._journalled():
            owner = msgspec.structs.replace(_read(self.folder / OWNER, _Owner), last=self._own_last_number())
            write_durably(self.folder / OWNER, msgspec.json.encode(owner))

    def _journalled(self) -> list[int]:
        """List the numbers whose folder holds something. The others were killed while they downloaded."""
        parts = (journals.FILE, "kept", "displaced")
        return [n for n in self.numbers() if any(os.path.exists(self.folder / str(n) / name) for name in parts)]

    def numbers(self) -> list[int]:
        return sorted(int(child.name) for child in self.folder.glob("[0-9]*") if child.name.isdecimal())

    def journals(self) -> dict[int, Journal | Unreadable]:
        """Read the journals, oldest first, with their paths where the environment is now."""
        found: dict[int, Journal | Unreadable] = {}
        for number in self._journalled():
            folder = self.folder / str(number)
            try:
                journal = journals.load(folder)
            except Unreadable as error:
                found[number] = error
                continue
            if self.environment:
                if journal.installed is None and (folder / journals.FILE).stat().st_mtime < self.environment.created:
                    continue  # 0.1.0 wrote it for an environment that was at this path before.
                journal.move_to(self.environment.prefix)
            found[number] = journal
        return found

    @property
    def unfinished(self) -> int | None:
        """The change that is under way, or was cut short. One with a damaged journal holds nothing up."""
        with contextlib.suppress(OSError, ValueError):
            number = int((self.folder / UNFINISHED).read_text())
            return number if isinstance(self.journals().get(number), Journal) else None
        return None

    def begin(self, number: int) -> None:
        write_durably(self.folder / UNFINISHED, str(number).encode())

    def end(self) -> None:
        """The commit. An environment that is again as we found it keeps no trace of us."""
        found = self.journals().values()
        stands = any(isinstance(journal, Journal) and journal.started for journal in found)
        only_by_mark = self.environment and self.folder.parent not in _roots(self.environment)  # Another user's.
        if self.is_marked and _cancel_out(found) and not (stands and only_by_mark):
            self._write_owner(self.environment.created if self.environment else None)
            self._list_in_mark(False)
        if self.mark and can_write_in(self.mark.parent):
            sweep(self.mark.parent)
        (self.folder / UNFINISHED).unlink(missing_ok=True)

    def make(self) -> None:
        """Make the folder. Inside the environment, only its owner can look into it."""
        new = not self.folder.exists()
        make_folder(self.folder)
        if new and self.folder.parent.name == INSIDE:
            self.folder.chmod(0o700)

    def tidy(self) -> None:
        """Remove a folder that was never used, and one inside the environment that no longer holds anything."""
        inside = self.folder.parent.name == INSIDE
        holds_files = any(any(self.folder.glob(pattern)) for pattern in ("*/kept/*", "*/displaced", "edited-*"))
        if inside and not (self.is_marked or holds_files):
            discard(self.folder)
        with contextlib.suppress(OSError):
            self.folder.rmdir()
        with contextlib.suppress(OSError):
            if inside:
                self.folder.parent.rmdir()

    def claim(self) -> None:
        """Tie this folder to the environment, and use up the change's number, before the first step.

        A user who may change only their own files leaves no mark, and the folder is found by the environment's path.
        """
        assert self.environment and self.mark
        if not self.is_marked and can_write_in(self.mark.parent):
            self._list_in_mark(True)
        self._write_owner(None if self.is_marked else self.environment.created)
        keep_number(self.mark, self.last_number())

    def _write_owner(self, unmarked: float | None) -> None:
        owner = _Owner(mark=str(self.mark), unmarked=unmarked, last=self._own_last_number())
        write_durably(self.folder / OWNER, msgspec.json.encode(owner))

    def _list_in_mark(self, listed: bool) -> None:
        assert self.mark
        others = [
            named
            for named in _read(self.mark, _Mark).journals
            if Path(named).name != self.folder.name and not Store(Path(named), self.environment)._is_the_originals()
        ]
        self._write_mark([*others, *([str(self.folder)] if listed else [])])

    def _write_mark(self, folders: list[str]) -> None:
        assert self.mark
        if folders:
            write_durably(self.mark, msgspec.json.encode(_Mark(journals=folders)))
        else:
            self.mark.unlink(missing_ok=True)


def _roots(environment: Environment) -> list[Path]:
    return [state_home() / "environments", environment.data / INSIDE]


def _name_by_path(environment: Environment) -> str:
    return f"{environment.prefix.name[:40]}-{zlib.crc32(os.fsencode(environment.prefix)):08x}"


def _at_same_path(environment: Environment) -> list[Path]:
    roots = (root for root in _roots(environment) if os.path.isdir(root) and can_write_in(root))
    return [f for root in roots for f in sorted(root.iterdir()) if f.name.startswith(_name_by_path(environment))]


def _cancel_out(found: Iterable[Journal | Unreadable]) -> bool:
    first: dict[str, str | None] = {}
    last: dict[str, str | None] = {}
    for journal in found:
        if isinstance(journal, Unreadable):
            return False
        for step in journal.steps[: journal.started]:
            first.setdefault(step.path, step.digest if step.kind == "aside" else None)
            last[step.path] = step.digest if step.kind == "place" else None
    return first == last


def interrupted(environment: Environment) -> bool:
    """Whether a change was left half done. One that is still running does not count."""
    if Store.of(environment).unfinished is None:
        return False
    try:
        with environment.lock(patience=0):
            return True
    except Busy:
        return False


def is_lost(folder: Path) -> bool:
    """Whether a folder of journals is gone or emptied, rather than another user's."""
    try:
        return os.access(folder, os.W_OK) or not os.listdir(folder)
    except OSError as error:
        return not isinstance(error, PermissionError)
