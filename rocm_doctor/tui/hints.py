"""The command line's next step, told as the key that takes it."""

from rocm_doctor.core.i18n import _
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.machine.outputs.next_steps import OWN_JOB, NextStep, next_step
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import next_line


def key_hint(step: NextStep, diagnosis: Diagnosis) -> str | None:
    """Say which key takes a step, if the app can take it."""
    if step.command == diagnosis.case.command("fix"):
        return _("Press h to repair and prove it, or 2 to choose. You will be asked first.")
    if step.command == diagnosis.case.command("smoke"):
        if diagnosis.report.errors:
            return _("No AMD GPU was found. Press 3 to see whether it trains on the CPU.")
        return _("No error stands in the way. Press 3 to prove that it trains.")
    return _("Press 6 to rehearse your own job.") if step.command.endswith(OWN_JOB) else None


def machine_hint(diagnosis: Diagnosis, after_run: NextStep | None) -> str:
    """Give the step that followed the last run on this diagnosis, or else the one that `check` gives."""
    step = after_run or next_step(diagnosis.case, diagnosis.report.problems)
    return key_hint(step, diagnosis) or spelt(next_line(step.command))
