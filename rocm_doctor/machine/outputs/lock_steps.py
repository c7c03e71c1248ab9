"""What to run for a finding in a lock file, which only its tool may write."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.owner import LOCKS
from rocm_doctor.core.text import shell
from rocm_doctor.rules.machine.project_rules import PROJECT_FIX


def lock_of(finding: Finding) -> Path | None:
    file = finding.location.file if finding.location else ""
    return Path(file) if kind_of(file) == "lock" else None


def lock_step(case: Case, findings: Iterable[Finding], options: str = "") -> str | None:
    """Give the command that repairs the first lock among the findings, with its environment if it has one."""
    if not (lock := next(filter(None, map(lock_of, findings)), None)):
        return None
    snapshot, tool = case.snapshot, next((tool for tool, name in LOCKS.items() if name == lock.name), None)
    if not tool:
        return f"{case.command('pin', '-o', str(lock))} {options}".rstrip()
    if not (snapshot.owner and snapshot.owner.lock == os.path.realpath(lock)):
        if not (own := lock.with_name(".venv")).is_dir():
            pinning = f"{case.command('pin', '-o', str(lock.with_name('pyproject.toml')))} {options}".rstrip()
            return f"{pinning} && {shell('cd', str(lock.parent))} && {tool} lock".replace(" && cd . ", " ")
        python = replace(snapshot.python, origin="--python", executable=str(own))
        case = Case(replace(snapshot, python=python), case.tables, case.goal)
    return f"{case.command('fix', PROJECT_FIX)} {options}".rstrip()
