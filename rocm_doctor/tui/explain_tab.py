"""Paste a log, and read its cause."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.events import Paste
from textual.widgets import TextArea

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import printable
from rocm_doctor.logs.log_input import explain_text
from rocm_doctor.logs.text import explanation_lines
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView


class LogArea(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "screen.focus_next", N_("Leave the text"))]

    def on_paste(self, event: Paste) -> None:
        event.text = printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))


class ExplainPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+l", "clear", N_("Clear"))]
    ANY_TIME = ("clear",)

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            placeholder = _("Paste a traceback, the output of pip, dmesg or rocminfo…")
            area = LogArea(placeholder=placeholder, soft_wrap=False, highlight_cursor_line=False, classes="panel")
            area.border_title = _("Log")
            yield area
            yield LinesView(_("Cause"), id="output")

    def hint(self) -> str:
        return _("Paste an error. It is read here, and goes nowhere else.")

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.on_text_area_changed()

    def on_text_area_changed(self) -> None:
        self.start(self._explain)

    async def _explain(self) -> None:
        text, diagnosis = self.query_one(LogArea).text, self.doctor.diagnosis
        explanation = (
            await self.in_thread(lambda cancel: explain_text(text, diagnosis, cancel)) if text.strip() else None
        )
        self.output.show(explanation_lines(explanation) if explanation else [])

    def action_clear(self) -> None:
        self.query_one(LogArea).clear()
        self.enter()
