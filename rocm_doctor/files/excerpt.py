"""Text in one language that knows where it stands in its file, however deep in other languages it lies."""

import re
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.places import Context, Place, Spot, Syntax
from rocm_doctor.core.findings import Location
from rocm_doctor.core.i18n import _

_LINE_END = re.compile(r"\r\n?|\n")
_ODD_SPACE = re.compile("[\xa0\u2002-\u200b\u202f\u3000]")  # Pasted from a web page.


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip())


class Malformed(InputError):
    def __init__(self, place: Place, reason: object) -> None:
        self.place, self.reason = place, str(reason)
        words = {"line": place.location.line, "file": place.location.file, "reason": reason}
        super().__init__(_("Cannot read line {line} of {file}: {reason}").format(**words))


@dataclass(frozen=True)
class Unit:
    """A file's text as it was saved, or a cell's."""

    file: str
    cell: int | None
    text: str

    @cached_property
    def starts(self) -> list[int]:
        return [0, *(found.end() for found in _LINE_END.finditer(self.text))]

    @cached_property
    def words(self) -> Counter[str]:
        """Count how often each name occurs outside lines of comment, other than as an option."""
        return Counter(re.findall(r"(?<!\w)(?<!--)\w+", re.sub(r"(?m)^[ \t]*#.*", "", self.text)))

    @cached_property
    def passes_variables_on(self) -> bool:
        """Whether, as shell, it exports every variable, or runs another script among its own."""
        return bool(
            re.search(r"(?m)^[ \t]*(set (-\w*a|-o allexport)|(source|\.) (?!.*(activate|conda|rc\b)))", self.text)
        )

    def line_start(self, index: int) -> int:
        return self.starts[index] if index < len(self.starts) else len(self.text)

    def excerpt(self) -> "Excerpt":
        clean = re.sub("[\ud800-\udfff]", "\ufffd", _ODD_SPACE.sub(" ", self.text))
        return Excerpt(self, _LINE_END.split(clean), self.starts)


@dataclass(frozen=True)
class Excerpt:
    """A piece of a file in one language. Its methods take offsets in `text`."""

    unit: Unit
    lines: list[str]
    starts: list[int]  # Of each line, in the unit.
    context: Context = "sure"
    quote: str = '"'
    spelt_out: bool = True  # False: it was put together from the text at `starts`, and cannot be edited.

    @cached_property
    def text(self) -> str:
        return "\n".join(self.lines)

    @cached_property
    def ascii(self) -> str:
        """Return the text with one byte for each character, for parsers that count bytes."""
        return re.sub("[^\x01-\x7f]", "_", self.text)

    @cached_property
    def _offsets(self) -> list[int]:
        return [0, *accumulate(len(line) + 1 for line in self.lines)]

    def offset(self, row: int, column: int = 0) -> int:
        return min(self._offsets[min(max(row, 0), len(self.lines) - 1)] + column, len(self.text))

    def _row(self, offset: int) -> int:
        return min(bisect_right(self._offsets, offset), len(self.lines)) - 1

    def _in_unit(self, offset: int) -> int:
        row = self._row(offset)
        return self.starts[row] + (offset - self._offsets[row]) * self.spelt_out

    def _unit_row(self, offset: int) -> int:
        return bisect_right(self.unit.starts, self._in_unit(offset)) - 1

    def part(self, start: int, end: int) -> "Excerpt":
        lines, row = self.text[start:end].split("\n"), self._row(start)
        return replace(self, lines=lines, starts=[self._in_unit(start), *self.starts[row + 1 : row + len(lines)]])

    def rows(self, start: int, end: int | None = None) -> "Excerpt":
        if not self.lines[start:end]:
            return self.part(len(self.text), len(self.text))
        return replace(self, lines=self.lines[start:end], starts=self.starts[start:end])

    def trimmed(self, margin: Callable[[str], int | None]) -> "Excerpt":
        """Drop so many characters at the start of each line, or with None the whole line."""
        kept = [
            (line[cut:].rstrip(), start + min(cut, len(line)) * self.spelt_out)
            for line, start in zip(self.lines, self.starts, strict=True)
            if (cut := margin(line)) is not None
        ] or [("", self.starts[0])]
        return replace(self, lines=[line for line, _start in kept], starts=[start for _line, start in kept])

    def dedented(self) -> "Excerpt":
        margin = min((indent_of(line) for line in self.lines if line.strip()), default=0)
        return self.trimmed(lambda _line: margin)

    def string(self, value: str, start: int, end: int) -> "Excerpt":
        """The value of the string that is written here."""
        written = self.text[start:end]
        if (at := written.find(value)) < 0:
            lines = value.split("\n")
            return replace(self, lines=lines, starts=[self._in_unit(start)] * len(lines), spelt_out=False)
        inner = self.part(start + at, start + at + len(value))
        return replace(inner, quote={'"': "'", "'": '"'}.get(written[-1:], self.quote))

    def within(self, context: Context) -> "Excerpt":
        return self if context == "sure" or self.context == "branch" else replace(self, context=context)

    def spot(self, start: int, end: int, syntax: Syntax = "plain") -> Spot | None:
        return self._spot(self._in_unit(start), self._in_unit(end), syntax)

    def _spot(self, start: int, end: int, syntax: Syntax = "plain") -> Spot | None:
        unit = self.unit
        return (
            Spot(unit.file, unit.cell, start, end, unit.text[start:end], syntax, self.quote) if self.spelt_out else None
        )

    def place(self, start: int, end: int | None = None, syntax: Syntax = "plain") -> Place:
        """Return the place at `start`. With `end`, it has a value."""
        unit, row = self.unit, self._unit_row(start)
        line = unit.text[unit.starts[row] : min(unit.line_start(row + 1), unit.starts[row] + 400)].rstrip()
        value = None if end is None else self.spot(start, end, syntax)
        return Place(Location(unit.file, row + 1, unit.cell), line, self.context, value)

    def removal(self, start: int, end: int) -> Spot | None:
        """An item with its comma. Alone on its lines it takes them along; a comment beside it stays."""
        end += len(re.compile(r" *,? *").match(self.text, end)[0])  # type: ignore[index]
        if self.text[end : end + 1].strip() or self.text[self._offsets[self._row(start)] : start].strip():
            return self.spot(start, end)
        return self._spot(self.unit.starts[self._unit_row(start)], self.unit.line_start(self._unit_row(end) + 1))

    def line_end(self, offset: int) -> int:
        return self._offsets[self._row(offset) + 1] - 1

    def new_line(self, offset: int) -> str:
        """A line break, and the margin that leads to the same column."""
        end = self._in_unit(offset)
        start = self.unit.starts[self._unit_row(offset)]
        return "\n" + re.sub(r"[^\s>]", " ", self.unit.text[start : min(end, start + 200)])
