"""The cells of a Jupyter notebook: their source, and their output as text."""

import codecs

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB, size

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
    if len(data) > MOST_NOTEBOOK_BYTES:
        raise InputError(_("{path} is larger than {limit}.").format(path=name, limit=size(MOST_NOTEBOOK_BYTES)))
    try:
        return msgspec.json.decode(codecs.decode(data, "utf-8-sig", "replace"), type=_Notebook).cells
    except (msgspec.MsgspecError, RecursionError) as error:
        raise InputError(_("{path} is not a Jupyter notebook: {error}").format(path=name, error=error)) from error
