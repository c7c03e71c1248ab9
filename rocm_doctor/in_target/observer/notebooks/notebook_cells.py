"""Run a notebook's cells in order, in its folder and in IPython, as its kernel would. Nothing is installed."""

from __future__ import annotations

import json
import os
import shutil
import sys

from . import installs


def main() -> None:
    with open(sys.argv[1]) as file:
        listing = json.load(file)
    folder, name = os.path.split(listing["notebook"])
    os.chdir(folder or ".")
    search_path = os.path.dirname(sys.executable) + os.pathsep + os.environ["PATH"]
    os.environ.update(MPLBACKEND="agg", PATH=search_path, IPYTHONDIR=listing["profiles"])
    os.environ.setdefault("SHELL", shutil.which("bash") or "/bin/sh")
    if not os.environ.get("PYTHONSAFEPATH"):
        del sys.path[0]  # The folder that the doctor was started in.
    sys.path += listing["lent"]  # Last, so that it hides nothing of the environment's.

    from traitlets.config import Config

    from .notebook_shell import NotebookShell

    shell = NotebookShell.instance(config=Config(HistoryManager={"enabled": False}))
    shell.prepare()
    installs.install()
    sys.path.insert(0, "")
    sys.argv = ["ipykernel_launcher.py", "-f", "kernel.json"]
    for number, source in listing["cells"].items():
        if failure := shell.run_numbered(f"{name}, cell {number}", source):
            raise SystemExit(failure.code if isinstance(failure, SystemExit) else 1)


if __name__ == "__main__":
    main()
