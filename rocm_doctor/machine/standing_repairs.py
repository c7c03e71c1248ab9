"""Add to a snapshot what the doctor's own changes did to the packages, which the project's sync must not undo."""

from collections.abc import Iterable

from msgspec.structs import replace

from rocm_doctor.changes.journal import Journal
from rocm_doctor.changes.store import Store
from rocm_doctor.core.machine.snapshot import Snapshot
from rocm_doctor.core.versions import PackageChange
from rocm_doctor.environment.environment import Environment


def standing_journals(environment: Environment) -> list[Journal]:
    """List the changes that have not been undone, oldest first."""
    return [
        found for found in Store.of(environment).journals().values() if isinstance(found, Journal) and found.started
    ]


def with_changes(snapshot: Snapshot, changes: Iterable[PackageChange]) -> Snapshot:
    if not (owner := snapshot.owner):
        return snapshot
    return replace(snapshot, owner=replace(owner, repaired=(*owner.repaired, *changes)))


def with_standing_repairs(snapshot: Snapshot) -> Snapshot:
    journals = standing_journals(Environment(snapshot.python))
    return with_changes(snapshot, (change for journal in journals for change in journal.changes))
