"""Read a tutorial, without running it, for what will fail on this machine."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rocm_doctor.core.facts.machine_case import Case
    from rocm_doctor.core.findings import Finding


def check_files(paths: Sequence[Path], case: "Case") -> tuple["Finding", ...]:
    """The findings of each file in turn, from its top to its bottom."""
    from rocm_doctor.diagnosis.files.reader import read_file
    from rocm_doctor.rules.files import install_rules, training_rules

    findings: list[Finding] = []
    for tutorial in [read_file(path) for path in paths]:
        found = [finding for rule in (*install_rules.RULES, *training_rules.RULES) for finding in rule(tutorial, case)]
        findings += sorted(
            found, key=lambda f: (f.location.file, f.location.cell or 0, f.location.line) if f.location else ()
        )
    return tuple(dict.fromkeys(findings))
