"""A summary is made of parts that have shorter forms, and is shortened until it fits a screen."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from typing import NamedTuple

from rocm_doctor.core.redaction import redact
from rocm_doctor.machine.outputs.next_steps import NextStep
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, Tone, cells, next_line, paragraph, unset_secret_lines, wrapped

COLUMNS = 80
ROWS = 23  # A screen of 24 also holds the next prompt.


class Weight(IntEnum):
    """How much a part matters. The lightest is shortened first."""

    ASIDE = 0
    DETAIL = 1
    NEWS = 2
    VITAL = 3


class Part(NamedTuple):
    """One topic, in forms from the fullest to the least that must be shown."""

    weight: Weight
    forms: Sequence[Sequence[Line]]


class Summary(NamedTuple):
    """What a reader needs of a result."""

    verdict: Line
    parts: Sequence[Part]
    step: NextStep | None  # None: there is no command to run.
    advice: str = ""  # A sentence that leads to the step, or stands for it.


def part(weight: Weight, *forms: Iterable[Line]) -> Part:
    return Part(weight, [list(form) for form in forms])


def always(lines: Iterable[Line]) -> Part:
    return part(Weight.VITAL, lines)


def prose(text: str, indent: str = "", tone: Tone | None = None) -> Line:
    return next(paragraph(text, indent, tone))


def clipped(line: Line, rows: int = 1) -> Line:
    """Cut a line to so many rows. A command stays whole."""
    if line.tone == "command" or height([line]) <= rows:
        return line
    line = line._replace(text=redact(line.text)[: rows * COLUMNS])  # Before the cut, which could halve a secret.
    while height([cut := line._replace(text=line.text.rstrip() + "…")]) > rows:
        start, _space, word = line.text.rpartition(" ")
        line = line._replace(text=start if word.isascii() and len(word) < COLUMNS // 4 else line.text[:-1])
    return cut


def quoted(line: Line, rows: int) -> list[Line]:
    """Break a quotation into at most so many rows. Unlike prose, its words are never spelt for the reader."""
    if height([line]) == 1:
        return [line]
    cut = clipped(line._replace(text=redact(line.text), wraps=True), rows)
    return [line._replace(text=row.rstrip()) for row in wrapped(cut.text, COLUMNS - 1)]


def height(lines: Iterable[Line]) -> int:
    """Count the rows that lines take on the screen, which itself folds what is too long."""
    texts = (row for line in lines for row in (wrapped(spelt(line), COLUMNS - 1) if line.wraps else [spelt(line)]))
    return sum(max(1, -(-cells(row) // COLUMNS)) for text in texts for row in text.split("\n"))


def summary_lines(summary: Summary, rows: int = ROWS) -> list[Line]:
    """Lay a summary out in at most `rows`, unless what must be shown needs more."""
    ending = [prose(summary.advice)] if summary.advice else []
    ending += [*unset_secret_lines(summary.step.command), next_line(summary.step.command)] if summary.step else []
    heights = [[height(form) for form in each.forms] for each in summary.parts]
    chosen = [0] * len(heights)
    spare = rows - height([summary.verdict, *ending]) - sum(each[0] for each in heights)
    while spare < 0 and (open_ := [at for at, form in enumerate(chosen) if form + 1 < len(heights[at])]):
        at = min(open_, key=lambda at: (summary.parts[at].weight, -heights[at][chosen[at]]))
        spare += heights[at][chosen[at]] - heights[at][chosen[at] + 1]
        chosen[at] += 1
    for at in sorted(range(len(chosen)), key=lambda at: -summary.parts[at].weight):  # The last cut may have made room.
        now = heights[at][chosen[at]]
        chosen[at] = next((form for form in range(chosen[at]) if heights[at][form] - now <= spare), chosen[at])
        spare -= heights[at][chosen[at]] - now
    body = [line for each, form in zip(summary.parts, chosen, strict=True) for line in each.forms[form]]
    body = [line for line in body if not (summary.step and line.text.strip() == summary.step.command)]
    body = [line for line in body if line not in ending]
    return [summary.verdict, *body, *[Line()] * bool(spare > 0 and ending), *ending]
