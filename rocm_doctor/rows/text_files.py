"""What the readers of text files share."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TextIO

from rocm_doctor.core.encodings import UNICODE, likely_encodings
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB, size

SAMPLE_BYTES = 4 * MIB
LONGEST_ROW = 16 * MIB
_UNDECODED = re.compile("[\udc80-\udcff]")


@dataclass
class Table:
    rows: Iterator[tuple[int, dict[str, Any]]]  # Each with its first line. A value is text, None, a list or a dict.
    notes: list[str] = field(default_factory=list)
    class_names: dict[str, list[str]] = field(default_factory=dict)


def _encoding_of(file: Path) -> str:
    with file.open("rb") as stream:
        sample = stream.read(SAMPLE_BYTES)
    encoding, *rivals = likely_encodings(sample)
    if encoding not in UNICODE:
        in_ascii, in_utf8 = (len(sample.decode(name, "ignore").encode()) for name in ("ascii", "utf-8"))
        if in_utf8 - in_ascii > len(sample) - in_utf8:
            return "utf-8"  # To be refused at its stray bytes: a code page would garble all the rest.
    if rivals:
        message = _("The encoding of {file} is unclear: it may be {names}. Give its --encoding, or save it as UTF-8.")
        raise InputError(message.format(file=file, names=", ".join([encoding, *rivals])))
    return encoding


def open_text(file: Path, encoding: str | None) -> TextIO:
    """Open a file of rows. Line ends stay as they are, since inside a quoted cell they are part of its text."""
    return file.open(encoding=encoding or _encoding_of(file), errors="surrogateescape", newline="")


def unreadable(file: str | Path, line: int, reason: object) -> InputError:
    return InputError(_("Cannot read line {line} of {file}: {reason}").format(line=line, file=file, reason=reason))


def too_long(file: str | Path, line: int) -> InputError:
    return unreadable(file, line, _("a row may have {limit} at most.").format(limit=size(LONGEST_ROW)))


def check_decoded(text: str, stream: TextIO, first_line: int) -> str:
    if not text.isascii() and (stray := _UNDECODED.search(text)):
        reason = _("it is not {encoding}. Save the file as UTF-8, or give its --encoding, such as utf-8 or cp1252.")
        line = first_line + text.count("\n", 0, stray.start())
        raise unreadable(stream.name, line, reason.format(encoding=stream.encoding))
    return text


def lines_of(stream: TextIO) -> Iterator[str]:
    stream.seek(0)
    for number, line in enumerate(iter(lambda: stream.readline(LONGEST_ROW), ""), 1):
        if len(line) == LONGEST_ROW:
            raise too_long(stream.name, number)
        yield check_decoded(line, stream, number)
