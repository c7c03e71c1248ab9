"""The command to run for what the user gave: a command, a script or a notebook."""

import json
import os
import re
import shlex
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from rocm_doctor.core.errors import InputError, cannot_read
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.target import find_target
from rocm_doctor.environment.tasks import COPY
from rocm_doctor.files.ipynb import MOST_NOTEBOOK_BYTES, read_cells


def words_of(line: str) -> list[str]:
    """Split a line into words, or hand it to a shell if it has variables, pipes or the like."""
    try:
        words = shlex.split(line)
    except ValueError as error:
        raise InputError(_("A quote is not closed, or a backslash ends the line: {line}").format(line=line)) from error
    return ["bash", "-o", "pipefail", "-c", line] if re.search(r"[|&;<>$`*~]|^\s*\w+=", line) else words


def _is_script(program: str) -> bool:
    return program.endswith(".py") and os.path.isfile(program) and not shutil.which(program)


def _with_python(python: str, script: str, *arguments: str) -> list[str]:
    return [python, f"./{script}" if script.startswith("-") else script, *arguments]


def check_startable(words: Sequence[str], python: str | None) -> None:
    """Raise InputError for a command that is missing or cannot be observed."""
    if not words:
        raise InputError(_("Give the command that starts your job, such as: python train.py"))
    program, *rest = words
    if program.lower().endswith(".ipynb") or _is_script(program):
        return
    if not shutil.which(program, path=search_path(python)):
        if os.path.isdir(program):
            raise InputError(_("{path} is a folder. Name the script in it.").format(path=program))
        if program.endswith((".py", ".sh")) and not os.path.exists(program):
            raise InputError(_("There is no file called {path}.").format(path=program))
        raise InputError(_("There is no program called {program}.").format(program=program))
    if os.path.basename(program).startswith("python") and rest and re.fullmatch("-[a-zA-Z]*[IES][a-zA-Z]*", rest[0]):
        raise InputError(_("Python cannot be observed under {flag}. Leave that out.").format(flag=rest[0]))


def job_command(words: Sequence[str], python: str | None, scratch: Path, edits: Mapping[str, bytes] = {}) -> list[str]:
    if words[0].lower().endswith(".ipynb"):
        edited = {os.path.realpath(path): content for path, content in edits.items()}.get(os.path.realpath(words[0]))
        return _notebook_command(words[0], edited, _interpreter(python), scratch)
    return _with_python(_interpreter(python), *words) if _is_script(words[0]) else list(words)


def as_typed(words: Sequence[str], given: str | None, trained: str | None = None) -> tuple[str, ...]:
    """Give the command that really runs a job from a shell, with the Python that was given. A notebook has none."""
    program, *rest = words
    if program.lower().endswith(".ipynb"):
        return ()
    if program.endswith(".py") and not shutil.which(program):
        return tuple(_with_python(trained or (_interpreter(given) if given else "python"), *words))
    chosen = shutil.which(program, path=search_path(given))
    return (program if chosen in (None, shutil.which(program)) else str(chosen), *rest)


def search_path(python: str | None) -> str:
    path = os.environ.get("PATH", os.defpath)
    return os.path.dirname(_interpreter(python)) + os.pathsep + path if python else path


def _interpreter(given: str | None) -> str:
    return find_target(Host(os.environ), given)[0]


def _notebook_command(name: str, edited: bytes | None, python: str, scratch: Path) -> list[str]:
    from rocm_doctor.attempts.lent_ipython import lend_ipython

    try:
        with open(name, "rb") as file:
            cells = read_cells(edited or file.read(MOST_NOTEBOOK_BYTES + 1), name)
    except OSError as error:
        raise cannot_read(name, error) from error
    code = {number: cell.text for number, cell in enumerate(cells, 1) if cell.cell_type == "code"}
    places = {"lent": lend_ipython(python, scratch), "profiles": str(scratch / "ipython")}
    (listing := scratch / "cells.json").write_text(json.dumps({"notebook": name, "cells": code, **places}))
    return [python, "-m", f"{COPY}.in_target.observer.notebooks.notebook_cells", str(listing)]
