"""All that commands print goes through here, so that it is redacted and holds no foreign escapes."""

import os
import shutil
import sys
from collections.abc import Iterable
from typing import Any

import click

from rocm_doctor.core.documents import to_json
from rocm_doctor.core.lines import Line, Tone, wrapped
from rocm_doctor.core.redaction import command_without_secrets, redact, redact_command
from rocm_doctor.core.text import printable

STYLES: dict[Tone, dict[str, Any]] = {
    "error": {"fg": "red", "bold": True},
    "warning": {"fg": "yellow", "bold": True},
    "info": {"fg": "blue", "bold": True},
    "ok": {"fg": "green"},
    "command": {"fg": "cyan"},
    "strong": {"bold": True},
    "dim": {"dim": True},
}

_json_owed = False
_json_mode = False


def reserve_stdout_for_json(reserved: bool) -> None:
    global _json_mode, _json_owed
    _json_mode = _json_owed = reserved


def say(text: str = "", tone: Tone | None = None, *, err: bool = False) -> None:
    """Under --json this goes to standard error."""
    clean = printable(redact_command(text) if tone == "command" else redact(text))
    if tone and not os.environ.get("NO_COLOR"):
        clean = click.style(clean, **STYLES[tone])
    click.echo(clean, err=err or _json_mode)


def show(lines: Iterable[Line], *, err: bool = False) -> None:
    width = min(shutil.get_terminal_size((100, 24)).columns, 110) - 1
    for line in lines:
        say("\n".join(wrapped(redact(line.text), width)) if line.wraps else line.text, line.tone, err=err)


def emit_json(document: Any) -> None:
    global _json_owed
    _json_owed = False
    click.echo(to_json(document))


def error(message: str) -> None:
    for line in f"rocm-doctor: {message}".split("\n"):
        say(line, "command" if line.startswith("    rocm-doctor ") else None, err=True)
    if _json_owed:
        emit_json({"schema": 1, "error": message})


def interactive() -> bool:
    """A Jupyter cell gives `!command` a terminal that nobody can type into."""
    return sys.stdin.isatty() and sys.stderr.isatty() and "JPY_PARENT_PID" not in os.environ


def confirm(question: str) -> bool:
    """False, without asking, where nobody can answer."""
    return interactive() and click.confirm(printable(redact(question)), err=True)


def this_command_with(*words: str) -> str:
    """The command that was typed, plus what it lacks to go ahead."""
    return command_without_secrets(["rocm-doctor", *sys.argv[1:], *words])[0]
