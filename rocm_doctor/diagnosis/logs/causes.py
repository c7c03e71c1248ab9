"""Weigh the clues of a log, and of the machine where there is one, into causes, likeliest first."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import msgspec

from rocm_doctor.core.facts.tables import load_tables
from rocm_doctor.core.findings import Finding, Fix, Report, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.diagnosis.finding_pages import pages
from rocm_doctor.diagnosis.logs.clues import Clue, from_exception, from_hit
from rocm_doctor.diagnosis.logs.guard_refusals import with_guard_refusals
from rocm_doctor.diagnosis.logs.hardware_clues import from_hardware
from rocm_doctor.diagnosis.logs.scanner import Scan
from rocm_doctor.diagnosis.logs.signatures import CONCLUSIVE
from rocm_doctor.diagnosis.logs.tracebacks import Crash, last_crash
from rocm_doctor.rules.machine import RULES, having

if TYPE_CHECKING:
    from rocm_doctor.diagnosis.machine import Diagnosis

HARMLESS = "harmless-warning"
LIKELY = 55
MOST_CAUSES = 5
LEAD_UP_LINES = 60  # A fault this close above a traceback belongs to it.
OUTLIVED = 0.55  # What is left of the weight of a line that the program outlived.
MACHINE_WEIGHT = 50


class Cause(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    severity: Severity
    certainty: Literal["certain", "likely", "possible"]
    title: str
    message: str
    line: str  # The line that shows it.
    line_number: int | None = None  # In a notebook, within the cell's output.
    cell: int | None = None
    repair: str
    source: str = ""
    machine: Literal["confirmed", "not-found"] | None = None  # None: the machine was not examined, or cannot tell.
    finding: Finding | None = None  # The machine's own, when it confirms the cause.

    @property
    def fix(self) -> Fix | None:
        return self.finding.fix if self.finding else None


class Explanation(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    causes: tuple[Cause, ...]  # Likeliest first; harmless warnings last.
    unexplained: str | None = None  # The root of the last traceback, when no cause accounts for it.
    python: str | None = None  # The interpreter that was examined.
    other_errors: tuple[str, ...] = ()  # Ids that the machine shows and the log does not.
    next_command: str | None = None

    @property
    def unmatched(self) -> bool:
        return bool(self.unexplained) or not self.causes

    @property
    def faults(self) -> tuple[Cause, ...]:
        return tuple(cause for cause in self.causes if cause.severity != "info")


class _Weighed(NamedTuple):
    id: str
    weight: float  # By the log alone, before other lines favour it.
    clue: Clue
    outlived: bool


def explain_scan(scan: Scan, diagnosis: "Diagnosis | None" = None, observed: Sequence[Clue] = ()) -> Explanation:
    """`observed` is what `run` saw for itself."""
    case, report = diagnosis or (None, None)
    clues = [*observed, *map(from_hit, scan.hits), *from_hardware(scan.excerpt, case.tables if case else load_tables())]
    clues = with_guard_refusals(clues, case)
    crash = last_crash(scan.excerpt)
    unexplained = None
    if crash and not any(_accounts_for(clue, crash) for clue in clues):
        guess = from_exception(crash.root)
        clues += [guess] if guess else []
        unexplained = None if guess else crash.root.line.text
    causes = _ranked(list(_weigh(clues, crash)), clues, report)
    explanation = Explanation(causes=(*causes, *_harmless(clues)), unexplained=unexplained)
    errors = [error.id for error in report.errors if all(error.id != cause.id for cause in causes)] if report else []
    words = _next_words(explanation)
    return msgspec.structs.replace(
        explanation,
        python=report.python if report else None,
        other_errors=tuple(dict.fromkeys(errors)),
        next_command=(case.command(*words) if case else shell("rocm-doctor", *words)) if words else None,
    )


def _next_words(explanation: Explanation) -> tuple[str, ...]:
    if explanation.unmatched:
        return ("check", "--format", "markdown")
    first = explanation.causes[0]
    if first.fix and first.fix.actions:
        return first.fix.words(first.id)
    return ("check",) if any(rule.id == first.id for rule in RULES) else ()


def _accounts_for(clue: Clue, crash: Crash) -> bool:
    if clue.survivable or not clue.causes or HARMLESS in clue.causes:
        return False
    at, strong = clue.line.number, max(clue.causes.values()) >= LIKELY
    if 0 < at < crash.start:
        return strong and crash.start - at < LEAD_UP_LINES and not crash.root.is_slip
    return strong or not crash.wraps_root_at(at)


def _weigh(clues: Sequence[Clue], crash: Crash | None) -> Iterator[_Weighed]:
    start = crash.start if crash else 0
    proven = any(max(clue.causes.values(), default=0) >= CONCLUSIVE for clue in clues if clue.line.number >= start)
    stands_alone = crash is not None and (proven or (crash.root.is_slip and crash.root.frame != ""))
    for clue in clues:
        at = clue.line.number
        outlived = 0 < at < start and (clue.survivable or stands_alone or start - at >= LEAD_UP_LINES)
        wraps_the_root = crash is not None and crash.wraps_root_at(at)  # A point less: the root wins a tie.
        for cause, weight in clue.causes.items():
            if cause != HARMLESS:
                yield _Weighed(cause, weight * OUTLIVED if outlived else weight - wraps_the_root, clue, outlived)


def _ranked(weighed: Sequence[_Weighed], clues: Sequence[Clue], report: Report | None) -> list[Cause]:
    ruled_out = {cause for clue in clues for cause in clue.rules_out}
    best: dict[str, _Weighed] = {}
    for item in sorted(weighed, key=lambda item: -item.weight):
        if item.weight >= LIKELY or item.id not in ruled_out:
            best.setdefault(item.id, item)
    favour: Counter[str] = Counter()
    for clue in clues:
        favour |= Counter(clue.favours)  # The strongest, not the sum: one fact shows in many lines.
    scored = [_settle(item, favour[item.id], report) for item in best.values()]
    causes = [cause for _rank, cause in sorted(scored, key=lambda pair: pair[0], reverse=True)]
    if causes and causes[0].certainty == "certain":  # The guesses of other lines are then only its consequences.
        proof = best[causes[0].id].clue
        causes = [cause for cause in causes if cause.certainty == "certain" or best[cause.id].clue is proof]
    return causes[:MOST_CAUSES]


def _settle(weighed: _Weighed, favour: int, report: Report | None) -> tuple[tuple[bool, float], Cause]:
    """The machine reorders what the log leaves open. It never overrules the log, which may be another machine's."""
    finding = _confirmation(weighed, report) if report else None
    passed = bool(report and weighed.id in report.passed and weighed.id not in having("momentary"))
    proven = weighed.weight >= CONCLUSIVE
    score = weighed.weight + favour
    if not proven and not weighed.outlived:
        score += MACHINE_WEIGHT * (bool(finding) - passed)
    return (proven, score), msgspec.structs.replace(
        _cause(weighed.id, weighed.clue),
        certainty="certain" if proven else "likely" if score >= LIKELY else "possible",
        machine="confirmed" if finding else "not-found" if passed else None,
        finding=finding,
    )


def _confirmation(weighed: _Weighed, report: Report) -> Finding | None:
    for finding in report.findings:
        same_subject = finding.id not in having("any-package") or weighed.clue.package in finding.subject
        if finding.id == weighed.id and finding.severity != "info" and same_subject:
            return finding
    return None


def _cause(cause: str, clue: Clue) -> Cause:
    page = pages()[cause]
    advice = clue.advice if cause == max(clue.causes, key=clue.causes.__getitem__) else ""
    return Cause(
        id=cause,
        severity="info" if cause == HARMLESS else "warning" if clue.survivable else "error",
        certainty="certain",
        title=_(page.title),
        message=clue.message,
        line=clue.line.text,
        line_number=clue.line.number or None,
        repair=advice or _(page.repair),
        source=clue.source,
    )


def _harmless(clues: Sequence[Clue]) -> list[Cause]:
    distinct = {clue.message: clue for clue in clues if HARMLESS in clue.causes}
    return [_cause(HARMLESS, clue) for clue in distinct.values()]
