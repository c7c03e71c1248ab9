"""Decide whether `heal` may go on to the smoke run, and whether it has succeeded."""

from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.rules.machine import having


def sinking_errors(report: Report, device: str = "auto") -> tuple[Finding, ...]:
    """The errors that would make a smoke run fail. Without an AMD GPU it runs on the CPU, and says so."""
    harmless = having("gpu-only") if device == "cpu" else {"no-amd-gpu"}
    return tuple(error for error in report.errors if error.id not in harmless | having("later"))


def errors_left(report: Report, device: str) -> tuple[Finding, ...]:
    return tuple(error for error in report.errors if (error.id, device) != ("no-amd-gpu", "cpu"))
