"""`undo`, `history --prune`, and the recovery that comes before any other change."""

from collections.abc import Iterator
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_doctor.changes import history
from rocm_doctor.changes.actions.clear_startup import ClearStartup
from rocm_doctor.changes.history import Entry, History
from rocm_doctor.changes.journal import Journal
from rocm_doctor.changes.reversal import LaterChanges, Reversal, UndoPlan
from rocm_doctor.changes.store import Store, interrupted
from rocm_doctor.changes.transaction import Transaction, locked, transaction
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell, size
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.repair.guard_state import forgetting_the_guard
from rocm_doctor.repair.guard_text import shell_lines
from rocm_doctor.repair.history_text import undo_plan_lines
from rocm_doctor.reports.lines import MARKS, Line, paragraph
from rocm_doctor.workflows.dialogue import Dialogue, Question
from rocm_doctor.workflows.rights import require_rights


class UndoResult(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    undone: Entry | None = None
    plan: UndoPlan | None = None
    displaced: str | None = None  # Where later changes were put.
    undeletable: tuple[str, ...] = ()  # Leftovers that hold another user's files.
    transaction: int | None = None  # The change that --settings made.
    go_ahead: str | None = None  # After a refusal.


def undo(environment: Environment, number: int | None, later: LaterChanges, dialogue: Dialogue) -> UndoResult:
    """Take back change `number`, or the latest. It needs no network."""
    with locked(environment) as store:
        absence = list(history.absence_lines(store))
        standing = [entry.id for entry in history.entries(store) if entry.state != "undone"] if absence else []
        if absence and not (standing if number is None else number in store.journals()):
            raise DoctorError("\n".join(line.text for line in absence))
        dialogue.show(absence, aside=True)
        if not (entry := history.next_to_undo(store, number)):
            dialogue.show([Line(_("There is nothing to undo.")), *history.settings_lines(environment)])
            return UndoResult()
        reversal = _without_conflict(store, entry, later, dialogue)
        question = _("Take back the change that was cut short?") if entry.state == "unfinished" else _("Undo this?")
        paths = [Path(step.path) for step in reversal.change.journal.steps]
        touched = environment if entry.changes or any(map(environment.contains, paths)) else None  # Or a user's files.
        if not dialogue.approves(question, undo_plan_lines(entry, reversal.plan), touched):
            return UndoResult(plan=reversal.plan, go_ahead=dialogue.refuse(touched))
        waited = not dialogue.consent.yes  # pip may have run while the question stood.
        if waited and _reversal(store, entry, reversal.later).plan != reversal.plan:
            raise DoctorError(_("The environment has changed since it was examined. Try again."))
        change = reversal.change
        reversal.carry_out()
    result = UndoResult(
        undone=entry,
        plan=reversal.plan,
        displaced=str(change.displaced) if change.displaced.exists() else None,
        undeletable=tuple(sorted(map(str, change.undeletable))),
    )
    dialogue.show(_undone_lines(entry, result))
    if not environment.guard_file.exists():
        dialogue.show(shell_lines(forgetting_the_guard(environment)))
    return result


def clear_settings(environment: Environment, dialogue: Dialogue) -> UndoResult:
    """Take out every variable, cure and guard of ours. It needs no journal, and is a change of its own."""
    if go_ahead := recover(environment, dialogue, report_absence=False).go_ahead:
        return UndoResult(go_ahead=go_ahead)
    action, names = ClearStartup(), sorted(environment.startup.names)
    if not (paths := action.paths(environment)):
        dialogue.show([Line(_("There is nothing to undo."))])
        return UndoResult()
    require_rights(environment, Request())
    plan = UndoPlan(files=tuple(map(str, paths)))
    details = [Line(_("This changes:")), *(Line(f"    {path}") for path in paths)]
    if not dialogue.approves(_("Take out the variables, cures and guard?"), details, environment):
        return UndoResult(plan=plan, go_ahead=dialogue.refuse(environment))
    with transaction(environment, "undo --settings", dialogue.cancel) as change:
        change.apply([action])
    dialogue.show([Line(f"{MARKS['ok']} " + _("The variables, cures and guard are taken out."), "ok")])
    if names:
        dialogue.show(
            [
                Line(
                    _("In a shell or kernel that is open, these stay as they are now: {names}.").format(
                        names=", ".join(names)
                    )
                )
            ]
        )
    dialogue.show(shell_lines(forgetting_the_guard(environment)))
    return UndoResult(plan=plan, transaction=change.journal.id)


def _reversal(store: Store, entry: Entry, later: LaterChanges) -> Reversal:
    journal = store.journals()[entry.id]
    assert isinstance(journal, Journal)
    return Reversal(Transaction(store, journal), later)


def _without_conflict(store: Store, entry: Entry, later: LaterChanges, dialogue: Dialogue) -> Reversal:
    """Where later changes are in the way and nothing was said about them, the user chooses."""
    reversal = _reversal(store, entry, later)
    plan = reversal.plan
    if plan.lost:
        message = _("Change {id} cannot be undone, since the kept copy of {paths} is missing or damaged.")
        raise DoctorError(f"{message.format(id=entry.id, paths=_some(plan.lost))} {_('Nothing was changed.')}")
    if later == "keep" and reversal.takes_nothing_back:  # It stays on record, so that it can be undone another day.
        message = _("Later changes need all of change {id}, so there is nothing to take back.")
        raise DoctorError(f"{message.format(id=entry.id)} {_('Nothing was changed.')}")
    if later != "refuse" or not (plan.overwrites or plan.breaks):
        return reversal
    conflicts = [_("An earlier change to this environment was cut short.")] * (entry.state == "unfinished")
    conflicts.append(_("Change {id} cannot simply be taken back.").format(id=entry.id))
    if plan.overwrites:
        conflicts.append(_("It would overwrite later changes to: {paths}").format(paths=_some(plan.overwrites)))
    conflicts += [_("It would break this: {requirement}").format(requirement=text) for text in plan.breaks]
    choices: dict[LaterChanges, tuple[str, str]] = {
        "keep": (_("Leave the later changes, and take back the rest?"), "--keep-later"),
        "displace": (_("Go back all the way, and move the later changes aside?"), "--force"),
    }
    if _reversal(store, entry, "keep").takes_nothing_back:
        del choices["keep"]
    details = tuple(line for text in conflicts for line in paragraph(text, tone="warning"))
    for choice, (question, _option) in choices.items():
        if dialogue.agrees(Question("consent", question, details)):
            return _reversal(store, entry, choice)
    environment = reversal.change.environment
    words = ("rocm-doctor", "undo", str(entry.id), "--python", environment.python.executable)
    system = ["--allow-system"] * environment.is_system
    ways = [f"{question}\n    {shell(*words, option, '--yes', *system)}" for question, option in choices.values()]
    if entry.command == "guard":
        lifting = shell("rocm-doctor", "guard", "--off", *words[-2:], "--yes", *system)
        ways.insert(0, f"{_('Lift the guard?')}\n    {lifting}")
    raise DoctorError("\n".join([*conflicts, _("Nothing was changed."), *ways]))


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:5]) + (", …" if names[5:] else "")


def _undone_lines(entry: Entry, result: UndoResult) -> Iterator[Line]:
    if result.plan and result.plan.staying:
        names = ", ".join(staying.name for staying in result.plan.staying)
        yield from paragraph(_("Change {id} is undone, except for {names}.").format(id=entry.id, names=names))
        if any(Path(entry.folder).glob("kept/*")):
            yield Line(_("What they replaced is in {path}.").format(path=Path(entry.folder, "kept")))
    else:
        yield Line(f"{MARKS['ok']} " + _("Change {id} is undone.").format(id=entry.id), "ok")
    if result.displaced:
        yield Line(_("The later changes are in {path}.").format(path=result.displaced), "warning")
    for path in result.undeletable:
        yield Line(
            _("{path} holds another user's files. It does no harm, and its owner can delete it.").format(path=path)
        )
    if entry.variables:
        yield Line(
            _("In a shell or kernel that is open, these stay as they are now: {names}.").format(
                names=", ".join(entry.variables)
            )
        )


def recover(environment: Environment, dialogue: Dialogue, *, report_absence: bool = True) -> UndoResult:
    """Take back a change that was cut short, if the user agrees. The first change after a lost record reports that."""
    if not interrupted(environment):
        if report_absence and not (store := Store.of(environment)).journals():
            dialogue.show(history.absence_lines(store), aside=True)
        return UndoResult()
    return undo(environment, None, "refuse", dialogue)


def prune(environment: Environment | None, keep: int, dialogue: Dialogue) -> History:
    """Of one environment, or with None of all."""
    stores = history.stores(environment)
    doomed, before = [entry for s in stores for entry in history.prunable(s, keep)], history.history(environment)
    if not (doomed or before.lost):
        return before
    message = _("Changes to prune: {count}, which hold {size}. They can then no longer be undone.")
    details = [Line(message.format(count=len(doomed), size=size(sum(entry.kept_bytes for entry in doomed))))]
    details += paragraph(_("That is the only copy of what they replaced."))
    edits = (
        path for s in stores for entry in history.prunable(s, keep) for path in history.edits_kept(s, entry).values()
    )
    details += [Line(_("A file that you had edited is kept: {path}").format(path=path)) for path in edits]
    own = _("{path} holds files of yours that an undo moved aside. They go too.")
    displaced = (Path(entry.folder, "displaced") for entry in doomed)
    details += [Line(own.format(path=path), "warning") for path in displaced if path.exists()]
    details += [Line(_("The lost record in {path} is no longer reported.").format(path=path)) for path in before.lost]
    if not dialogue.approves(_("Prune them?"), details):
        return replace(before, go_ahead=dialogue.refuse())
    pruned = tuple(entry for store in stores for entry in history.prune(store, keep))
    return replace(history.history(environment), pruned=pruned)
