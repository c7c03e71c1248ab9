"""Stream the rows of a CSV, TSV or plain text file. A cell is never trimmed, and never given a type."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import Any, NamedTuple, TextIO

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.rows.layouts import Naming, column_key
from rocm_doctor.rows.text_files import LONGEST_ROW, Table, lines_of, unreadable

SEPARATORS = {".csv": ",;\t|", ".tsv": "\t,;|", ".txt": "\t"}
TITLE_LINES = 20
_QUOTED = re.compile(r'"(?:[^"]|"")*"')


class _Header(NamedTuple):
    line: int  # 0: there is none, and the columns have numbers.
    separator: str
    names: list[str]
    text: str = ""


def _header(lines: list[str], separators: str, naming: Naming) -> _Header:
    """The line that names most of what is needed, since spreadsheets put titles above it."""
    candidates = [
        _Header(number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True)), line)
        for number, line in enumerate(lines, 1)
        for separator in separators
    ]

    def filled(header: _Header) -> int:
        return sum(bool(name.strip()) for name in header.names)

    def lines_as_wide(header: _Header) -> int:
        alike = (other for other in candidates if other.separator == header.separator)
        return sum(len(other.names) == len(header.names) > 1 for other in alike)

    best = max(candidates, key=lambda header: naming.recognised(header.names))
    if naming.recognised(best.names):
        return best
    best = max(candidates, key=lambda header: (filled(header) == len(header.names), lines_as_wide(header)))
    numbers = [str(number + 1) for number in range(len(best.names))]
    return _Header(0, best.separator, numbers) if naming.recognised(numbers) else best


def _body(stream: TextIO, header: _Header) -> Iterator[str]:
    return itertools.islice(lines_of(stream), header.line, None)


def _quoted_records(stream: TextIO, header: _Header) -> Iterator[tuple[int, list[str]]]:
    spaced = f"{header.separator} " in header.text and header.separator != "\t"
    reader = csv.reader(_body(stream, header), delimiter=header.separator, skipinitialspace=spaced, strict=True)
    line = header.line + 1
    try:
        for cells in reader:
            yield line, cells
            line = header.line + reader.line_num + 1
    except csv.Error as error:
        reason = _("a quote is not closed, or text follows it. Inside quotes, a quote is written twice. ({error})")
        raise unreadable(stream.name, line, reason.format(error=error)) from error


def _plain_records(stream: TextIO, header: _Header) -> Iterator[tuple[int, list[str]]]:
    for line, text in enumerate(_body(stream, header), header.line + 1):
        yield line, text.rstrip("\r\n").split(header.separator) if header.separator else [text.rstrip("\r\n")]


def _tabs_are_quoted(stream: TextIO, header: _Header) -> bool:
    """Tell whether a TSV quotes its cells, as spreadsheets and pandas do. Otherwise a quote is part of the text."""
    ragged, stray, doubled, as_excel = False, False, '"' in header.text, True
    for _line, cells in _plain_records(stream, header):
        ragged |= cells != [""] and len(cells) != len(header.names)
        for cell in cells:
            quoted = bool(_QUOTED.fullmatch(cell))
            stray |= '"' in cell and not quoted
            doubled |= quoted and '"' in cell[1:-1]
            as_excel &= quoted == ("," in cell)
    if not (stray and ragged):
        return not stray and (doubled or as_excel)
    try:
        return all(len(cells) in (0, len(header.names)) for _line, cells in _quoted_records(stream, header))
    except InputError:
        return False


def _rows(file: str, records: Iterator[tuple[int, list[str]]], names: list[str]) -> Iterator[tuple[int, Any]]:
    for line, cells in records:
        if any(cell.strip() for cell in cells[len(names) :]):
            reason = _("it has {count} cells, and the header has {wanted}. Put a text with a separator in quotes.")
            raise unreadable(file, line, reason.format(count=len(cells), wanted=len(names)))
        if any(cell.strip() for cell in cells):
            yield line, dict(zip(names, [*cells, *[""] * (len(names) - len(cells))], strict=False))


def delimited_table(stream: TextIO, suffix: str, naming: Naming) -> Table:
    csv.field_size_limit(LONGEST_ROW)
    header = _header(list(itertools.islice(lines_of(stream), TITLE_LINES)) or [""], SEPARATORS[suffix], naming)
    if suffix == ".txt" and (len(header.names) < 2 or not naming.recognised(header.names)):
        header = _Header(0, "", ["text"])  # Otherwise it is Excel's "Unicode text".
    keys = [column_key(name) for name in header.names]
    if twice := [key for key in keys if keys.count(key) > 1 and naming.recognised([key])]:
        raise InputError(_("{file} has two columns called {name}.").format(file=stream.name, name=twice[0]))
    # The others only have to be told apart, to be named as unused.
    names = [
        name if key and keys.index(key) == at else f"({at + 1})"
        for at, (name, key) in enumerate(zip(header.names, keys, strict=True))
    ]
    quoted = _tabs_are_quoted(stream, header) if header.separator == "\t" else bool(header.separator)
    notes = [_("The header is line {line}; what stands above it was skipped.").format(line=header.line)] * (
        header.line > 1
    )
    return Table(_rows(stream.name, (_quoted_records if quoted else _plain_records)(stream, header), names), notes)
