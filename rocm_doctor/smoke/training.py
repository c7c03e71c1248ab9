"""Drive the training child: follow what it reports, and start it again in a safer precision after a NaN."""

import dataclasses
import time
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.runs.smoke_record import Observed, Record
from rocm_doctor.core.text import printable
from rocm_doctor.environment.tasks import Task
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import USE_RULES
from rocm_doctor.smoke import run_findings as incidents
from rocm_doctor.smoke.nan_retries import retry_in
from rocm_doctor.smoke.outputs.saved_run import save_record
from rocm_doctor.smoke.plan import PlannedRun, SmokePlan
from rocm_doctor.smoke.progress import SmokeProgress
from rocm_doctor.smoke.trainer_task import NO_GPU, OFFLINE, Trainer
from rocm_doctor.system.memory_watch import MemoryWatch

GRACE_SECONDS = 180.0  # The first import from a cloud image's cold disk can take minutes.
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")


def gpu_variables(record: Record) -> dict[str, str]:
    if not record.job.gpu:  # Otherwise the libraries open a GPU that may be the very thing that is broken.
        return NO_GPU
    return dict.fromkeys(NO_GPU, record.gpu_mask) if record.gpu_mask else {}


class _Follower:
    """Puts the child's facts into the record, and passes the state on."""

    def __init__(self, record: Record, trainer: Trainer) -> None:
        self.record = record
        self.trainer = trainer
        self.deadline = time.monotonic() + record.job.seconds
        self.training_began = 0.0
        self.first = not record.seconds  # Not a new start in another precision.

    def on_fact(self, name: str) -> None:
        observed = self.record.observed
        if name == "settings":
            self.record.findings += incidents.retried(self.record)
            observed.step, observed.losses, self.training_began = None, [], time.monotonic()
        elif name == "step" and observed.step:
            observed.losses.append(observed.step.loss)
        elif name == "trained":  # From here on the adapter outlives a killed doctor.
            save_record(self.record)
        warnings = findings_of(USE_RULES, self.record) if name == "planned_use" and self.first else ()
        self.trainer.on_event(replace(self.event(), warnings=warnings))

    def event(self) -> SmokeProgress:
        observed, now = self.record.observed, time.monotonic()
        step, memory, left = observed.step, observed.memory, max(0.0, self.deadline - now)
        if step and observed.before:
            remaining = (now - self.training_began) / step.number * (step.planned - step.number)
            left = min(left, remaining + observed.before.seconds)
        return SmokeProgress(
            recipe=self.record.recipe,
            phase=observed.phase,
            detail=self.record.job.dtype,
            done=step.number if step else 0,
            total=step.planned if step else None,
            losses=tuple(observed.losses),
            memory_bytes=(memory.vram_bytes or memory.ram_bytes) if memory else None,
            seconds_left=left,
        )


def run_child(record: Record, diagnosis: Diagnosis, trainer: Trainer) -> None:
    follower, limit = _Follower(record, trainer), 1.5 * record.job.seconds + GRACE_SECONDS
    trainer.on_event(follower.event())
    began, memory = time.monotonic(), MemoryWatch()
    ranks = 1 if record.job.evaluate_only else record.job.ranks
    launcher = (*TORCHRUN, f"--nproc-per-node={ranks}") if ranks > 1 else ()
    job = dataclasses.replace(record.job, ranks=ranks)
    task = Task("fine_tune", job, Observed, limit, OFFLINE | gpu_variables(record), launcher)
    outcome = trainer.run(task, record.observed, follower.on_fact)
    record.seconds += time.monotonic() - began
    with Path(record.job.folder, "output.log").open("a", encoding="utf-8") as log:
        log.write(printable(redact(outcome.stderr)))
    record.findings += [
        *incidents.evaluated_in_less(record),
        *incidents.failure(record, outcome, limit, memory, diagnosis),
    ]


def train(record: Record, run: PlannedRun, plan: SmokePlan, diagnosis: Diagnosis, trainer: Trainer) -> None:
    run_child(record, diagnosis, trainer)
    for dtype in run.precisions[1:]:
        if not (record.observed.failure and record.observed.failure.kind == "nan"):
            break
        job = retry_in(dtype, record, run, plan, diagnosis)
        if isinstance(job, Finding):
            record.findings.append(job)
            break
        record.findings.append(incidents.stepped_down(record, job))
        record.job, record.observed = job, Observed()
        run_child(record, diagnosis, trainer)
