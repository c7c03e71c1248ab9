"""The cells of a Jupyter notebook: their source, and their output as text."""

import codecs
import json
import re
from collections.abc import Mapping

import msgspec

from rocm_doctor.core.errors import InputError, refuse_past
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB

MOST_NOTEBOOK_BYTES = 200 * MIB
Text = str | list[str]


def _joined(text: Text) -> str:
    return text if isinstance(text, str) else "".join(text)


class _Data(msgspec.Struct):
    plain: Text = msgspec.field(default="", name="text/plain")


class _Output(msgspec.Struct):
    text: Text = ""
    data: _Data | None = None
    ename: str = ""
    evalue: str = ""
    traceback: list[str] = []

    def as_text(self) -> str:
        if self.traceback:
            return "\n".join(self.traceback)
        return f"{self.ename}: {self.evalue}" if self.ename else _joined(self.data.plain if self.data else self.text)


class Cell(msgspec.Struct):
    cell_type: str
    source: Text = ""
    outputs: list[_Output] = []

    @property
    def text(self) -> str:
        return _joined(self.source)

    @property
    def output(self) -> str:
        return "".join(output.as_text().removesuffix("\n") + "\n" for output in self.outputs)


class _Notebook(msgspec.Struct):
    cells: list[Cell]


def read_cells(data: bytes, name: str) -> list[Cell]:
    """Every cell, of any type. Reports count them from 1."""
    refuse_past(MOST_NOTEBOOK_BYTES, len(data), name)
    return cells_of(codecs.decode(data, "utf-8-sig", "replace"), name)


def cells_of(text: str, name: str) -> list[Cell]:
    try:
        return msgspec.convert(json.loads(text), _Notebook).cells  # Outputs hold NaN, which only json takes.
    except (ValueError, msgspec.MsgspecError, RecursionError) as error:
        raise InputError(_("{path} is not a Jupyter notebook: {error}").format(path=name, error=error)) from error


def with_sources(text: str, name: str, sources: Mapping[int, str]) -> str:
    """The notebook with new sources for these cells, and every other character as it was."""
    parts, copied = [], 0
    keys = re.finditer(r'(?<!\\)"source"\s*:\s*', text)
    found = ((key.end(), *json.JSONDecoder().raw_decode(text, key.end())) for key in keys)
    for number, cell in enumerate(cells_of(text, name), 1):
        if not cell.source:
            continue
        start, end = next((start, end) for start, value, end in found if value == cell.source)
        if number in sources:
            parts += [text[copied:start], _spelt_like(text[start:end], sources[number])]
            copied = end
    return "".join([*parts, text[copied:]])


def _spelt_like(old: str, source: str) -> str:
    if not (ends := re.fullmatch(r"\[(\s*).*\S(\s*)\]", old, re.DOTALL)):
        return json.dumps(source, ensure_ascii=old.isascii())
    lines = (json.dumps(line, ensure_ascii=old.isascii()) for line in re.findall(r".*\n|.+", source))
    return f"[{ends[1]}{f',{ends[1]}'.join(lines)}{ends[2]}]"
