"""Read a script, a notebook, a shell script or a requirements file into a UserFile. Nothing in it is run."""

import ast
import os
import re
import warnings
from collections.abc import Callable
from pathlib import Path

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.facts.user_file import PipCommand, Place, Requested, UserFile
from rocm_doctor.core.findings import Location
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB, size
from rocm_doctor.diagnosis.files.ipynb import MOST_NOTEBOOK_BYTES, read_cells
from rocm_doctor.diagnosis.files.python_source import PythonReader
from rocm_doctor.diagnosis.files.shell_source import joined_lines, pip_commands, split_words
from rocm_doctor.environment.requirements_files import parse_requirements

MOST_CODE_BYTES = 2 * MIB
_MAGIC = re.compile(r"(\s*)(?:[\w, ]+=\s*)?(?:!(?!=)|%(?=[a-z%])|(?=(?:pip3?|uv|cd|ls) +[-\w]))(.*)")
_CELL_MAGICS = {"bash": ".sh", "sh": ".sh", **dict.fromkeys(("time", "timeit", "capture", "prun", "python"), ".py")}


def read_file(path: Path) -> UserFile:
    reader = _Reader(path)
    suffix = path.suffix.lower()
    if suffix == ".ipynb":
        cells = read_cells(_read(path, MOST_NOTEBOOK_BYTES), str(path))
        code = {number: cell.text for number, cell in enumerate(cells, 1) if cell.cell_type == "code"}
        _refuse_past(MOST_CODE_BYTES, sum(map(len, code.values())), path)
        for number, text in code.items():
            reader.cell(_lines(text), number)
    elif read := reader.for_suffix(suffix):
        read(_lines(_read_text(path)), None)
    else:
        raise InputError(_("{path} is not a .py, .ipynb, .sh or requirements .txt file.").format(path=path))
    return reader.file


def _refuse_past(limit: int, count: int, path: Path) -> None:
    if count > limit:
        raise InputError(_("{path} is larger than {limit}.").format(path=path, limit=size(limit)))


def _read(path: Path, limit: int) -> bytes:
    try:
        _refuse_past(limit, path.stat().st_size, path)
        with path.open("rb") as file:
            return file.read(limit + 1)
    except OSError as error:
        raise InputError(_("Cannot read {path}: {error}").format(path=path, error=error.strerror)) from error


def _read_text(path: Path) -> str:
    text = _read(path, MOST_CODE_BYTES).decode("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(_("{path} is not UTF-8 text. Save it as UTF-8.").format(path=path))
    return text


def _lines(text: str) -> list[str]:
    return re.split(r"\r\n?|\n", text)


class _Reader:
    def __init__(self, path: Path) -> None:
        self.file = UserFile()
        self._path = path
        self._python = PythonReader(self.file, self._command)

    def for_suffix(self, suffix: str) -> Callable[[list[str], int | None], None] | None:
        return {".py": self.python, ".sh": self.shell, ".txt": self.requirements, ".in": self.requirements}.get(suffix)

    def cell(self, lines: list[str], cell: int) -> None:
        first = next((index for index, line in enumerate(lines) if line.strip()), 0)
        if not lines[first].startswith("%%"):
            return self.python(lines, cell)
        magic, *arguments = lines[first][2:].split() or [""]
        writes = magic in ("writefile", "file") and arguments
        read = self.for_suffix(Path(arguments[-1]).suffix if writes else _CELL_MAGICS.get(magic, ""))
        return read([""] * (first + 1) + lines[first + 1 :], cell) if read else None

    def python(self, lines: list[str], cell: int | None) -> None:
        def place(number: int) -> Place:
            return Place(Location(str(self._path), number, cell), lines[min(number, len(lines)) - 1])

        tree = _parse(lines)
        if isinstance(tree, SyntaxError):
            code = list(lines)
            for index, line in joined_lines(lines):
                if magic := _MAGIC.match(line):
                    self._command(split_words(magic[2]), Place(place(index + 1).location, line))
                    while lines[index].rstrip().endswith("\\") and index + 1 < len(lines):
                        code[index], index = "", index + 1
                    code[index] = f"{magic[1]}pass"
            tree = _parse(code)
        if isinstance(tree, SyntaxError):
            self.file.unread.append((tree.msg, place(tree.lineno or 1)))
        else:
            self._python.read(tree, place)

    def shell(self, lines: list[str], cell: int | None) -> None:
        for index, line in joined_lines(lines):
            self._command(split_words(line), Place(Location(str(self._path), index + 1, cell), line))

    def requirements(self, lines: list[str], cell: int | None) -> None:
        command = PipCommand(Place(Location(str(self._path), 1, cell), lines[0]))
        _add_requirements(command, lines, self._path, cell, {self._path.resolve()})
        self.file.commands.append(command)

    def _command(self, words: list[str], place: Place) -> None:
        self.file.strings += [(word.rpartition("=")[2], place) for word in words]
        for command in pip_commands(words, place):
            _include(command, command.values("--requirement"), self._path, set())
            self.file.commands.append(command)


def _parse(lines: list[str]) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of escapes such as "\.", which are the tutorial's business.
            return ast.parse("\n".join(lines))
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def _add_requirements(command: PipCommand, lines: list[str], path: Path, cell: int | None, seen: set[Path]) -> None:
    known = len(command.values("--requirement"))
    requirements, options = parse_requirements("\n".join(lines))
    for number, wanted in requirements:
        command.wanted.append(
            Requested(wanted, Place(Location(str(path), number, cell), lines[min(number, len(lines)) - 1]))
        )
    command.options += options
    _include(command, command.values("--requirement")[known:], path, seen)


def _include(command: PipCommand, names: list[str], beside: Path, seen: set[Path]) -> None:
    """A file that is not there is no fault: tutorials clone the repository that has it."""
    for path in (beside.parent / name for name in names):
        if os.path.isfile(path) and path.resolve() not in seen:
            seen.add(path.resolve())
            _add_requirements(command, _lines(_read_text(path)), path, None, seen)
