"""The summary of an explanation. It leaves out the machine's errors that have nothing to do with the log."""

import sys
from collections.abc import Iterable, Sequence

from rocm_doctor.core.i18n import _
from rocm_doctor.display.brief.layout import (
    ROWS,
    Part,
    Summary,
    Weight,
    always,
    clipped,
    height,
    part,
    prose,
    quoted,
    summary_lines,
)
from rocm_doctor.logs import text as full
from rocm_doctor.logs.causes import Explanation
from rocm_doctor.machine.outputs.next_steps import NextStep
from rocm_doctor.reports.lines import Line


def _quoting(lines: Iterable[Line], rows: int) -> list[Line]:
    """Drop the blank lines, and cut what is quoted from the log to so many rows."""
    return [row for line in lines if line.text for row in (quoted(line, rows) if line.tone == "dim" else [line])]


def _cause_part(lines: Sequence[Line], *, leads: bool) -> Part:
    """Show a cause. The leading one has given its heading to the verdict, or follows it, and keeps its repair."""
    unquoted = [line for line in lines if line.tone != "dim"]
    if leads:
        return part(Weight.VITAL, _quoting(lines, 2), _quoting(lines, 1), unquoted)
    return part(Weight.NEWS, _quoting(lines, 1), [clipped(line, 2) for line in unquoted], [clipped(lines[0])])


def explanation_summary(explanation: Explanation) -> Summary:
    opening = list(full.opening_lines(explanation))
    causes = list(full.cause_paragraphs(explanation))
    if not opening and not causes:
        opening = [Line(_("No known cause matches."), "strong")]
    verdict = (opening or causes[0]).pop(0)
    harmless, kernel = _quoting(full.harmless_lines(explanation), 1), list(full.kernel_lines(explanation))
    step = NextStep(explanation.next_command) if explanation.next_command else None
    experiment = explanation.experiment or ""
    hint = [prose(_("Hint: {text}").format(text=experiment))] if experiment and step else []
    parts = [
        part(Weight.VITAL, _quoting(opening, 2), _quoting(opening, 1)),
        *(_cause_part(lines, leads=not place) for place, lines in enumerate(causes)),
        part(Weight.DETAIL, full.less_likely_lines(explanation), ()),
        part(Weight.ASIDE, harmless, [clipped(line) for line in harmless if line.tone != "dim"], ())
        if explanation.faults
        else part(Weight.NEWS, harmless, [clipped(line) for line in harmless if line.tone != "dim"]),
        part(Weight.NEWS, _quoting(kernel, 1), _quoting([*kernel[:1], *kernel[1:][-1:]], 1)),
        part(Weight.NEWS, hint, (clipped(line, 2) for line in hint)),
        part(Weight.DETAIL, (line._replace(wraps=True) for line in full.examined_lines(explanation)), ()),
    ]
    instead = _("Try next: {text}").format(text=experiment) if experiment else ""
    return Summary(verdict, parts, step, full.help_advice(explanation) if step else instead)


def brief_explanation_lines(explanation: Explanation, rows: int = ROWS) -> list[Line]:
    """Lay an explanation out, and say where the rest is if it had to be shortened."""
    summary = explanation_summary(explanation)
    if height(summary_lines(summary, sys.maxsize)) > rows + 1:
        more = always([Line(_("`rocm-doctor explain -v` prints more."), "dim")])
        summary = summary._replace(parts=[*summary.parts, more])
    return summary_lines(summary, rows)
