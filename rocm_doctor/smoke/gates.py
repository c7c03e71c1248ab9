"""How a run fared at each gate, and whether a failure says anything of the stack."""

from typing import Literal

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.rules.engine import Ruling, run_rules
from rocm_doctor.rules.runs import GATES

ENOUGH_ROWS = 50


class Gate(msgspec.Struct, frozen=True):
    id: str
    passed: bool
    status: Literal["passed", "failed", "undecided", "skipped"]
    title: str
    detail: str


def _holds(ruling: Ruling) -> bool:
    return [finding.severity for finding in ruling.findings] == ["info"]


def too_short(record: Record) -> bool:
    """Whether there were too few steps, or too few rows were evaluated, for learning to show."""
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
