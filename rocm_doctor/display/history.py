"""The history, and what an undo would do, as plain lines."""

from collections.abc import Iterator
from pathlib import Path

from rocm_doctor.changes.history import Entry, History
from rocm_doctor.changes.reversal import UndoPlan
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import size
from rocm_doctor.display.repairs import change_lines
from rocm_doctor.reports.lines import MARKS, Line, Tone, paragraph
from rocm_doctor.workflows.events import Pruning, UndoResult

STATE_NAMES = {
    "applied": N_("applied"),
    "undone": N_("undone"),
    "unfinished": N_("unfinished"),
    "damaged": N_("damaged"),
}


def _heading(entry: Entry) -> Line:
    what = " ".join([entry.command, *entry.fixes])
    kept = "  " + _("({size} kept)").format(size=size(entry.kept_bytes)) if entry.kept_bytes else ""
    when = entry.time[:16].replace("T", " ")
    tone: Tone = "dim" if entry.state == "undone" else "strong" if entry.state == "applied" else "error"
    return Line(f"{entry.id}  {when} UTC  {_(STATE_NAMES[entry.state])}  {what}{kept}", tone)


def entry_lines(entry: Entry) -> Iterator[Line]:
    yield _heading(entry)
    if entry.problem:
        yield from paragraph(entry.problem, "  ")
    elif entry.state != "undone":
        yield from change_lines(entry.changes, entry.variables)


def undo_plan_lines(entry: Entry, plan: UndoPlan) -> Iterator[Line]:
    yield _heading(entry)
    yield Line(_("Taking it back does this:"))
    yield from change_lines(plan.changes, {})
    yield from (Line("  " + _("as before: {path}").format(path=path), "dim") for path in plan.files)
    for staying in plan.staying:
        yield from paragraph(
            _("{name} stays as it is: {reason}").format(name=staying.name, reason=staying.reason), "  "
        )
    warnings = [
        _("This goes back over a later change, and keeps a copy of what is there: {name}").format(name=name)
        for name in plan.overwrites
    ]
    warnings += [_("This breaks: {requirement}").format(requirement=text) for text in plan.breaks]
    warnings += [_("What stays cannot be undone later.")] * bool(plan.staying)
    for warning in warnings:
        yield from paragraph(f"{MARKS['warning']} {warning}", "  ", "warning")


def undone_lines(entry: Entry, result: UndoResult) -> Iterator[Line]:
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


def pruning_lines(pruning: Pruning) -> Iterator[Line]:
    message = _("Changes to prune: {count}, which hold {size}. They can then no longer be undone.")
    yield Line(message.format(count=len(pruning.entries), size=size(sum(e.kept_bytes for e in pruning.entries))))
    yield from paragraph(_("That is the only copy of what they replaced."))
    for path in pruning.kept_edits:
        yield Line(_("A file that you had edited is kept: {path}").format(path=path))
    for path in pruning.displaced:
        yield Line(_("{path} holds files of yours that an undo moved aside. They go too.").format(path=path), "warning")
    for record in pruning.lost_records:
        yield Line(_("The lost record in {path} is no longer reported.").format(path=record))


def history_lines(history: History) -> Iterator[Line]:
    if history.pruned:
        freed = size(sum(entry.kept_bytes for entry in history.pruned))
        yield Line(
            _("Changes pruned: {count}, which frees {size}.").format(count=len(history.pruned), size=freed), "ok"
        )
    elif not (history.entries or history.lost or history.closed):
        yield Line(_("No changes are on record."))
    for prefix in dict.fromkeys(entry.prefix for entry in history.entries):
        yield Line(prefix, "dim")
        for entry in history.entries:
            yield from entry_lines(entry) if entry.prefix == prefix else ()
