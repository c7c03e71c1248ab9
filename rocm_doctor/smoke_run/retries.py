"""What a smoke run tries next: after a NaN a safer precision, and when the GPU is full, a form that takes less."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.memory_estimate import token_bytes
from rocm_doctor.core.models.recipe import DEFAULT
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.models.sizes import measure
from rocm_doctor.recipes.trainer.protocol import Job
from rocm_doctor.rules.machine.resource_rules import MARGIN
from rocm_doctor.smoke_run.plan import (
    PlannedRun,
    SmokePlan,
    four_bit_obstacle,
    gains_by_ram,
    placed,
    ram_obstacle,
    shortage,
)

GPU_IS_FULL = ("out of memory", "_ALLOC_FAILED")  # The CPU's allocator has other words.


def _sized(run: PlannedRun, job: Job) -> PlannedRun:
    """Return the run as the job made it, with the size of a model that has been downloaded since."""
    size = run.size or (None if job.build_tiny else measure(Path(job.model)))
    return replace(run, size=size, recipe=replace(run.recipe, four_bit=job.four_bit))


def _forms(run: PlannedRun, dtype: str, plan: SmokePlan, diagnosis: Diagnosis) -> list[PlannedRun]:
    """List the run in that precision, and then the runs that could stand in for it in less memory."""
    wanted = replace(run, precisions=(dtype,), downloads=())
    if plan.expected == "cpu":
        return [wanted]
    forms = [wanted]
    if "bf16" in diagnosis.report.precisions and "bf16" not in run.precisions:  # It has the range of fp32.
        forms.append(replace(wanted, precisions=("bf16",)))
    if not four_bit_obstacle(diagnosis):  # 4-bit weights cure no overflow, but they make room for what does.
        forms.append(replace(wanted, recipe=replace(run.recipe, four_bit=True)))
    forms = [placed(form, plan, diagnosis.case) for form in forms]
    return sorted(forms, key=lambda form: (form.recipe.four_bit, form.partly_in_ram))


def retry_in(dtype: str, record: Record, run: PlannedRun, plan: SmokePlan, diagnosis: Diagnosis) -> Job | Finding:
    """Return the job to start next, or a finding that says why none fits."""
    job, case = record.job, diagnosis.case
    forms = _forms(_sized(run, job), dtype, plan, diagnosis)
    fitting = (form for share in (1.0, MARGIN) for form in forms if not shortage(form, plan, case, share))
    if not (form := next(fitting, None)):
        message = _("{failed} gave NaN or infinity, and {dtype} was not tried, because it does not fit.")
        wanted = next(form for form in forms if form.precisions == (dtype,))
        reasons = [shortage(wanted, plan, case), four_bit_obstacle(diagnosis) if job.gpu else None]
        evidence = tuple(filter(None, reasons))
        return Finding("nan-precision", "error", message.format(failed=job.dtype, dtype=dtype), evidence, layer="torch")
    record.findings += [] if job.partly_in_ram else form.reasons
    (dtype,), size = form.precisions, form.size
    return dataclasses.replace(
        job,
        dtype=dtype,
        four_bit=form.recipe.four_bit,
        partly_in_ram=form.partly_in_ram,
        seconds=record.budget - record.seconds,
        token_bytes=token_bytes(size, dtype, checkpointing=False) if size else 0,
        checkpointed_token_bytes=token_bytes(size, dtype, checkpointing=True) if size else 0,
    )


def retry_in_less(record: Record, run: PlannedRun, plan: SmokePlan, diagnosis: Diagnosis) -> Job | None:
    """Return the job to start after the GPU's memory has run out, if there is one, and explain it in the findings."""
    job, failure = record.job, record.observed.failure
    if not (job.gpu and failure and failure.kind == "oom" and any(words in failure.detail for words in GPU_IS_FULL)):
        return None
    if not record.observed.agreement:  # Until the gradients are checked, only a tiny model is loaded.
        return None
    run, seconds = replace(_sized(run, job), precisions=(job.dtype,)), record.budget - record.seconds
    could_split = not job.partly_in_ram and gains_by_ram(run, plan, diagnosis.case)
    obstacle = ram_obstacle(run, plan) if could_split else None
    may_quantize = run.recipe.name == DEFAULT and not (plan.options.recipe or job.four_bit)
    if could_split and not obstacle:
        message = _("The GPU's memory ran out, so the run started again with parts of the model in RAM.")
        smaller = dataclasses.replace(job, partly_in_ram=True, seconds=seconds)
    elif may_quantize and not four_bit_obstacle(diagnosis):
        message = _("The GPU's memory ran out, so the run started again with 4-bit weights.")
        smaller = dataclasses.replace(job, four_bit=True, seconds=seconds)
    else:
        record.findings += [Finding("host-oom", "warning", obstacle, layer="model")] if obstacle else []
        return None
    # What the last attempt said of its batches and its end no longer holds.
    record.findings = [found for found in record.findings if found.id != "gpu-oom" or found.severity == "info"]
    evidence = (failure.detail, obstacle) if obstacle else (failure.detail,)
    record.findings.append(Finding("gpu-oom", "info", message, evidence, layer="model"))
    return smaller
