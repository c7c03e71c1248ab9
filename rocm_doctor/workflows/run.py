"""Run a command, and explain it if it fails."""

import os
import shutil
import signal
from collections.abc import Sequence

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.diagnosis.logs.causes import Explanation, explain_scan
from rocm_doctor.diagnosis.logs.deaths import MemoryWatch, death_clues, fatal_signal, shell_wording
from rocm_doctor.diagnosis.logs.scanner import Scanner
from rocm_doctor.diagnosis.machine import Diagnosis, Request, diagnose
from rocm_doctor.environment.supervisor import supervise


def run_and_explain(command: Sequence[str], python: str | None, log_only: bool) -> tuple[int, Explanation | None]:
    """Its return code, with no explanation when it succeeded or was stopped on purpose."""
    scanner, watch = Scanner(), MemoryWatch()
    ending = supervise(command, scanner.feed, watch.sample)
    code = ending.returncode
    if not code or ending.interrupted or fatal_signal(code) in (signal.SIGINT, signal.SIGPIPE):
        return code, None
    observed = death_clues(code, watch)
    scanner.feed(shell_wording(code))
    diagnosis = None if log_only else _examine(python or interpreter_of(command[0]))
    return code, explain_scan(scanner.finish(), diagnosis, observed)


def _examine(python: str | None) -> Diagnosis | None:
    """A broken interpreter must cost neither the explanation nor the command's status."""
    try:
        return diagnose(Request(python=python, static=True))
    except DoctorError:
        return None


def interpreter_of(program: str) -> str | None:
    """The program itself, or for a launcher such as torchrun the environment that it is in."""
    path = os.path.abspath(shutil.which(program) or program)
    if os.path.basename(path).startswith("python"):
        return path
    prefix = os.path.dirname(os.path.dirname(path))
    return prefix if any(os.path.exists(os.path.join(prefix, mark)) for mark in ("pyvenv.cfg", "conda-meta")) else None
