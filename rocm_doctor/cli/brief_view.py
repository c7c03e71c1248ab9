"""The terminal's view of a long command: progress that leaves little behind, a summary, and a saved report."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from rocm_doctor.cli import output
from rocm_doctor.cli.progress_bar import StatusLine
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.display.brief.layout import COLUMNS, ROWS, Summary, always, height, prose, summary_lines
from rocm_doctor.display.brief.transcript import Transcript
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, wrapped
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.system.state_folder import state_home
from rocm_doctor.system.user_files import write_numbered
from rocm_doctor.workflows.dialogue import Event, Notice, Progress, Question
from rocm_doctor.workflows.events import Stage

REPORT_COLUMNS = 100


class BriefView:
    """A dialogue that holds back what a summary will say. With --verbose it holds back nothing."""

    def __init__(self, given: Mapping[str, Any], transcript: Transcript, report_name: str | None, aside: bool) -> None:
        self.verbose, self.transcript, self.report_name = given["verbose"], transcript, report_name
        self.plain, self.status, self.aside, self.rows_used = terminal(given, aside=aside), StatusLine(), aside, 0
        ask = self._ask if self.plain.ask and not self.verbose else self.plain.ask
        self.dialogue = replace(self.plain, on_event=self._on_event, ask=ask)

    @property
    def rows_left_behind(self) -> int:
        return self.rows_used + self.status.rows_left_behind

    def _on_event(self, event: Event) -> None:
        if isinstance(event, Notice):
            event = replace(event, values=self.transcript.add(event.values))
        elif isinstance(event, Progress):
            self.transcript.note(event.message)
        if self.verbose:
            self.plain.on_event(event)
        elif isinstance(event, Progress | SmokeProgress):
            self.status.show(event)
        elif isinstance(event, Notice):
            for stage in (value for value in event.values if isinstance(value, Stage)):
                self.status.stage = f"{stage.number}/4 {stage.title}"
            self._show(self.transcript.urgent(event.values), err=event.aside or self.aside)

    def _ask(self, question: Question) -> bool:
        assert self.plain.ask
        self.status.finish()
        self.transcript.add(question.details)
        if question.kind in ("change", "consent"):
            output.show(self.transcript.reasons(), err=True)
        self.rows_used += height([Line(question.text + " [y/N]: y")])
        return self.plain.ask(question)

    def _show(self, lines: Sequence[Line], *, err: bool = False) -> None:
        if lines:
            self.status.finish()
            self.rows_used += height(lines)
            output.show(lines, err=err, columns=COLUMNS)

    def _saved_report(self) -> list[Line]:
        """Save all that was reported, and say where it is."""
        if not self.report_name:
            return []
        lines = self.transcript.lines()
        rows = (row for it in lines for row in (wrapped(spelt(it), REPORT_COLUMNS) if it.wraps else [spelt(it)]))
        try:
            path = write_numbered(
                state_home() / "reports", self.report_name, ".txt", "\n".join(rows) + "\n", private=True
            )
        except OSError:
            return [prose(_("The full report could not be saved. -v prints it."), tone="dim")]
        return [prose(_("Full report: {path}").format(path=path), tone="dim")]

    def finish(self, summary: Summary) -> None:
        report = self._saved_report()
        if not self.verbose:
            plan = self.transcript.refused_plan()
            parts = [*summary.parts, *self.transcript.parts(), always(plan), always(report)]
            rows = ROWS - self.rows_left_behind + height(plan)
            self._show(summary_lines(summary._replace(parts=parts), rows))

    def break_off(self) -> None:
        """Say what was changed before an error or Ctrl-C ended the command."""
        if not self.verbose and (changes := self.transcript.changes()):
            self._show([*changes, *self._saved_report()])


@contextlib.contextmanager
def briefly(
    given: Mapping[str, Any],
    report_name: str | None = None,
    *,
    heals: bool = False,
    results: tuple[type, ...] = (),
    aside: bool = False,
) -> Iterator[BriefView]:
    """Give a command its view. The options are those of `Transcript` and `terminal`."""
    view = BriefView(given, Transcript(heals, results), report_name, aside)
    try:
        yield view
    except BaseException:
        with contextlib.suppress(DoctorError, OSError):  # The first error is the one to report.
            view.break_off()
        raise
    finally:
        view.status.finish()
