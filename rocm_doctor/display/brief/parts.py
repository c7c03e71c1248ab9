"""The parts that several summaries have: errors, warnings, and lists under a title."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.display.brief.layout import Part, Weight, clipped, part, prose, quoted
from rocm_doctor.reports.lines import MARKS, Line, fix_lines

MOST_LISTED, MOST_EVIDENCE = 5, 3
_FIRST_SENTENCE = re.compile(r".*?(?:\.(?= |$)|。|$)", re.DOTALL)


def titled(title: str, lines: Sequence[Line]) -> list[Line]:
    return [Line(title, "strong"), *lines] if lines else []


def items(texts: Sequence[str]) -> list[Line]:
    return [prose(f"- {text}", "  ") for text in texts]


def first_sentence(text: str) -> str:
    return _FIRST_SENTENCE.findall(text)[0] or text


def counted(ids: Sequence[str]) -> str:
    return ", ".join(id + f" ×{count}" * (count > 1) for id, count in Counter(ids).items())


def not_proven_part(texts: Sequence[str]) -> Part:
    """List what was not proven. Every form names all of it, and only the reasons go."""
    title, heads = _("Not proven:"), [first_sentence(text) for text in texts]
    shortest = [prose(" ".join([title, *heads]))] if texts else []
    return part(Weight.VITAL, titled(title, items(texts)), titled(title, items(heads)), shortest)


def _headline(finding: Finding) -> Line:
    place = finding.location
    where = f" ({place.file}:{place.line})" if place and place.cell is None else ""
    return prose(f"{MARKS[finding.severity]} {finding.id}{where}: {finding.message}", tone=finding.severity)


def _in_detail(finding: Finding, evidence: int) -> Iterator[Line]:
    yield _headline(finding)
    shown, rows = finding.evidence[:evidence], 2 if finding.severity == "error" else 1
    if 1 < evidence < len(finding.evidence):  # An exception stands first or last.
        shown = (*shown[:-1], finding.evidence[-1])
    yield from (row for text in shown for row in quoted(Line("    " + text.replace("\n", " "), "dim"), rows))
    if fix := finding.fix:  # The command of a fix that the doctor makes would be a second next step.
        yield from (line for line in fix_lines(fix) if line.tone != "command" or not fix.actions)


def _listed(findings: Sequence[Finding], detailed: int, listed: int, evidence: int = 0) -> Iterator[Line]:
    """Show the first findings in detail, the next in a row each, and the rest by their ids."""
    for finding in findings[:detailed]:
        yield from _in_detail(finding, evidence)
    yield from (clipped(_headline(finding)) for finding in findings[detailed:listed])
    if rest := findings[listed:]:
        ids, severity = counted([finding.id for finding in rest]), rest[0].severity
        text = _("Also: {ids}") if listed else _("Warnings: {ids}")
        yield prose(f"{MARKS[severity]} {text.format(ids=ids)}", tone=severity)


def errors_part(errors: Sequence[Finding]) -> Part:
    """Show errors. Every form has the first with its fix, and names all the others."""
    fullest = (_listed(errors, detailed, MOST_LISTED, MOST_EVIDENCE) for detailed in (3, 2, 1))
    return part(Weight.VITAL, *fullest, _listed(errors, 1, 3, 1), _listed(errors, 1, 1))


def warnings_part(warnings: Sequence[Finding]) -> Part:
    whole = map(_headline, warnings) if len(warnings) <= MOST_LISTED else _listed(warnings, 0, MOST_LISTED)
    shorter = (_listed(warnings, 0, listed) for listed in (MOST_LISTED, 2, 0))
    count = [Line(f"{MARKS['warning']} " + _("Warnings: {ids}").format(ids=len(warnings)), "warning")]
    detailed = (_listed(warnings, detailed, MOST_LISTED, 1) for detailed in (3, 1))
    return part(Weight.NEWS, *detailed, whole, *shorter, count if warnings else ())


def of_severity(severity: str, findings: Sequence[Finding]) -> list[Finding]:
    """Pick the findings of a severity, each once though several stages found it."""
    return list({(f.id, f.message, f.location): f for f in findings if f.severity == severity}.values())
