"""The API's results as text, and as a notebook shows them."""

import html
from collections.abc import Callable, Iterable
from typing import Any

from rocm_doctor.core.findings import Report
from rocm_doctor.kernels.result import KernelResult
from rocm_doctor.kernels.text import kernel_lines
from rocm_doctor.logs.causes import Explanation
from rocm_doctor.logs.text import explanation_lines
from rocm_doctor.machine.outputs.text import report_lines
from rocm_doctor.rehearsal.result import RehearsalResult
from rocm_doctor.rehearsal.text import rehearsal_lines
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, Tone
from rocm_doctor.smoke.outputs.report_page import plots
from rocm_doctor.smoke.outputs.text import result_lines
from rocm_doctor.smoke.result import SmokeResult
from rocm_doctor.wheels.pin_text import pin_lines
from rocm_doctor.wheels.pinning import Pin
from rocm_doctor.workflows.fix import FixResult
from rocm_doctor.workflows.heal import HealResult
from rocm_doctor.workflows.summaries import fix_result_lines, heal_result_lines

ApiResult = Report | Explanation | FixResult | Pin | SmokeResult | KernelResult | RehearsalResult | HealResult

_LINES: dict[type, Callable[[Any], Iterable[Line]]] = {
    Report: report_lines,
    Explanation: explanation_lines,
    FixResult: fix_result_lines,
    Pin: pin_lines,
    SmokeResult: result_lines,
    KernelResult: kernel_lines,
    RehearsalResult: rehearsal_lines,
    HealResult: heal_result_lines,
}
_STYLES: dict[Tone | None, str] = {  # Readable on a light page and on a dark one.
    "error": "color: #d43c3c; font-weight: bold",
    "warning": "color: #b87d00; font-weight: bold",
    "info": "color: #3b7ddd",
    "ok": "color: #1a8a4a",
    "command": "color: #1a8c9c",
    "strong": "font-weight: bold",
    "dim": "opacity: .65",
    None: "",
}


def render(result: ApiResult) -> str:
    """The plain, redacted text that the command line prints for it."""
    return "\n".join(map(spelt, _LINES[type(result)](result)))


def plots_of(result: object) -> str:
    smoke = result.smoke if isinstance(result, HealResult) else result
    return "".join(f"<div>{plot}</div>" for plot in plots(smoke) if plot) if isinstance(smoke, SmokeResult) else ""


def _as_html(result: ApiResult) -> str:
    def span(line: Line) -> str:
        return f'<span style="{_STYLES[line.tone]}">{html.escape(spelt(line, for_a_cell=True))}</span>'

    body = "\n".join(map(span, _LINES[type(result)](result)))
    return f'<pre style="white-space: pre-wrap">{body}</pre>{plots_of(result)}'


for _kind in _LINES:  # Here, since the types lie below all that presents them.
    _kind._repr_html_ = _as_html  # type: ignore[attr-defined]
    _kind._repr_pretty_ = lambda result, printer, _cycle: printer.text(render(result))  # type: ignore[attr-defined]
