"""Run the smoke job as an attempt, and start it again after a NaN or when the GPU is full."""

import dataclasses
import shutil
import tempfile
import time
from collections import deque
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_doctor.attempts.attempt import Job, attempt
from rocm_doctor.attempts.instruments import Instruments
from rocm_doctor.attempts.monitor import Limits
from rocm_doctor.attempts.observing import OBSERVED_TASK, OwnEvents
from rocm_doctor.attempts.variant import Variant
from rocm_doctor.core.errors import stop_if_cancelled
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.machine.hub_settings import OFFLINE
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.smoke_record import Observed, Record
from rocm_doctor.environment.tasks import TaskEvent
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import USE_RULES
from rocm_doctor.smoke_run import run_findings
from rocm_doctor.smoke_run.gates import fatal_fault, with_observed_weights
from rocm_doctor.smoke_run.outputs.saved_run import save_record
from rocm_doctor.smoke_run.plan import PlannedRun, SmokePlan
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.retries import retry_in, retry_in_less
from rocm_doctor.smoke_run.trainer_task import NO_GPU, Trainer, note_event

GRACE_SECONDS = 180.0  # The first import from a cloud image's cold disk can take minutes.
REPORT_SECONDS = 1.0
TORCHRUN = ("-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1")
INSTRUMENTS = Instruments(heartbeat=True, every_weight=True, timing=True)  # Timing reads each loss at once.


def gpu_variables(record: Record) -> dict[str, str]:
    if not record.job.gpu:  # Otherwise the libraries open a GPU that may be the very thing that is broken.
        return NO_GPU
    return dict.fromkeys(NO_GPU, record.gpu_mask) if record.gpu_mask else {}


class _Follower:
    """Puts what the job and the observer report into the record, and passes the progress on."""

    def __init__(self, record: Record, trainer: Trainer) -> None:
        self.record, self.trainer = record, trainer
        self.unread: deque[TaskEvent] = deque()
        self.deadline = time.monotonic() + record.job.seconds
        self.training_began = self.reported = 0.0

    def on_tick(self, seen: JobRecord) -> bool:
        """Take in the new events. Return True once the training has gone so wrong that it is to be stopped."""
        stop_if_cancelled(self.trainer.runner.cancel)
        observed, fault = self.record.observed, fatal_fault(seen)
        # After a fault, nothing counts that the job went on to save and evaluate before it was stopped.
        while self.unread and not (fault and (self.unread[0].kind, self.unread[0].value) == ("phase", "save")):
            if note_event(observed, event := self.unread.popleft()):
                self._on_fact(event.kind, seen)
        if fault:
            observed.failure, observed.trained = fault, None
        if time.monotonic() - self.reported > REPORT_SECONDS:  # A download moves on while the libraries are imported.
            self.reported = time.monotonic()
            self.trainer.on_event(self.progress())
        return bool(fault)

    def _on_fact(self, name: str, seen: JobRecord) -> None:
        observed = self.record.observed
        if name == "settings":
            self.record.findings += run_findings.retried(self.record)
            observed.step, observed.losses, self.training_began = None, [], time.monotonic()
        elif name == "step" and observed.step:
            observed.losses.append(observed.step.loss)
        elif name == "trained" and observed.trained:
            observed.trained = with_observed_weights(observed.trained, seen.stages[-1])
            save_record(self.record)  # From here on the adapter outlives a killed doctor.
        first_start = not self.record.seconds
        warnings = findings_of(USE_RULES, self.record) if name == "planned_use" and first_start else ()
        self.trainer.on_event(replace(self.progress(), warnings=warnings))

    def progress(self) -> SmokeProgress:
        observed, now = self.record.observed, time.monotonic()
        step, memory, left = observed.step, observed.memory, max(0.0, self.deadline - now)
        if step:
            remaining = (now - self.training_began) / step.number * (step.planned - step.number)
            left = min(left, remaining + (observed.before.seconds if observed.before else 0))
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


def _as_a_job(record: Record, python: str, scratch: Path) -> Job:
    ranks = 1 if record.job.evaluate_only else record.job.ranks
    launcher = (*TORCHRUN, f"--nproc-per-node={ranks}") if ranks > 1 else ()
    (scratch / "__main__.py").write_text(OBSERVED_TASK)
    (arguments := scratch / "job.json").write_bytes(msgspec.json.encode(dataclasses.replace(record.job, ranks=ranks)))
    return Job((python, *launcher, str(scratch), "recipes.trainer.smoke_job", str(arguments)))


def attempt_once(record: Record, diagnosis: Diagnosis, trainer: Trainer) -> None:
    """Run the record's job, uncontained and unshortened, and add what happened to the record."""
    follower, limit = _Follower(record, trainer), 1.5 * record.job.seconds + GRACE_SECONDS
    trainer.on_event(follower.progress())
    variant = Variant(variables={**trainer.variables, **OFFLINE, **gpu_variables(record)})
    limits = Limits(limit, patience=limit)  # Loading a model from a network disk looks like a hang.
    with tempfile.TemporaryDirectory(prefix="rocm-doctor-") as scratch:
        job, own = _as_a_job(record, trainer.runner.python, Path(scratch)), OwnEvents(Observed, follower.unread.append)
        ran = attempt(job, variant, INSTRUMENTS, None, limits, follower.on_tick, own, diagnosis)
    if follower.on_tick(ran.record) and not record.job.evaluate_only:
        shutil.rmtree(Path(record.job.folder, record.job.adapter), ignore_errors=True)
    record.seconds += ran.seconds
    with Path(record.job.folder, "output.log").open("a", encoding="utf-8") as log:
        log.write(redact(ran.log))
    record.findings += [*run_findings.evaluated_in_less(record), *run_findings.ending(record, ran, limit)]


def train(record: Record, run: PlannedRun, plan: SmokePlan, diagnosis: Diagnosis, trainer: Trainer) -> None:
    def attempt_until_it_fits() -> None:
        attempt_once(record, diagnosis, trainer)
        while smaller := retry_in_less(record, run, plan, diagnosis):
            record.job, record.observed = smaller, Observed()
            attempt_once(record, diagnosis, trainer)

    attempt_until_it_fits()
    for dtype in run.precisions[1:]:
        if not (record.observed.failure and record.observed.failure.kind == "nan"):
            break
        job = retry_in(dtype, record, run, plan, diagnosis)
        if isinstance(job, Finding):
            record.findings.append(job)
            break
        record.findings.append(run_findings.stepped_down(record, job))
        record.job, record.observed = job, Observed()
        attempt_until_it_fits()
