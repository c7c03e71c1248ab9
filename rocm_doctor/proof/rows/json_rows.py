"""Stream the rows of a JSON array or of JSON lines. Numbers keep the digits that they were written with."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB
from rocm_doctor.proof.rows.text_files import LONGEST_ROW, check_decoded, too_long, unreadable

CHUNK = MIB
# pandas writes a missing value as NaN, and people type tabs into strings.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _name: None, strict=False)
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # Files that were joined have a BOM in the middle.


class _TextAhead:
    """The part of the file that is being read."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.text, self.at, self.line = stream, "", 0, 1

    def widen(self) -> bool:
        if len(self.text) - self.at > LONGEST_ROW:
            raise too_long(self.stream.name, self.line)
        more = self.stream.read(CHUNK)
        self.text, self.at = check_decoded(self.text[self.at :] + more, self.stream, self.line), 0
        return bool(more)

    def move_to(self, at: int) -> None:
        self.line += self.text.count("\n", self.at, at)
        self.at = at

    def next_character(self) -> str:
        while True:
            self.move_to(_BETWEEN_ROWS.match(self.text, self.at).end())  # type: ignore[union-attr]
            if self.at < len(self.text) or not self.widen():
                return self.text[self.at : self.at + 1]

    def value(self) -> Any:
        while True:
            try:
                found, end = DECODER.raw_decode(self.text, self.at)
            except RecursionError as error:
                raise unreadable(self.stream.name, self.line, _("it is nested too deeply.")) from error
            except json.JSONDecodeError as error:
                cut_by_window = error.msg.startswith("Unterminated") or error.pos > len(self.text) - len("-Infinity")
                ends_at = self.line + self.text.count("\n", self.at, error.pos)
                if cut_by_window and self.widen():
                    continue
                reason = _("the JSON of this row breaks off in line {line}: {error}.")
                reason = reason.format(line=ends_at, error=error.msg.removesuffix(" at").removesuffix(" starting"))
                raise unreadable(self.stream.name, self.line, reason) from error
            self.move_to(end)
            return found


def json_rows(stream: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    window, in_array = _TextAhead(stream), False
    while character := window.next_character():
        line = window.line
        if character == "[]"[in_array]:
            in_array = not in_array
            window.move_to(window.at + 1)
        elif character in '{"':
            row = window.value()
            yield line, row if isinstance(row, dict) else {"text": row}
        else:
            raise unreadable(stream.name, line, _("a row must be a JSON object or string."))
    if in_array:
        raise unreadable(stream.name, window.line, _("the file ends before its array does."))
