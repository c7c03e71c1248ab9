"""What a rule is, and the words that every rule is written in."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.findings import Finding, Fix, Layer, Severity

Findings = Iterable[Finding]


class Skip(Exception):
    """Raised by a rule that lacks the evidence to pass or fail. The message completes "skipped, because…"."""


class Rule(NamedTuple):
    id: str
    layer: Layer
    after: tuple[str, ...]
    check: Callable[[Case], Findings]


def rule(layer: Layer, after: Sequence[str] = ()) -> Callable[[Callable[[Case], Findings]], Rule]:
    """The function's name is the finding's permanent id, and its docstring the finding's page."""
    return lambda check: Rule(check.__name__.replace("_", "-"), layer, tuple(after), check)


def found(severity: Severity, message: str, evidence: Iterable[str | None] = (), fix: Fix | None = None) -> Finding:
    """The engine adds the id and the layer, and the command that applies an automatic fix."""
    return Finding("", severity, message, tuple(dict.fromkeys(filter(None, evidence))), fix)


def manual(summary: str, *commands: str) -> Fix:
    return Fix("manual", summary, commands)
