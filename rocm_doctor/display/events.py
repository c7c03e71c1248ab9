"""Each value that a workflow reports, as plain lines."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from rocm_doctor.attempts.containment.sandbox import Containment
from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.display import files, guard, history, kernels, rehearsal, repairs, tables
from rocm_doctor.files.correcting import Correction
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.machine.outputs.next_steps import NextStep, step_lines
from rocm_doctor.machine.outputs.text import report_lines
from rocm_doctor.rehearsal.result import RehearsalResult
from rocm_doctor.repair.guard_state import Guard
from rocm_doctor.repair.new_environment import Installation
from rocm_doctor.reports.lines import MARKS, Line, Remark, Tone, finding_lines, paragraph, remark_lines, secret_lines
from rocm_doctor.smoke_run.outputs.text import result_lines
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult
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


def _test_lines(test: events.HardwareTest) -> Iterator[Line]:
    tone: Tone = "ok" if test.passed else "error"
    yield Line(f"{MARKS[tone]} {test.name}  ({test.seconds:.0f} s)", tone)
    yield from paragraph(test.error.strip().rpartition("\n")[2], "  ") if test.error else ()


Renderers = dict[type, Callable[[Any], Iterable[Line]]]
IN_FULL: Renderers = {
    Remark: remark_lines,
    events.Outcome: _outcome_lines,
    events.Stage: lambda it: [*[Line()] * (it.number > 1), Line(f"── {it.number}/4 {it.title} ──", "strong")],
    NextStep: lambda step: [*[Line()] * (not step.by_hand), *step_lines(step)],
    events.Refusal: _refusal_lines,
    events.SystemInterpreter: lambda _warning: [
        *paragraph(_("This is a system interpreter, which other programs may depend on."), tone="warning"),
        Line(),
    ],
    Report: report_lines,
    Finding: lambda finding: [Line(), *finding_lines(finding)],
    events.ErrorsLeft: _errors_left_lines,
    events.Preview: repairs.preview_lines,
    events.Repaired: repairs.repaired_lines,
    events.LeftToUser: lambda left: [*repairs.withheld_lines(left), *repairs.variable_lines(left.variables)],
    events.Undoable: lambda it: [Line(_("To take it back: {command}").format(command=it.command), "command")],
    events.Exported: repairs.exported_lines,
    Guard: guard.guard_lines,
    Installation: repairs.installation_lines,
    events.UndoPreview: lambda preview: history.undo_plan_lines(*preview),
    events.UndoResult: lambda result: history.undone_lines(result.undone, result),
    events.Pruning: history.pruning_lines,
    Correction: files.correction_lines,
    events.Diff: lambda diff: files.diff_lines(diff.lines),
    events.LeftInFiles: files.left_lines,
    events.NewTables: lambda change: tables.difference_lines(*change),
    KernelResult: kernels.kernel_lines,
    SmokeProgress: lambda progress: [line for found in progress.warnings for line in (*finding_lines(found), Line())],
    SmokeResult: result_lines,
    Containment: rehearsal.exposure_lines,
    RehearsalResult: rehearsal.rehearsal_lines,
    events.HardwareTest: _test_lines,
}


def lines_of(values: Iterable[object], renderers: Renderers = IN_FULL) -> list[Line]:
    """Render values. A front end shows some more briefly by laying its own renderers over `IN_FULL`."""
    return [line for value in values for line in renderers[type(value)](value)]
