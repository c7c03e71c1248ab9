"""Findings about what happened to a run: how it died, and what it had to give up to go on."""

from collections.abc import Iterator

from msgspec.structs import replace

from rocm_doctor.attempts.attempt import Attempt
from rocm_doctor.attempts.ending import CRASHED
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.recipes.trainer.protocol import Job
from rocm_doctor.smoke_run.progress import PHASES

FROM_OUTSIDE = ("gpu-fault", "host-oom", "killed-from-outside")  # No error of the run itself stands behind these.


def _during(record: Record) -> str:
    return _("During: {phase}").format(phase=_(PHASES[record.observed.phase]))


def retried(record: Record) -> Iterator[Finding]:
    observed = record.observed
    if observed.too_large and (settings := observed.settings):
        message = _("Memory ran out with a batch of {batch}, so training started again with less.")
        now = f"batch={settings.batch} accumulation={settings.accumulation} checkpointing={settings.checkpointing}"
        yield _out_of_memory(record, message.format(batch=observed.too_large.batch), now, fatal=False)


def evaluated_in_less(record: Record) -> Iterator[Finding]:
    if batch := record.observed.evaluation_batch:
        message = _("Memory ran out while evaluating, so the batch was made smaller.")
        yield _out_of_memory(record, message, f"batch={batch}", fatal=False)


def _out_of_memory(record: Record, message: str, evidence: str, *, fatal: bool) -> Finding:
    finding_id = "gpu-oom" if record.job.gpu else "host-oom"
    return Finding(finding_id, "error" if fatal else "warning", message, (evidence,), layer="model")


def stepped_down(record: Record, job: Job) -> Finding:
    dtype = _("{dtype} with 4-bit weights").format(dtype=job.dtype) if job.four_bit else job.dtype
    message = _("{failed} gave NaN or infinity, so the run started again in {dtype}.")
    message = message.format(failed=record.job.dtype, dtype=dtype)
    return Finding("nan-precision", "warning", message, (_during(record),), layer="torch")


def ending(record: Record, ran: Attempt, limit: float) -> Iterator[Finding]:
    """Say why the job ended early, unless a gate does."""
    failure, during = record.observed.failure, _during(record)
    if failure and failure.kind == "nan":
        return
    if failure and failure.kind == "oom":
        message = _("{model} does not fit in memory, even one row at a time.").format(model=record.model_id)
        yield _out_of_memory(record, message, failure.detail, fatal=True)
    elif failure and failure.kind == "diverged":
        yield Finding("ranks-diverge", "error", failure.detail, layer="torch")
    elif ran.end in ("out-of-time", "hung"):
        message = _(
            "The run was stopped after {limit:.0f} s, far past its budget: it hung, or the machine is very slow."
        )
        yield Finding(
            "smoke-time-limit", "error", message.format(limit=limit), (during, *ran.record.stacks), layer="model"
        )
    elif ran.failure:
        cause = ran.failure.finding()
        if cause.id not in FROM_OUTSIDE:
            message = _("The run died: {error}").format(error=failure.detail if failure else ran.failure.text)
            yield Finding("smoke-crashed", "error", message, (during, f"{record.job.folder}/output.log"))
        if cause.id not in (CRASHED, "user-code"):  # The code is ours.
            yield replace(cause, evidence=(during, *cause.evidence))
