"""The last two stages of `heal`: try the kernels, and prove the environment with a smoke run."""

from contextlib import ExitStack, closing
from functools import partial
from typing import NamedTuple, cast

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.kernel_trials.plan import KernelOptions, NothingToTry, has_spare_ram
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.machine.diagnosis import Diagnosis, Request, diagnose
from rocm_doctor.rules.machine import having
from rocm_doctor.smoke_run.plan import SmokeOptions, expected_device, plan_smoke
from rocm_doctor.smoke_run.readiness import sinking_errors
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Diagnosed, Dialogue
from rocm_doctor.workflows.events import Outcome, Stage
from rocm_doctor.workflows.head_start import HeadStart
from rocm_doctor.workflows.kernels import try_and_cure
from rocm_doctor.workflows.other_builds import BuildOptions
from rocm_doctor.workflows.smoke import prove


class Proof(NamedTuple):
    diagnosis: Diagnosis  # After any cure.
    kernels: KernelResult | None
    smoke: SmokeResult | None
    smoke_skipped: str | None = None  # Why.


def try_and_prove(
    request: Request, diagnosis: Diagnosis, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue
) -> Proof:
    """Try the kernels, then train. A smoke run that began beside the trials counts only if they changed nothing."""
    dialogue.report(Stage(3, _("Try the kernels")))
    with ExitStack() as stack:
        early = None
        if can_train_beside_the_trials(diagnosis, options):
            step = partial(prove, request, diagnosis, options, mirrors)
            early = stack.enter_context(closing(HeadStart(step, dialogue)))
        kernels = _kernels(diagnosis, options, mirrors, dialogue)
        if kernels and (kernels.transaction or kernels.errors):
            stack.close()
            early = None
        if kernels and kernels.transaction:
            diagnosis = diagnose(request, cancel=dialogue.cancel)
            dialogue.on_event(Diagnosed(diagnosis))
        sinking = (*sinking_errors(diagnosis.report, options.device), *(kernels.errors if kernels else ()))

        dialogue.report(Stage(4, _("Prove")))
        if kernels and kernels.safer_dtype and not options.dtype:
            options, sinking = replace(options, dtype=kernels.safer_dtype), _incurable(diagnosis.report, options)
        if sinking:
            ids = ", ".join(dict.fromkeys(error.id for error in sinking))
            skipped = _("The smoke run is skipped, since these errors would sink it: {ids}").format(ids=ids)
            dialogue.report(Outcome("error", skipped))
            return Proof(diagnosis, kernels, None, skipped)
        smoke = early.finish() if early else prove(request, diagnosis, options, mirrors, dialogue)
    dialogue.report(smoke)
    return Proof(diagnosis, kernels, smoke)


def can_train_beside_the_trials(diagnosis: Diagnosis, options: SmokeOptions) -> bool:
    """Tell whether the smoke run is the default one on the CPU, whose tiny model leaves all cores but one idle.

    A GPU is never shared: a trial that hangs it would take the run along.
    """
    is_default = options == SmokeOptions(device=options.device, seed=options.seed, source=options.source)
    return (
        is_default
        and expected_device(diagnosis.report, options) == "cpu"
        and has_spare_ram(diagnosis.case)
        and not sinking_errors(diagnosis.report, options.device)
    )


def kernel_options(diagnosis: Diagnosis, options: SmokeOptions) -> KernelOptions:
    """Choose the device and the precision that will be trained in. Most CPUs only emulate a GPU's precision."""
    dtype = options.dtype or diagnosis.case.goal.precision
    if expected_device(diagnosis.report, options) != "cpu":
        return KernelOptions(device="cuda", dtype=dtype, apply=True)
    planned = cast(Precision, plan_smoke(diagnosis, options).runs[-1].precisions[0])
    return KernelOptions(device="cpu", dtype=dtype or planned, apply=True)


def _incurable(report: Report, options: SmokeOptions) -> tuple[Finding, ...]:
    return tuple(error for error in sinking_errors(report, options.device) if error.id not in having("curable"))


def _kernels(diagnosis: Diagnosis, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue) -> KernelResult | None:
    if errors := _incurable(diagnosis.report, options):
        reason = _("{id} comes first").format(id=errors[0].id)
    elif diagnosis.case.snapshot.hardware == "declared":
        reason = _("the hardware was not examined")
    else:
        wanted, builds = kernel_options(diagnosis, options), BuildOptions(mirrors=mirrors)
        try:
            return try_and_cure(diagnosis.case, wanted, dialogue, only_needed=True, builds=builds)
        except NothingToTry as error:
            reason = str(error)
    dialogue.report(Outcome("skipped", f"{_('not tried')}: {reason}"))
    return None
