"""Findings about what happened to a run: how it died, and what it had to give up to go on."""

from collections.abc import Iterator

from rocm_doctor.attempts.ending import judge_ending
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.core.text import last_line
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.recipes.trainer.protocol import Job
from rocm_doctor.rules.pages import pages
from rocm_doctor.smoke.progress import PHASES
from rocm_doctor.system.memory_watch import MemoryWatch
from rocm_doctor.system.process import Outcome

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


def failure(
    record: Record, outcome: Outcome, limit: float, memory: MemoryWatch, diagnosis: Diagnosis
) -> Iterator[Finding]:
    """Nothing when the child finished, or when a gate tells the story."""
    failure, during = record.observed.failure, _during(record)
    if outcome.state == "ok" or (failure and failure.kind == "nan"):
        return
    if failure and failure.kind == "oom":
        message = _("{model} does not fit in memory, even one row at a time.").format(model=record.model_id)
        yield _out_of_memory(record, message, failure.detail, fatal=True)
    elif failure and failure.kind == "diverged":
        message = _("After training, the ranks hold different weights: their gradients were not averaged alike.")
        yield Finding("ranks-diverge", "error", message, layer="torch")
    elif outcome.state == "timeout":
        message = _(
            "The run was stopped after {limit:.0f} s, far past its budget: it hung, or the machine is very slow."
        )
        yield Finding("smoke-time-limit", "error", message.format(limit=limit), (during,), layer="model")
    else:
        yield from _crash(record, outcome, memory, diagnosis)


def _crash(record: Record, outcome: Outcome, memory: MemoryWatch, diagnosis: Diagnosis) -> Iterator[Finding]:
    """The script is ours, so the user's code is never the cause."""
    ending = judge_ending(outcome.returncode or 1, outcome.stderr, memory, lambda: diagnosis)
    cause, failure = ending.cause if ending else None, record.observed.failure
    if not (cause and cause.id in FROM_OUTSIDE):
        error = failure.detail if failure else outcome.signal or last_line(outcome.stderr)
        message = _("The run died: {error}").format(error=error)
        yield Finding("smoke-crashed", "error", message, (_during(record), f"{record.job.folder}/output.log"))
    if cause and cause.id != "user-code":
        evidence, layer = (_during(record), cause.line[:300]), pages()[cause.id].layer
        yield cause.finding or Finding(cause.id, "error", cause.message, evidence, layer=layer)
