"""A notebook: its code cells as one script, and its text cells as a guide."""

from dataclasses import replace
from pathlib import Path

from rocm_doctor.core.errors import refuse_past
from rocm_doctor.core.machine.torch_family import ROCM_SOURCE
from rocm_doctor.files.excerpt import Excerpt, Unit
from rocm_doctor.files.formats.guides import read_markdown
from rocm_doctor.files.formats.python_source import read_scripts
from rocm_doctor.files.ipynb import cells_of
from rocm_doctor.files.saved_files import MOST_CODE_BYTES
from rocm_doctor.files.scope import Scope

_SHELLS = ("bash", "sh", "shell", "zsh", "sx", "system", "!")
_STILL_PYTHON = ("time", "timeit", "capture", "prun", "python", "python3")


def read_notebook(scope: Scope, excerpt: Excerpt) -> None:
    name = excerpt.unit.file
    cells = list(enumerate(cells_of(excerpt.unit.text, name), 1))
    code = [Unit(name, number, cell.text) for number, cell in cells if cell.cell_type == "code"]
    refuse_past(MOST_CODE_BYTES, sum(len(unit.text) for unit in code), name)
    texts = [Unit(name, number, cell.text) for number, cell in cells if cell.cell_type == "markdown"]
    guide = replace(scope.apart(), named=scope.named)
    guide.enter(scope.setup.base, described=True)
    has_amd = any(ROCM_SOURCE.search(unit.text) for unit in texts)
    for unit in texts:
        if len(unit.text) <= MOST_CODE_BYTES:  # A longer one is a pasted picture.
            read_markdown(guide, unit.excerpt(), has_amd)
    read_scripts(scope, [_language(scope, unit.excerpt()) for unit in code])


def _language(scope: Scope, cell: Excerpt) -> tuple[str, Excerpt]:
    first = next((index for index, line in enumerate(cell.lines) if line.strip()), 0)
    if not cell.lines[first].startswith("%%"):
        return "python", cell
    magic, *arguments = cell.lines[first][2:].split() or [""]
    body = cell.rows(first + 1)
    if magic in ("writefile", "file") and arguments:
        scope.named[Path(arguments[-1]).name] = body
    magic = Path(arguments[0]).name if magic == "script" and arguments else magic
    return "shell" if magic in _SHELLS else "python" if magic in _STILL_PYTHON else "", body
