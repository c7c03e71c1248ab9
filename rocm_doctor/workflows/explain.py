"""`explain`: the log first, then the machine and its kernel's log, then with consent the kernel trials."""

import os
import time
from typing import TYPE_CHECKING

from rocm_doctor.core.i18n import _
from rocm_doctor.environment.host import Host
from rocm_doctor.logs.causes import Explanation, explain_scan
from rocm_doctor.logs.scanner import Scan
from rocm_doctor.logs.weighing import TrialVerdicts
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.probes.kernel_log import kernel_log
from rocm_doctor.reports.lines import Remark

if TYPE_CHECKING:
    from rocm_doctor.workflows.dialogue import Dialogue

SECONDS_BEFORE, SECONDS_AFTER = 15 * 60, 60  # Around the end of a log. A watchdog waits ten minutes for a hung GPU.
_CLEARED_BY = {
    "attention": ("attention-kernel-wrong", "attention-kernel-nan"),
    "lora": ("hipblaslt-fault", "kernel-wrong"),
    "4bit": ("bnb-4bit-wrong",),
    "all-reduce": ("rccl-ipc",),
}


def kernel_log_around(ended: float | None = None, began: float = 0) -> str:
    """Read the kernel's log around the end of a job, which by default ended just now."""
    ended = ended or time.time()
    return kernel_log(Host(os.environ), max(began, ended - SECONDS_BEFORE), ended + SECONDS_AFTER)


def explain_here(
    scan: Scan, diagnosis: Diagnosis | None, kernel: str, dialogue: "Dialogue | None", *, trials: bool = False
) -> Explanation:
    """Explain a log, and offer the kernel trials where they could settle its cause. `trials` is consent to them.

    There is no `dialogue` where the machine is not this one.
    """
    explanation = explain_scan(scan, diagnosis, kernel_log=kernel)
    if not (diagnosis and dialogue):
        return explanation
    if trials or (explanation.trials_would_tell and _offer_taken(explanation, diagnosis, dialogue)):
        return explain_scan(scan, diagnosis, kernel_log=kernel, trials=_try_kernels(diagnosis, dialogue))
    return explanation


def _offer_taken(explanation: Explanation, diagnosis: Diagnosis, dialogue: "Dialogue") -> bool:
    from rocm_doctor.workflows.dialogue import Question

    names = ", ".join(cause.id for cause in explanation.faults[:3])
    details = Remark(_("The log leaves several causes open: {ids}.").format(ids=names))
    text = _("Try the model's operations on the GPU to tell them apart? A faulty one may hang the GPU again.")
    return bool(diagnosis.case.training_gpus) and dialogue.agrees(Question("offer", text, [details]))


def _try_kernels(diagnosis: Diagnosis, dialogue: "Dialogue") -> TrialVerdicts:
    from rocm_doctor.kernel_trials.plan import KernelOptions, NothingToTry
    from rocm_doctor.workflows.kernels import try_and_cure

    try:
        result = try_and_cure(diagnosis.case, KernelOptions(), dialogue)
    except NothingToTry as error:
        dialogue.report(Remark(str(error), "warning"), aside=True)
        return TrialVerdicts()
    passed = {trial.kind for trial in result.trials} - {trial.kind for trial in result.trials if not trial.passed}
    cleared = (name for kind in passed for name in _CLEARED_BY.get(kind, ()) if result.device == "cuda")
    return TrialVerdicts(result.findings, frozenset(cleared))
