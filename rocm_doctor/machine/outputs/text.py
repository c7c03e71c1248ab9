"""A report for the terminal: problems first, and a line for each layer."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.target import ORIGINS
from rocm_doctor.reports.lines import (
    LAYER_NAMES,
    MARKS,
    Line,
    cells,
    finding_lines,
    layer_tone,
    pad,
    paragraph,
)
from rocm_doctor.rules.machine import having

if TYPE_CHECKING:
    from rocm_doctor.rules.pages import Page

MOST_NAMED_FILES = 5
OLD_AFTER_DAYS = 60  # About two releases of ROCm.
_SKIPS_OF_FILES = ("code-not-read", "gpu-oom")  # Silence on these would pass for a verdict.


def heading(report: Report) -> str:
    origin = _(ORIGINS.get(report.python_origin, report.python_origin))
    return f"Python {report.python_version}: {report.python} ({origin})"


def tally(report: Report) -> str:
    warnings = sum(finding.severity == "warning" for finding in report.findings)
    text = _("Errors: {errors}. Warnings: {warnings}. Passed: {passed}. Skipped: {skipped}. Tables of {date}.")
    return text.format(
        errors=len(report.errors),
        warnings=warnings,
        passed=len(report.passed),
        skipped=len(report.skipped),
        date=report.tables_date,
    )


def old_tables_lines(age_days: int | None) -> Iterator[Line]:
    if age_days and age_days > OLD_AFTER_DAYS:
        message = _("The tables are {days} days old, and know no later release. `rocm-doctor tables` renews them.")
        yield from paragraph(message.format(days=age_days), tone="warning")


def layer_lines(report: Report) -> Iterator[Line]:
    width = max(cells(_(name)) for name in LAYER_NAMES.values()) + 2
    for layer in report.layers:
        text = f"{MARKS[layer.status]} {pad(_(LAYER_NAMES[layer.id]), width)}{layer.summary}"
        yield Line(text, layer_tone(layer), wraps=True)


def _is_aside(finding: Finding) -> bool:
    """Say whether a finding is a note that gets one line. One about the model or a file answers what was asked."""
    return finding.severity == "info" and finding.layer != "model" and not finding.location


def is_background(finding: Finding) -> bool:
    return finding.severity == "info" and finding.id in having("background")


def report_lines(report: Report, *, verbose: bool = False) -> Iterator[Line]:
    yield Line(heading(report), "strong")
    if report.files:
        more = ", …" * (len(report.files) > MOST_NAMED_FILES)
        names = ", ".join(report.files[:MOST_NAMED_FILES]) + more
        yield from paragraph(_("Files read: {count} ({names})").format(count=len(report.files), names=names))
    for finding in report.findings:
        if verbose or not _is_aside(finding):
            yield Line()
            yield from finding_lines(finding)
    yield from (Line(), *layer_lines(report)) if report.layers else ()
    if not verbose and (unjudged := [s for s in report.skipped if report.files and s.id in _SKIPS_OF_FILES]):
        yield Line()
        for skipped in unjudged[:MOST_NAMED_FILES]:
            yield from paragraph(f"{MARKS['skipped']} {skipped.id}: {skipped.reason}", tone="dim")
    if verbose:
        yield Line()
        yield from (Line(f"{MARKS['skipped']} {skipped.id}: {skipped.reason}", "dim") for skipped in report.skipped)
        yield from paragraph(f"{MARKS['ok']} {' '.join(report.passed)}", tone="dim")
    elif notes := [finding for finding in report.findings if _is_aside(finding) and not is_background(finding)]:
        yield Line()
        for note in notes:
            yield from paragraph(f"{MARKS['info']} {note.id}: {note.message}", tone="dim")
    yield Line()
    yield Line(tally(report))
    yield from old_tables_lines(report.tables_age_days)


def page_lines(page: "Page") -> Iterator[Line]:
    yield from paragraph(f"{page.id}: {_(page.title)}", tone="strong")
    yield Line()
    yield from paragraph(_(page.why))
    yield Line()
    yield from paragraph(_("Repair: {text}").format(text=_(page.repair)))
    yield Line()
    yield Line(_("Source: {text}").format(text=page.source), "dim")
