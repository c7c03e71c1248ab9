"""The result of `kernels` as plain lines."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.reports.lines import MARKS, Line, cells, finding_lines, pad, paragraph
from rocm_doctor.rules.trial_rules import OPERATIONS


def trial_lines(result: KernelResult) -> Iterator[Line]:
    where = {"cpu": _("on the CPU; no GPU was tested"), "cuda": _("on the GPU"), "none": _("compiled only, not run")}
    heading = _("The kernels of {model} in {dtype}, {where}")
    yield Line(heading.format(model=result.model, dtype=result.dtype, where=where[result.device]), "strong")
    for setting in result.in_effect:
        yield from paragraph(_("With an earlier cure in effect: {setting}").format(setting=setting), "  ", "dim")
    width = max(cells(_(name)) for name in OPERATIONS.values())
    for kind in dict.fromkeys(trial.kind for trial in result.trials if trial.kind != "speed"):
        alike = [trial for trial in result.trials if trial.kind == kind]
        good = sum(trial.passed for trial in alike)
        tone = "ok" if good == len(alike) else "error"
        count = _("{good} of {total} passed").format(good=good, total=len(alike))
        if tone == "error" and result.workarounds:
            count = _("{good} of {total} passed before any cure").format(good=good, total=len(alike))
        yield Line(f"  {MARKS[tone]} {pad(_(OPERATIONS[kind]), width)}  {count}", "ok" if tone == "ok" else "error")
    for skipped in result.skipped:
        yield from paragraph(f"{MARKS['skipped']} {skipped.id}: {_('not tried')}: {skipped.reason}", "  ", "dim")


def outcome_lines(result: KernelResult) -> Iterator[Line]:
    for finding in result.findings:
        yield from (Line(), *finding_lines(finding))
    for setting in result.lifted:
        yield from paragraph(_("No longer needed, and taken away: {setting}").format(setting=setting))
    if result.transaction:
        yield from (
            Line(),
            Line(_("This is change {id}. `rocm-doctor undo` takes it away.").format(id=result.transaction)),
        )


def kernel_lines(result: KernelResult) -> Iterator[Line]:
    yield from (*trial_lines(result), *outcome_lines(result))
