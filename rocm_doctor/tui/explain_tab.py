"""Paste a log, and read its cause."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container
from textual.events import Paste
from textual.widgets import TextArea

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import printable
from rocm_doctor.display.brief.explanation import explanation_summary
from rocm_doctor.logs.log_input import explain_text
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView


def _pasted(event: Paste) -> str:
    return printable(event.text.replace("\r\n", "\n").replace("\r", "\n"))


class LogArea(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape", "leave", N_("Leave the text"))]

    def action_leave(self) -> None:
        self.screen.focus_next()

    def on_paste(self, event: Paste) -> None:
        event.text = _pasted(event)


class ExplainPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("c", "copy", N_("Copy")),
        Binding("ctrl+l", "clear", N_("Clear")),
    ]
    ANY_TIME = ("clear",)
    next_command: str | None = None

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            placeholder = _("Paste a traceback, the output of pip, dmesg or rocminfo…")
            area = LogArea(placeholder=placeholder, soft_wrap=False, highlight_cursor_line=False, classes="panel")
            area.border_title = _("Log")
            yield area
            yield LinesView(_("Cause"), id="output")

    def can(self, action: str) -> bool:
        return bool(self.next_command if action == "copy" else self.query_one(LogArea).text)

    def hint(self) -> str:
        if self.next_command:
            return _("Esc leaves the text. Then c copies the next command.")
        return _("Paste an error. It is read here, and goes nowhere else.")

    def on_paste(self, event: Paste) -> None:
        """Take a log that is pasted while the text has been left, in place of the last."""
        if not (area := self.query_one(LogArea)).has_focus:
            area.text = _pasted(event)

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.on_text_area_changed()

    def on_text_area_changed(self) -> None:
        self.start(self._explain)

    async def _explain(self) -> None:
        text, diagnosis = self.query_one(LogArea).text, self.doctor.diagnosis
        explanation = (
            await self.in_thread(lambda cancel: explain_text(text, diagnosis, cancel)) if text.strip() else None
        )
        self.next_command = explanation.next_command if explanation else None
        if explanation:
            self.output.show_summary(explanation_summary(explanation))
        else:
            self.output.show([])

    def action_copy(self) -> None:
        self.copy([self.next_command] if self.next_command else [])

    def action_clear(self) -> None:
        self.query_one(LogArea).clear()
        self.enter()
