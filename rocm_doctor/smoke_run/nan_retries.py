"""What a smoke run tries next after a NaN: a safer precision, in a form that fits the machine."""

import dataclasses
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.memory_estimate import token_bytes
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.models.sizes import measure
from rocm_doctor.recipes.trainer.protocol import Job
from rocm_doctor.rules.machine.resource_rules import MARGIN
from rocm_doctor.smoke_run.plan import PlannedRun, SmokePlan, four_bit_obstacle, shortage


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
    return forms


def retry_in(dtype: str, record: Record, run: PlannedRun, plan: SmokePlan, diagnosis: Diagnosis) -> Job | Finding:
    """Return the job to start next, or a finding that says why none fits."""
    job, case = record.job, diagnosis.case
    size = run.size or (None if job.build_tiny else measure(Path(job.model)))
    forms = _forms(replace(run, size=size), dtype, plan, diagnosis)
    fitting = (form for share in (1.0, MARGIN) for form in forms if not shortage(form, plan, case, share))
    if not (form := next(fitting, None)):
        message = _("{failed} gave NaN or infinity, and {dtype} was not tried, because it does not fit.")
        reasons = [shortage(forms[0], plan, case), four_bit_obstacle(diagnosis) if job.gpu else None]
        evidence = tuple(filter(None, reasons))
        return Finding("nan-precision", "error", message.format(failed=job.dtype, dtype=dtype), evidence, layer="torch")
    (dtype,) = form.precisions
    return dataclasses.replace(
        job,
        dtype=dtype,
        four_bit=form.recipe.four_bit,
        seconds=record.budget - record.seconds,
        token_bytes=token_bytes(size, dtype, checkpointing=False) if size else 0,
        checkpointed_token_bytes=token_bytes(size, dtype, checkpointing=True) if size else 0,
    )
