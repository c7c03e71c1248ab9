"""List the changes on record, choose the one to undo, and prune what they keep."""

import itertools
import os
import shutil
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.changes import journal as journals
from rocm_doctor.changes.journal import Journal, Unreadable
from rocm_doctor.changes.store import Store, is_lost
from rocm_doctor.changes.transaction import naming_failures
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import PackageChange
from rocm_doctor.environment.environment import Environment, lock_folders
from rocm_doctor.reports.lines import Remark
from rocm_doctor.system.rights import make_folder
from rocm_doctor.system.trees import can_write_in, discard, tree_size


class Entry(msgspec.Struct, frozen=True, kw_only=True):
    id: int
    time: str
    command: str = ""
    prefix: str
    state: Literal["applied", "undone", "unfinished", "damaged"]
    fixes: tuple[str, ...] = ()
    changes: tuple[PackageChange, ...] = ()
    variables: dict[str, str | None] = {}
    kept_bytes: int
    folder: str  # Of its journal, and of what it keeps.
    problem: str | None = None  # Why a damaged one cannot be read.


class History(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    entries: tuple[Entry, ...]  # Oldest first.
    pruned: tuple[Entry, ...] = ()
    lost: tuple[str, ...] = ()  # Folders of journals that the environment names, and that are gone.
    closed: tuple[str, ...] = ()  # Those of another user.
    go_ahead: str | None = None  # After a refusal.


def stores(environment: Environment | None) -> list[Store]:
    """List the stores of one environment, or with None of all, deleted ones included."""
    return [Store.of(environment)] if environment else Store.every()


def entries(store: Store) -> Iterator[Entry]:
    found, unfinished = store.journals(), store.unfinished
    prefixes = [journal.prefix for journal in found.values() if isinstance(journal, Journal)]
    prefix = str(store.environment.prefix) if store.environment else prefixes[-1] if prefixes else str(store.folder)
    for number, journal in found.items():
        folder = store.folder / str(number)
        kept = tree_size(folder / "kept") + tree_size(folder / "displaced")
        time = datetime.fromtimestamp(folder.stat().st_mtime, timezone.utc).isoformat(timespec="seconds")
        entry = Entry(id=number, time=time, prefix=prefix, state="damaged", kept_bytes=kept, folder=str(folder))
        if isinstance(journal, Unreadable):
            yield msgspec.structs.replace(entry, problem=str(journal))
            continue
        yield msgspec.structs.replace(
            entry,
            time=journal.time,
            command=journal.command,
            state="unfinished" if number == unfinished else "applied" if journal.started else "undone",
            fixes=tuple(journal.fixes),
            changes=tuple(journal.changes),
            variables=journal.variables,
        )


def history(environment: Environment | None) -> History:
    found = stores(environment)
    absent = [folder for store in found for folder in store.absent()]
    return History(
        entries=tuple(entry for store in found for entry in entries(store)),
        lost=tuple(str(folder) for folder in absent if is_lost(folder)),
        closed=tuple(str(folder) for folder in absent if not is_lost(folder)),
    )


def missing_records(store: Store) -> Iterator[Remark]:
    """Report changes whose journals cannot be had, and the way to take out what they set."""
    lost = _(
        "The record of earlier changes to this environment is lost, so they cannot be undone. It was in {path}. "
        "If that state folder has only moved, set XDG_STATE_HOME to its new place."
    )
    closed = _(
        "Another user has changed this environment, and only they or root can undo that. The record is in {path}."
    )
    for folder in (absent := store.absent()):
        yield Remark((lost if is_lost(folder) else closed).format(path=folder), "warning")
    if absent and store.environment:
        yield from settings_advice(store.environment)


def settings_advice(environment: Environment) -> Iterator[Remark]:
    from rocm_doctor.changes.actions.clear_startup import has_settings

    if has_settings(environment) and can_write_in(environment.site):
        words = ["--settings", "--python", environment.python.executable, "--yes"]
        command = shell("rocm-doctor", "undo", *words, *["--allow-system"] * environment.is_system)
        yield Remark(_("To take out the variables, cures and guard that rocm-doctor has set:"), commands=[command])


def next_to_undo(store: Store, number: int | None = None) -> Entry | None:
    """An unfinished change comes before any other."""
    listed = list(entries(store))
    if cut_short := next((entry for entry in listed if entry.state == "unfinished"), None):
        return cut_short
    if number is not None and number not in (entry.id for entry in listed):
        raise InputError(_("There is no change {id}. `rocm-doctor history` lists them.").format(id=number))
    entry = next((e for e in reversed(listed) if e.state != "undone" and number in (None, e.id)), None)
    if entry and entry.problem:
        advice = _(
            "Change {id} cannot be undone; what it moved aside is in {path}. `rocm-doctor undo N` takes back "
            "another change, and `rocm-doctor history` lists them."
        )
        raise InputError(f"{entry.problem}\n{advice.format(id=entry.id, path=Path(entry.folder, 'kept'))}")
    return entry


def prunable(store: Store, keep: int = 0) -> list[Entry]:
    """List the changes to prune: all but the unfinished and the newest `keep`, or all of a deleted environment."""
    listed = list(entries(store))
    if not listed or not (store.has_environment or (not store.mark and os.path.isdir(listed[0].prefix))):
        return listed
    applied = [entry for entry in listed if entry.state == "applied"]
    return [entry for entry in listed if entry.state != "unfinished" and entry not in applied[::-1][:keep]]


def edits_kept(store: Store, entry: Entry) -> dict[Path, Path]:
    """Map the change's copy of each file that the user had edited to the place where it outlives a prune."""
    journal, found = store.journals().get(entry.id), dict[Path, Path]()
    if not isinstance(journal, Journal):
        return found
    for path, (number, step) in itertools.product(map(Path, journal.edited), enumerate(journal.steps)):
        moved = Path(os.path.realpath(os.path.dirname(step.path)), os.path.basename(step.path))
        if path.is_relative_to(moved):
            kept = Path(entry.folder, "kept", str(number), path.relative_to(moved))
            found[kept] = store.folder / f"edited-{entry.id}" / path.relative_to(path.anchor)
    return {kept: lasting for kept, lasting in found.items() if kept.exists()}


def prune(store: Store, keep: int = 0) -> list[Entry]:
    """Delete what was kept. Those changes can then no longer be undone, and a lost record is forgotten."""
    homes = [store.mark.parent] if store.mark else [Path(entry.prefix) for entry in entries(store)]
    with naming_failures(store.folder), store.environment.lock() if store.environment else lock_folders(*homes):
        doomed = prunable(store, keep)
        store.remember_numbers()
        for entry in doomed:
            for kept, lasting in edits_kept(store, entry).items():
                make_folder(lasting.parent)
                shutil.copy2(kept, lasting)
            Path(entry.folder, journals.FILE).unlink(missing_ok=True)  # First, so that no half of it is used.
            discard(Path(entry.folder))
        if lost := list(filter(is_lost, store.absent())):
            store.forget(lost)
        if store.unfinished is None and store.folder.exists():
            store.end()
            store.tidy()
    return doomed


def interruption_warning() -> Remark:
    return Remark(_("A change to this environment was cut short. `rocm-doctor undo` takes it back."), "warning")
