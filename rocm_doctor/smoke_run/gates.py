"""Judge a smoke run: the observer's findings, its gates, and whether a failure says anything of the stack."""

import dataclasses
from typing import Literal

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.recipes.trainer.protocol import Failure, Trained
from rocm_doctor.rules.engine import Ruling, findings_of, run_rules
from rocm_doctor.rules.runs import GATES
from rocm_doctor.rules.runs.finite_rules import nan_precision
from rocm_doctor.rules.runs.learning_rules import always, ranks_diverge

ENOUGH_ROWS = 50
_FATAL = {"nan": nan_precision, "diverged": ranks_diverge}  # By the kind of failure that each finds.


class Gate(msgspec.Struct, frozen=True):
    id: str
    passed: bool
    status: Literal["passed", "failed", "undecided", "skipped"]
    title: str
    detail: str


def fatal_fault(seen: JobRecord) -> Failure | None:
    """Find NaN, or ranks that have diverged, in any training of the job. Even a passing NaN counts."""
    for stage in seen.stages:
        for kind, rule in _FATAL.items():
            for finding in findings_of([msgspec.structs.replace(rule, after=())], stage):
                if finding.id == rule.id:
                    return Failure(kind, finding.message)
    return None


def with_observed_weights(trained: Trained, stage: JobRecord) -> Trained:
    """Add which of the weights never got a gradient, and which never changed, at the steps that were looked at."""
    if not (updates := stage.updates):
        return trained
    return dataclasses.replace(
        trained,
        adapters=stage.model.trainable,
        without_gradient=always([update.without_gradient for update in updates]),
        unchanged=always([update.unchanged for update in updates]),
    )


def _holds(ruling: Ruling) -> bool:
    return [finding.severity for finding in ruling.findings] == ["info"]


def too_short(record: Record) -> bool:
    """Tell whether there were too few steps, or too few rows were evaluated, for learning to show."""
    trained, after = record.observed.trained, record.observed.after
    if not (trained and after):
        return False
    return trained.steps < record.min_steps or after.rows < min(ENOUGH_ROWS, len(record.truths))


def mechanics_hold(record: Record) -> bool:
    return all(map(_holds, run_rules([gate for gate in GATES if "learning" not in gate.traits], record)))


def judge(record: Record) -> list[Gate]:
    excused = mechanics_hold(record) and (too_short(record) or (record.job.build_tiny and record.data is not None))
    gates = []
    for ruling in run_rules(GATES, record):
        name, title = ruling.rule.id, _(ruling.rule.check.__doc__ or "")
        if ruling.skipped:
            gates.append(Gate(name, False, "skipped", title, ruling.skipped))
        elif _holds(ruling):
            gates.append(Gate(name, True, "passed", title, ruling.findings[0].message))
        else:
            gates.append(Gate(name, False, "undecided" if excused else "failed", title, ruling.findings[0].message))
    return gates
