"""`heal`: check, fix, check again, and prove it with a smoke run."""

from dataclasses import replace as with_fields
from typing import Literal

import msgspec

from rocm_doctor.core.findings import Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.lines import MARKS, Line, finding_lines, paragraph
from rocm_doctor.diagnosis.machine import Request
from rocm_doctor.diagnosis.report_text import report_lines
from rocm_doctor.proof.outputs.result_text import result_lines
from rocm_doctor.proof.readiness import errors_left, sinking_errors
from rocm_doctor.proof.smoke_plan import SmokeOptions
from rocm_doctor.proof.smoke_result import SmokeResult
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Diagnosed, Dialogue, Event
from rocm_doctor.workflows.fix import FixOptions, FixResult, fix
from rocm_doctor.workflows.smoke import prove


class HealResult(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    verdict: Literal["pass", "fail"]  # It passes only if the smoke run did, and no error is left.
    errors_left: tuple[str, ...]
    before: Report
    fix: FixResult
    check: Report
    smoke: SmokeResult | None
    smoke_skipped: str | None  # Why.

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"


def heal(request: Request, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue) -> HealResult:
    reports: list[Report] = []

    def show_first_report(event: Event) -> None:
        dialogue.on_event(event)
        if isinstance(event, Diagnosed) and not reports:
            reports.append(event.diagnosis.report)
            dialogue.show([*report_lines(reports[0]), Line(), _stage(2, _("Repair"))])

    dialogue.show([_stage(1, _("Diagnose"))])
    repair, diagnosis = fix(request, FixOptions(mirrors=mirrors), with_fields(dialogue, on_event=show_first_report))
    before, after = reports[0], diagnosis.report
    if repair.status == "nothing-to-do":
        dialogue.show([Line(_("Nothing was changed."))])
    for finding in after.errors:
        if not any(map(finding.is_same_fault, before.errors)):
            dialogue.show([Line(), *finding_lines(finding)])

    dialogue.show([Line(), _stage(3, _("Prove"))])
    smoke, skipped = None, None
    if sinking := sinking_errors(after, options.device):
        ids = ", ".join(dict.fromkeys(error.id for error in sinking))
        skipped = _("The smoke run is skipped, since these errors would sink it: {ids}").format(ids=ids)
        dialogue.show(paragraph(f"{MARKS['error']} {skipped}", tone="error"))
    else:
        smoke = prove(request, diagnosis, options, mirrors, dialogue)
        dialogue.show(result_lines(smoke))
    left = tuple(dict.fromkeys(error.id for error in errors_left(after, options.device)))
    if smoke and left:
        message = _("The job is not done, since an error is left: {ids}").format(ids=", ".join(left))
        waiver = _("--device cpu accepts a machine without an AMD GPU.") if "no-amd-gpu" in left else ""
        dialogue.show([Line(), *paragraph(f"{message}. {waiver}", tone="warning")])
    return HealResult(
        verdict="pass" if smoke and smoke.passed and not left else "fail",
        errors_left=left,
        before=before,
        fix=repair,
        check=after,
        smoke=smoke,
        smoke_skipped=skipped,
    )


def _stage(number: int, title: str) -> Line:
    return Line(f"── {number}/3 {title} ──", "strong")
