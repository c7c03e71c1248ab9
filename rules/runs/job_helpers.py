"""What the rules for a user's job share."""

from collections.abc import Iterable

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, Fix, NewSetting, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.rules.base import found

# The lines that may be to blame, likeliest first.
DATA_LINES = ("tokenize", "loader", "train", "forward")
STEP_LINES = ("step", "train")


def found_in(
    record: JobRecord,
    lines: Iterable[str],
    severity: Severity,
    message: str,
    advice: str,
    *evidence: str,
    cure: NewSetting | None = None,
) -> Finding:
    """With the line of the user's own code that serves one of these purposes, where the job has one."""
    line = record.line(*lines)
    place = _("{file}, line {line}")
    where = f"{place.format(file=line.file, line=line.number)}: {hide_secrets(line.text)[:200]}" if line else None
    finding = found(severity, message, (*evidence, where), Fix("manual", advice, settings=(cure,) if cure else ()))
    return replace(finding, location=line and line.location)


def setting(record: JobRecord, usual: str, llamafactory: str = "") -> str:
    return llamafactory if llamafactory and record.trainer == "llamafactory" else usual
