"""Write a report or a snapshot where the user asked."""

from pathlib import Path

from rocm_doctor.core.findings import Report
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.text import printable
from rocm_doctor.machine.outputs.markdown import to_markdown
from rocm_doctor.reports.documents import to_json
from rocm_doctor.system.user_files import write_file


def export(path: Path, case: Case, report: Report) -> None:
    """Write over a file that the user agreed to. Its name decides: NAME.snapshot.json, NAME.json, or Markdown."""
    if path.suffix == ".json":
        text = to_json(case.snapshot if path.stem.endswith("snapshot") else report)
    else:
        text = printable(redact(to_markdown(case, report)))
    write_file(path, text + "\n", overwrite=True)
