"""The values that most commands report, as plain lines. Their renderers are quick to import."""

import importlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.display import files, guard, history, repairs
from rocm_doctor.machine.outputs.next_steps import NextStep, step_lines
from rocm_doctor.repair.guard_state import Guard
from rocm_doctor.reports.lines import MARKS, Line, Remark, Tone, finding_lines, paragraph, remark_lines, secret_lines
from rocm_doctor.workflows import events


def _outcome_lines(outcome: events.Outcome) -> Iterator[Line]:
    tone: Tone = "dim" if outcome.status == "skipped" else outcome.status
    text = f"{MARKS[outcome.status]} {outcome.text}"
    return iter([Line(text, tone)]) if tone == "ok" else paragraph(text, tone=tone)


def _refusal_lines(refusal: events.Refusal) -> Iterator[Line]:
    yield from remark_lines(Remark(_("Nothing was changed. To go ahead:"), commands=[refusal.command]))
    yield from secret_lines(refusal.secrets)


def _errors_left_lines(left: events.ErrorsLeft) -> Iterator[Line]:
    message = _("The job is not done, since an error is left: {ids}").format(ids=", ".join(left.ids))
    waiver = _("--device cpu accepts a machine without an AMD GPU.") if "no-amd-gpu" in left.ids else ""
    yield from (Line(), *paragraph(f"{message}. {waiver}", tone="warning"))


Renderers = dict[type, Callable[[Any], Iterable[Line]]]
COMMON: Renderers = {
    Remark: remark_lines,
    events.Outcome: _outcome_lines,
    events.Stage: lambda it: [*[Line()] * (it.number > 1), Line(f"── {it.number}/4 {it.title} ──", "strong")],
    NextStep: lambda step: [*[Line()] * (not step.by_hand), *step_lines(step)],
    events.Refusal: _refusal_lines,
    events.SystemInterpreter: lambda _warning: [
        *paragraph(_("This is a system interpreter, which other programs may depend on."), tone="warning"),
        Line(),
    ],
    Finding: lambda finding: [Line(), *finding_lines(finding)],
    events.ErrorsLeft: _errors_left_lines,
    events.Preview: repairs.preview_lines,
    events.Repaired: repairs.repaired_lines,
    events.LeftToUser: lambda left: [*repairs.withheld_lines(left), *repairs.variable_lines(left.variables)],
    events.Undoable: lambda it: [Line(_("To take it back: {command}").format(command=it.command), "command")],
    events.Exported: repairs.exported_lines,
    Guard: guard.guard_lines,
    events.UndoPreview: lambda preview: history.undo_plan_lines(*preview),
    events.UndoResult: lambda result: history.undone_lines(result.undone, result),
    events.Pruning: history.pruning_lines,
    events.Diff: lambda diff: files.diff_lines(diff.lines),
    events.LeftInFiles: files.left_lines,
}


def reported_lines(values: Iterable[object]) -> list[Line]:
    """Render values in full, importing the other renderers only for a value that needs one."""
    return [line for value in values for line in _renderer(type(value))(value)]


def _renderer(kind: type) -> Callable[[Any], Iterable[Line]]:
    return COMMON.get(kind) or importlib.import_module("rocm_doctor.display.events").IN_FULL[kind]
