"""Stream the rows of a JSON array, bare or under one key, or of JSON lines. Numbers keep their digits as written."""

import json
import re
from collections.abc import Callable, Iterator
from typing import Any, TextIO

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.text import MIB
from rocm_doctor.rows.text_files import LONGEST_ROW, Table, check_decoded, too_long, unreadable

CHUNK = MIB
LONGEST_NUMBER = 64
TURN_KEYS = ({"role", "content"}, {"from", "value"})  # A list of turns is one row.
# pandas writes a missing value as NaN, and people type tabs into strings.
DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=lambda _name: None, strict=False)
_BETWEEN_ROWS = re.compile(r"[\s,\ufeff]*")  # Files that were joined have a BOM in the middle.


class _TextAhead:
    """The part of the file that is being read."""

    def __init__(self, stream: TextIO) -> None:
        stream.seek(0)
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

    def skip(self, character: str) -> bool:
        """Move past this character if it comes next."""
        if found := self.next_character() == character:
            self.move_to(self.at + 1)
        return found

    def value(self) -> Any:
        if len(self.text) - self.at < LONGEST_NUMBER:  # The start of a number would pass for all of it.
            self.widen()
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


def _items(window: _TextAhead, read: Callable[[_TextAhead], Any]) -> Iterator[tuple[int, Any]]:
    """Yield the line and the value of each item of an array that has been opened."""
    while not window.skip("]"):
        if not window.next_character():
            raise unreadable(window.stream.name, window.line, _("the file ends before its array does."))
        yield window.line, read(window)


def _row(window: _TextAhead) -> dict[str, Any]:
    if window.next_character() not in '{"':
        raise unreadable(window.stream.name, window.line, _("a row must be a JSON object or string."))
    row = window.value()
    return row if isinstance(row, dict) else {"text": row}


def _kind(window: _TextAhead) -> str:
    """Read a value, and say whether it could be a row."""
    first, value = window.next_character(), window.value()
    return "object" if first == "{" and value.keys() not in TURN_KEYS else "text" if first == '"' else "other"


def _arrays(window: _TextAhead) -> Iterator[str]:
    """Open each array of the object that comes next, and yield its key. The caller reads it to its end."""
    window.skip("{")
    while not window.skip("}"):
        key = window.value()
        if not window.skip(":"):
            raise unreadable(window.stream.name, window.line, _("a colon must follow a JSON key."))
        if window.skip("["):
            yield str(key)
        else:
            window.value()


def _wrapping_key(stream: TextIO) -> str | None:
    """Find the key that holds the rows, if the whole file is one object."""
    window = _TextAhead(stream)
    if window.next_character() != "{":
        return None
    kinds = {key: {kind for _line, kind in _items(window, _kind)} for key in _arrays(window)}
    if window.next_character() or not any(found & {"object", "text"} for found in kinds.values()):
        return None
    if len(keys := [key for key in kinds if "object" in kinds[key]] or list(kinds)) > 1:
        message = _("{file} has several lists: {keys}. Save the rows as one list of objects.")
        raise InputError(message.format(file=stream.name, keys=hide_secrets(", ".join(keys))[:300]))
    return keys[0]


def _wrapped_rows(stream: TextIO, wrapping: str) -> Iterator[tuple[int, dict[str, Any]]]:
    window = _TextAhead(stream)
    for key in _arrays(window):
        yield from (item for item in _items(window, _row if key == wrapping else _kind) if key == wrapping)


def json_rows(stream: TextIO) -> Iterator[tuple[int, dict[str, Any]]]:
    window = _TextAhead(stream)
    while window.next_character():
        yield from _items(window, _row) if window.skip("[") else [(window.line, _row(window))]


def json_table(stream: TextIO) -> Table:
    if (key := _wrapping_key(stream)) is None:
        return Table(json_rows(stream))
    return Table(_wrapped_rows(stream, key), [_("The rows were read from the key “{key}”.").format(key=key)])
