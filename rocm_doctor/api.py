"""The Python API, for training scripts. Import its functions from `rocm_doctor`."""

import os
import sys
import traceback
from pathlib import Path

from rocm_doctor.core.findings import Report
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.text import printable
from rocm_doctor.diagnosis.logs.causes import Explanation
from rocm_doctor.diagnosis.logs.explanation_text import explanation_lines
from rocm_doctor.diagnosis.logs.log_input import explain_stream, explain_text, open_log
from rocm_doctor.diagnosis.machine import Request, diagnose
from rocm_doctor.diagnosis.report_text import report_lines


def check(*, python: str | os.PathLike[str] | None = None, static: bool = True, model: str | None = None) -> Report:
    """Examine an interpreter, by default the one that is running. `report.errors` is empty when training can start.

    With `static=False`, child processes also import torch and compute on the GPU.
    """
    return diagnose(Request(python=os.fspath(python or sys.executable), static=static, model=model)).report


def explain(
    failure: BaseException | str | os.PathLike[str],
    *,
    log_only: bool = False,
    python: str | os.PathLike[str] | None = None,
) -> Explanation:
    """The causes, likeliest first, of an exception, of a log given as a str, or of a log file given as a Path."""
    diagnosis = None if log_only else diagnose(Request(python=os.fspath(python or sys.executable), static=True))
    if isinstance(failure, BaseException):
        failure = "".join(traceback.format_exception(failure))
    if isinstance(failure, str):
        return explain_text(failure, diagnosis)
    with open_log(Path(failure)) as stream:
        return explain_stream(stream, os.fspath(failure), diagnosis)


def render(result: Report | Explanation) -> str:
    """The plain, redacted text that the command line prints for it."""
    lines = explanation_lines(result) if isinstance(result, Explanation) else report_lines(result)
    return printable(redact("\n".join(line.text for line in lines)))
