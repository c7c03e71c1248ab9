"""A report for the terminal: problems first, a line for each layer, and one command to run next."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.text import shell
from rocm_doctor.environment.target import ORIGINS
from rocm_doctor.reports.lines import (
    LAYER_NAMES,
    MARKS,
    Line,
    cells,
    finding_lines,
    layer_tone,
    next_line,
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


def next_command(case: Case, report: Report, files: Sequence[str] = ()) -> str | None:
    """None when the next step is a manual one that has no command."""
    errors = [finding for finding in report.problems if finding.severity == "error"]
    if any(finding.fix and finding.fix.edits for finding in report.problems):
        return case.command("fix", *files)
    if files:
        from rocm_doctor.machine.outputs.lock_steps import lock_step

        if relock := lock_step(case, report.problems):
            return relock
    if files and any(finding.id == "package-missing" for finding in report.problems):
        return case.command("heal", *files)
    if any(finding.fix and finding.fix.level == "safe" for finding in errors or report.problems):
        return case.command("fix")
    if errors:
        return next(iter(errors[0].fix.commands if errors[0].fix else ()), None)
    if files and not report.files:  # Nothing was read, so there is no job to go on with.
        return None
    return step_after_files(case, files) if files else case.command("smoke")


def step_for(errors: Sequence[Finding]) -> str:
    """The command that deals with the first of them, or else the one that prints its page."""
    return next(iter(errors[0].fix.commands if errors[0].fix else ()), f"rocm-doctor explain {errors[0].id}")


def by_hand_lines(command: str) -> Iterator[Line]:
    """For errors in files that no edit is known for."""
    yield from (Line(), *paragraph(_("Correct the lines above by hand.")), next_line(command))


def step_after_files(case: Case, files: Sequence[str]) -> str:
    """For files that have no error."""
    job = next((file for file in files if file.endswith((".py", ".ipynb"))), None)
    if not job:
        return case.bare_command("heal")
    return f"{case.bare_command('rehearse')} -- {shell(*['python'] * job.endswith('.py'), job)}"


def layer_lines(report: Report) -> Iterator[Line]:
    width = max(cells(_(name)) for name in LAYER_NAMES.values()) + 2
    for layer in report.layers:
        text = f"{MARKS[layer.status]} {pad(_(LAYER_NAMES[layer.id]), width)}{layer.summary}"
        yield Line(text, layer_tone(layer), wraps=True)


def _is_aside(finding: Finding) -> bool:
    """A note gets one line, unless it answers what was asked: the model, or a file."""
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
