"""Suggested commands, spelt so that they can be pasted into a notebook's cell."""

import os
import re
import shlex

MAGIC_LOADED = "ROCM_DOCTOR_MAGIC"  # The extension sets it, for the commands that its kernel starts.


def in_a_cell() -> bool:
    return "JPY_PARENT_PID" in os.environ or MAGIC_LOADED in os.environ


def for_a_cell(line: str) -> str:
    """`line` is a command by itself, indented, or a few words and then a command of ours."""
    command = line.lstrip()
    indent = line[: len(line) - len(command)]
    if setting := re.fullmatch(r"export (\w+)=([^$]+)", command):  # `!export` would end with its shell.
        return f"{indent}%env {setting[1]}={''.join(shlex.split(setting[2]))}"
    if unsetting := re.fullmatch(r"unset (\w+)", command):
        return f"{indent}import os; os.environ.pop({unsetting[1]!r}, None)"
    if command.startswith("rocm-doctor ") or not indent:
        return re.sub(
            r"\brocm-doctor ", "%rocm_doctor " if MAGIC_LOADED in os.environ else "!rocm-doctor ", line, count=1
        )
    is_python = re.match(r"import |[a-z_]+=", command)
    return line if is_python else f"{indent}!{command}"
