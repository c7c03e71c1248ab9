"""`check FILE`: judge files against the machine."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.findings import Finding
from rocm_doctor.diagnosis.files.reader import read_file
from rocm_doctor.diagnosis.machine import Diagnosis
from rocm_doctor.diagnosis.report import in_report_order
from rocm_doctor.rules.engine import run_rules
from rocm_doctor.rules.files import RULES


def _position(finding: Finding) -> tuple[str, int, int]:
    at = finding.location
    return (at.file, at.cell or 0, at.line) if at else ("", 0, 0)


def check_files(paths: Sequence[Path], case: Case) -> tuple[Finding, ...]:
    """The findings of each file in turn, from its top to its bottom."""
    findings: list[Finding] = []
    for file in [read_file(path) for path in paths]:
        findings += sorted(
            (found for ruling in run_rules(RULES, file, case) for found in ruling.findings), key=_position
        )
    return tuple(dict.fromkeys(findings))


def with_files(diagnosis: Diagnosis, files: Sequence[Path], ignore: Sequence[str] = ()) -> Diagnosis:
    case, report = diagnosis
    added = [finding for finding in check_files(files, case) if finding.id not in ignore]
    passed = tuple(name for name in report.passed if all(finding.id != name for finding in added))
    return Diagnosis(case, replace(report, findings=in_report_order([*report.findings, *added]), passed=passed))
