"""A report as SARIF 2.1.0, which code scanning shows beside the lines."""

import os
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rocm_doctor import __version__
from rocm_doctor.core.findings import Finding, Location, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.rules.pages import pages

_LEVELS = {"error": "error", "warning": "warning", "info": "note"}


def to_sarif(report: Report) -> dict[str, Any]:
    rules = [
        {
            "id": page.id,
            "shortDescription": {"text": _(page.title)},
            "fullDescription": {"text": _(page.why)},
            "help": {"text": _(page.repair)},
        }
        for page in map(pages().__getitem__, dict.fromkeys(finding.id for finding in report.findings))
    ]
    driver = {"name": "rocm-doctor", "version": __version__, "rules": rules}
    return {
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{"tool": {"driver": driver}, "results": list(map(_result, report.findings))}],
    }


def _result(finding: Finding) -> dict[str, Any]:
    at = finding.location
    # A cell's line is no line of the file, so the message has it.
    texts = [finding.message, *(finding.evidence if at and at.cell else ()), finding.fix.summary if finding.fix else ""]
    text = "\n".join(filter(None, texts)).replace("[", r"\[").replace("]", r"\]")  # Brackets would make links.
    result = {"ruleId": finding.id, "level": _LEVELS[finding.severity], "message": {"text": text}}
    return result | ({"locations": [{"physicalLocation": _location(at)}]} if at else {})


def _location(at: Location) -> dict[str, Any]:
    uri = quote(os.fsencode(Path(os.path.relpath(at.file)).as_posix()))
    return {"artifactLocation": {"uri": uri}, "region": {"startLine": 1 if at.cell else at.line}}
