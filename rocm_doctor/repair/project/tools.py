"""Run the project's own tool: lock again, and ask what a sync would change."""

import os
import re
import shutil
import threading
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.text import shell
from rocm_doctor.environment.environment import Environment
from rocm_doctor.system import process
from rocm_doctor.wheels.resolving.uv import DOWNLOAD_SECONDS, uv_program

SyncChanges = dict[str, str | None]  # The version that a sync installs, or None for what it removes.
# These would point a tool at another project or environment, or keep it from locking.
_DIVERTING = re.compile(r"UV_(FROZEN|LOCKED|PROJECT|WORKING_DIR.*)|PDM_(PROJECT|LOCKFILE)|CONDA_DEFAULT_ENV")


class ProjectTool:
    """A subclass knows one tool's commands and output."""

    programs: tuple[str, ...] = ()

    def __init__(self, environment: Environment, variables: Mapping[str, str], cancel: threading.Event | None) -> None:
        self.environment, self.cancel = environment, cancel
        self.variables = {name: value for name, value in os.environ.items() if not _DIVERTING.fullmatch(name)}
        self.variables |= {"NO_COLOR": "1", "COLUMNS": "500", **self._settings(), **variables}
        if not (program := next(filter(None, self._candidates()), None)):
            message = _("{tool} is not on PATH, and only it can lock this project and show what a sync would do.")
            raise DoctorError(message.format(tool=self.programs[-1]))
        self.program = program

    def _candidates(self) -> Iterator[str | None]:
        folders = (None, self.environment.scripts, os.path.expanduser("~/.local/bin"))
        return (shutil.which(name, path=folder) for folder in folders for name in self.programs)

    def _settings(self) -> dict[str, str]:
        return {}

    def run(self, folder: Path, *words: str, program: str = "") -> process.Outcome:
        """Run the tool, with time for downloading a whole torch from an index that serves no metadata."""
        command = [program or self.program, *words]
        outcome = process.run(command, DOWNLOAD_SECONDS, env=self.variables, cwd=str(folder), cancel=self.cancel)
        if outcome.state != "ok":
            said = outcome.stderr.strip() or outcome.stdout
            said = " ".join(hide_secrets(said[max(said.find("error:"), 0) :]).split())[-1500:] or outcome.state
            shown = shell(os.path.basename(command[0]), *(word for word in words if "/" not in word))
            raise DoctorError(_("`{command}` failed: {reason}").format(command=shown, reason=hide_secrets(said)))
        return outcome

    def lock(self, folder: Path) -> None:
        """Bring the lock up to date with the project's file, keeping every version that can be kept."""

    def dry_run(self, file: Path, extra: str | None) -> SyncChanges:
        raise NotImplementedError


class UvTool(ProjectTool):
    programs = ("uv",)

    def _candidates(self) -> Iterator[str | None]:
        yield from (*super()._candidates(), uv_program())

    def _settings(self) -> dict[str, str]:
        python = self.environment.python
        return {"UV_PROJECT_ENVIRONMENT": python.prefix, "UV_PYTHON": python.executable, "UV_NO_WRAP": "1"}

    def lock(self, folder: Path) -> None:
        self.run(folder, "lock")

    def dry_run(self, file: Path, extra: str | None) -> SyncChanges:
        chosen = ["--extra", extra] if extra else []
        said = self.run(file.parent, "sync", "--dry-run", "--locked", "--all-packages", *chosen).stderr
        lines = sorted(re.findall(r"(?m)^ ([-+~]) ([\w.-]+)(?:==| @ )(\S+)", said), key=lambda line: line[0] != "-")
        return {canonicalize_name(name): None if sign == "-" else version for sign, name, version in lines}


class PoetryTool(ProjectTool):
    programs = ("poetry",)

    def _settings(self) -> dict[str, str]:
        return {"VIRTUAL_ENV": self.environment.python.prefix, "POETRY_NO_INTERACTION": "1"}

    def _is_first_generation(self, folder: Path) -> bool:
        return "version 1." in self.run(folder, "--version").stdout

    def lock(self, folder: Path) -> None:
        self.run(folder, "lock", *["--no-update"] * self._is_first_generation(folder))

    def dry_run(self, file: Path, extra: str | None) -> SyncChanges:
        sync = ["install", "--sync"] if self._is_first_generation(file.parent) else ["sync"]
        said = self.run(file.parent, *sync, "--dry-run", "--no-root").stdout
        lines = re.findall(r"(?m)^ +[-•] (\w+) (\S+) \((?:.* -> )?([^\s)]+).*\)$", said)
        return {canonicalize_name(name): None if verb == "Removing" else version for verb, name, version in lines}


class PdmTool(ProjectTool):
    programs = ("pdm",)

    def _settings(self) -> dict[str, str]:
        python = self.environment.python.executable
        return {"PDM_PYTHON": python, "PDM_CHECK_UPDATE": "false", "PDM_NON_INTERACTIVE": "1"}

    def lock(self, folder: Path) -> None:
        self.run(folder, "lock", "--update-reuse")

    def dry_run(self, file: Path, extra: str | None) -> SyncChanges:
        self.run(file.parent, "lock", "--check")
        staying, _heading, removed = self.run(
            file.parent, "sync", "--dry-run", "--clean", "--no-self"
        ).stdout.partition("Packages to remove:")
        line = re.compile(r"(?m)^ +- ([\w.-]+).* (\S+) *$")
        changes: SyncChanges = {canonicalize_name(name): version for name, version in line.findall(staying)}
        return changes | {canonicalize_name(name): None for name, _version in line.findall(removed)}


class CondaTool(ProjectTool):
    """The tool for conda, whose dry run covers its own packages, while pip's covers the file's list for pip."""

    programs = ("micromamba", "mamba", "conda")

    def _candidates(self) -> Iterator[str | None]:
        yield from (shutil.which(os.environ.get(name, "")) for name in ("MAMBA_EXE", "CONDA_EXE"))
        yield from super()._candidates()
        yield shutil.which("conda", path=self.environment.prefix.parent.parent / "bin")

    def solve(self, file: Path, scratch: Path) -> dict[str, str]:
        """List the versions of conda's packages in an environment that is made from the file."""
        words = ("env", "create", "--dry-run", "--json", "--prefix", str(scratch), "--file", str(file))
        answer = _document(self.run(file.parent, *words).stdout)
        listed = (re.split("::|=+", text)[-3:-1] for text in answer.get("dependencies", ()) if isinstance(text, str))
        return dict(listed) | {link["name"]: link["version"] for link in answer.get("actions", {}).get("LINK", ())}

    def dry_run(self, file: Path, extra: str | None) -> SyncChanges:
        """Find what a sync would change. `file` holds the list for pip."""
        words = ("-m", "pip", "install", "--dry-run", "--quiet", "--upgrade", "--report", "-", "-r", str(file))
        report = _document(self.run(file.parent, *words, program=self.environment.python.executable).stdout)
        return {canonicalize_name(p["metadata"]["name"]): p["metadata"]["version"] for p in report["install"]}


def _document(output: str) -> dict[str, Any]:
    try:
        return msgspec.json.decode(output[output.find("{") :], type=dict[str, Any])
    except msgspec.DecodeError as error:
        raise DoctorError(_("The answer to the dry run cannot be read: {error}").format(error=error)) from error


TOOLS = {"uv": UvTool, "poetry": PoetryTool, "pdm": PdmTool, "conda": CondaTool}
