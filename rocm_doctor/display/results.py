"""The API's results as text, and as a notebook shows them."""

from collections.abc import Iterable
from typing import get_args

from rocm_doctor.core.findings import Report
from rocm_doctor.display.events import IN_FULL, Renderers, lines_of
from rocm_doctor.display.pins import pin_lines
from rocm_doctor.display.summaries import fix_result_lines, heal_result_lines
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.logs.causes import Explanation
from rocm_doctor.logs.text import explanation_lines
from rocm_doctor.rehearsal.result import RehearsalResult
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.html import lines_in_a_cell
from rocm_doctor.smoke_run.outputs.report_page import plots
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.wheels.pinning import Pin
from rocm_doctor.workflows.dialogue import Notice, Question
from rocm_doctor.workflows.fix import FixResult
from rocm_doctor.workflows.heal import HealResult

ApiResult = Report | Explanation | FixResult | Pin | SmokeResult | KernelResult | RehearsalResult | HealResult

_LINES: Renderers = IN_FULL | {
    Explanation: explanation_lines,
    FixResult: fix_result_lines,
    Pin: pin_lines,
    HealResult: heal_result_lines,
}


def render(result: ApiResult) -> str:
    """Render a result as the plain, redacted text that the command line prints for it."""
    return "\n".join(map(spelt, lines_of([result], _LINES)))


def plots_of(result: object) -> str:
    smoke = result.smoke if isinstance(result, HealResult) else result
    return "".join(f"<div>{plot}</div>" for plot in plots(smoke) if plot) if isinstance(smoke, SmokeResult) else ""


def _as_text(values: Iterable[object], *more: str) -> str:
    return "\n".join([*(line.text for line in lines_of(values)), *more])


# These methods are added here, since the types lie below all that renders them.
Notice.__str__ = lambda self: _as_text(self.values)  # type: ignore[method-assign, attr-defined]
Question.__str__ = lambda self: _as_text(self.details, self.text)  # type: ignore[method-assign, attr-defined]
for _kind in get_args(ApiResult):
    _kind._repr_html_ = lambda result: lines_in_a_cell(lines_of([result], _LINES)) + plots_of(result)
    _kind._repr_pretty_ = lambda result, printer, _cycle: printer.text(render(result))
