"""Run a notebook's cells in order, in its folder, as its kernel would. It needs no Jupyter, and installs nothing."""

from __future__ import annotations

import json
import linecache
import os
import re
import subprocess
import sys
import traceback
import types
from typing import Any

from .patching import tell_once

_ESCAPE = re.compile(r"^([ \t]*)((?:\w+ *= *)?)([!%])(?!=)((?:.*\\\n)*.*)", re.MULTILINE)
_INSTALLS = re.compile(r"\b(pip3?|conda|mamba|apt|apt-get)\b.*\b(install|uninstall|remove)\b")


def _expanded(line: str, names: dict[str, Any]) -> str:
    return re.sub(r"\{(\w+)\}|\$(\w+)", lambda found: str(names.get(found[1] or found[2], found[0])), line)


def _escape(mark: str, line: str, names: dict[str, Any]) -> list[str]:
    line = _expanded(line.strip(), names)
    magic, _, rest = line.partition(" ")
    if _INSTALLS.search(line):
        tell_once("withheld", line[:100])
    elif mark == "!":
        subprocess.run(line, shell=True, executable="bash")
    elif mark == "=":
        return subprocess.getoutput(line).splitlines()
    elif magic == "cd":
        os.chdir(os.path.expanduser(rest.strip()))
    elif magic in ("env", "set_env") and (pair := re.fullmatch(r"(\w+)[= ]\s*(.*)", rest.strip())):
        os.environ[pair[1]] = pair[2]
    elif magic in ("time", "timeit"):
        exec(rest, names)
    elif magic in ("run", "ls", "mkdir", "rm", "cp", "mv"):
        return _escape("!", f"python {rest}" if magic == "run" else line, names)
    return []


def _as_python(source: str) -> str:
    """Line for line, so that a traceback's numbers hold."""
    first, _, body = source.lstrip("\n").partition("\n")
    magic, _, rest = first.partition(" ")
    if magic in ("%%bash", "%%sh"):
        kept = "\n".join(line for line in body.splitlines() if not _INSTALLS.search(line))
        return f"__import__('subprocess').run(['bash', '-c', {kept!r}], check=True)"
    if magic == "%%writefile":
        return f"print({body!r}, file=open({rest.split()[-1]!r}, {'a' if '-a' in rest.split() else 'w'!r}), flush=True)"
    if magic.startswith("%%"):
        source = source.replace(first, "", 1) if magic in ("%%time", "%%capture") else ""
    try:
        compile(source, "", "exec")
    except SyntaxError:

        def call(found: re.Match[str]) -> str:
            mark = "=" if found[2] and found[3] == "!" else found[3]
            return f"{found[1]}{found[2]}_escape({mark!r}, {found[4]!r}, globals())" + "\n" * found[4].count("\n")

        return _ESCAPE.sub(call, source)
    return source


def main() -> None:
    with open(sys.argv[1]) as file:
        listing = json.load(file)
    folder, name = os.path.split(listing["notebook"])
    os.chdir(folder or ".")
    os.environ.update(MPLBACKEND="agg", PATH=os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"])
    sys.path[0], sys.argv = os.getcwd(), [name]
    runner = sys.modules["__main__"]  # Kept, or its functions would lose their globals.
    page = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(page).update(_escape=_escape, display=print, _runner=runner)
    for number, source in listing["cells"].items():
        label = f"{name}, cell {number}"
        code = _as_python(source)
        linecache.cache[label] = (len(code), None, code.splitlines(True), label)
        try:
            exec(compile(code, label, "exec"), vars(page))
        except Exception:
            traceback.print_exc()  # The built-in hook does not know the cells' text.
            sys.exit(1)


if __name__ == "__main__":
    main()
