"""The user's job as the Job tab needs it: the files that may be one, the command for each, and their text."""

import os
from pathlib import Path

from rocm_doctor.attempts.job import words_of
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB
from rocm_doctor.files.ipynb import read_cells
from rocm_doctor.tui.paths import names_after

SUFFIXES = (".py", ".ipynb", ".sh")
MOST_READ_BYTES = 20 * MIB


def jobs_here() -> list[str]:
    """List the scripts and notebooks of the working folder, first those whose names speak of training."""
    names = [name for name in names_after("") if name.endswith(SUFFIXES) and not name.startswith("_")]
    return sorted(names, key=lambda name: not any(word in name.lower() for word in ("train", "tun", "sft", "lora")))


def job_words(job: str) -> list[str]:
    """Give the command for a file's name, which may hold anything, or for a line as it is typed in a shell."""
    if os.path.isdir(path := os.path.expanduser(job)):
        raise InputError(_("{path} is a folder. Name the script in it.").format(path=job))
    if not os.path.isfile(path):
        return words_of(job)
    path = f"./{path}" if path.startswith("-") else path
    if path.endswith(".sh") and not os.access(path, os.X_OK):
        return ["bash", path]
    return [path if path.endswith((".py", ".ipynb")) else os.path.join(".", path)]


def source_lines(file: str, cell: int | None = None) -> list[str]:
    """Read a file, one cell of a notebook, or all of its code. What cannot be read has no lines."""
    path = Path(file)
    try:
        data = path.read_bytes() if path.is_file() and path.stat().st_size <= MOST_READ_BYTES else b""
        if path.suffix.lower() == ".ipynb":
            cells = read_cells(data, file)
            shown = cells[cell - 1 : cell] if cell else [each for each in cells if each.cell_type == "code"]
            data = "\n\n".join(each.text for each in shown).encode(errors="replace")
    except (OSError, ValueError, InputError):
        return []
    return [line.decode("utf-8-sig", "replace").expandtabs(4) for line in data.splitlines()]
