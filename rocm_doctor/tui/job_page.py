"""A rehearsal as the Job tab shows it: each finding under the line that it concerns, the loss and the forecast."""

import math
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, Location
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.runs.forecast import Forecast
from rocm_doctor.display.brief.layout import Summary, always
from rocm_doctor.display.brief.parts import items, titled
from rocm_doctor.display.brief.results import summary_of
from rocm_doctor.display.rehearsal import crowding_lines, forecast_facts, output_lines
from rocm_doctor.rehearsal.result import RehearsalResult
from rocm_doctor.reports.lines import MARKS, Line, finding_lines, fix_lines, paragraph
from rocm_doctor.smoke_run.outputs.text import sparkline
from rocm_doctor.tui.job_files import source_lines

LINES_BEFORE, CONTEXT_COLUMNS, OUTPUT_LINES = 2, 66, 6
GUTTER = " " * 7


def _place(location: Location) -> str:
    cell = _("{file}, cell {cell}").format(file=location.file, cell=location.cell)
    return location.file if location.cell is None else cell


def numbered_lines(source: Sequence[str], first: int, last: int, columns: int = CONTEXT_COLUMNS) -> Iterator[Line]:
    for number in range(max(1, first), min(len(source), last) + 1):
        text = redact(source[number - 1])  # Before the cut, which could halve a secret.
        yield Line(f"{number:6} {text[:columns]}{'…' * bool(text[columns:])}", "dim")


def annotated_lines(finding: Finding) -> Iterator[Line]:
    """Show a finding within its file's text, or by itself if that cannot be read."""
    location = finding.location
    source = source_lines(location.file, location.cell) if location else []
    if not (location and 0 < location.line <= len(source)):
        yield from finding_lines(finding)
        return
    text = source[location.line - 1]
    yield Line(f"{MARKS[finding.severity]} {finding.id} · {_place(location)}", finding.severity)
    yield from numbered_lines(source, location.line - LINES_BEFORE, location.line - 1)
    yield Line(f"{f'▶ {location.line}':>6} {text}", "strong")
    yield from paragraph(finding.message, GUTTER, finding.severity)
    quote = text.strip()[:CONTEXT_COLUMNS]
    for evidence in finding.evidence:
        yield from () if quote and quote in evidence else paragraph(evidence, GUTTER, "dim")
    for line in fix_lines(finding.fix) if finding.fix else ():
        yield line._replace(text=GUTTER[2:] + line.text)


def loss_lines(losses: Sequence[float]) -> Iterator[Line]:
    if losses:
        curve = sparkline(losses) if all(map(math.isfinite, losses)) else "→"
        yield Line(f"{_('Training loss')}  {losses[0]:.3g} {curve} {losses[-1]:.3g}", "info")


def _paragraphs(findings: Iterable[Finding]) -> list[Line]:
    return [line for finding in findings for line in (*annotated_lines(finding), Line())]


def rehearsal_page(result: RehearsalResult) -> Summary:
    """Lay out the command line's summary, with more room for the findings and the forecast."""
    summary = summary_of(replace(result, findings=(), forecast=Forecast()))
    errors = [finding for finding in result.findings if finding.severity == "error"]
    forecast = [*items(list(forecast_facts(result.forecast))), *crowding_lines(result)]
    lines = [
        *loss_lines(result.losses),
        *_paragraphs(errors),
        *titled(_("The end of the job's output:"), output_lines(result)[-OUTPUT_LINES:]),
        *titled(_("The whole run"), forecast),
        *_paragraphs(finding for finding in result.findings if finding not in errors),
    ]
    return summary._replace(parts=[always(lines), *summary.parts])
