"""The frame: tabs, the command palette and quitting."""

import asyncio
import importlib
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

from textual.app import ComposeResult, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen
from textual.widgets import Footer, Static, TabbedContent, TabPane

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.reports.lines import Line
from rocm_doctor.tui.diagnose_tab import DiagnosePane
from rocm_doctor.tui.dialogs import TextDialog, help_lines
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import TranslatedKeys, plain
from rocm_doctor.tui.workbench import Workbench

if TYPE_CHECKING:
    from rocm_doctor.machine.diagnosis import Diagnosis

# Each is the class NamePane of the module name_tab, imported when its tab is first opened.
TABS = {"diagnose": N_("Diagnose"), "fix": N_("Fix"), "smoke": N_("Smoke"), "pin": N_("Pin"), "explain": N_("Explain")}


class MainScreen(TranslatedKeys[None]):
    BINDINGS: ClassVar[list[BindingType]] = [
        *(Binding(str(number), f"app.open('{name}')", show=False) for number, name in enumerate(TABS, 1)),
        Binding("h", "app.heal", N_("Heal")),
        Binding("t", "app.toggle_dark", show=False),
        Binding("question_mark,f1", "app.help", N_("Help")),
        Binding("q", "app.quit", N_("Quit")),
    ]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (110, "-wide")]  # noqa: RUF012

    def compose(self) -> ComposeResult:
        yield Static(plain("rocm-doctor", "strong"), id="heading")
        with TabbedContent():
            for number, (name, title) in enumerate(TABS.items(), 1):
                yield TabPane(f"{number} {_(title)}", *([DiagnosePane()] if name == "diagnose" else []), id=name)
        yield Static(id="hint")
        yield Footer(show_command_palette=False)


class DoctorApp(Workbench):
    TITLE = "rocm-doctor"
    CSS_PATH = "app.tcss"
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False)]

    def __init__(self, asked: Mapping[str, Any]) -> None:
        super().__init__(asked)
        self.panes: dict[str, Pane] = {}
        self.animation_level = "none"  # Each frame is traffic over SSH.
        self._heal_when_open = False

    def get_default_screen(self) -> Screen[None]:
        return MainScreen()

    def on_ready(self) -> None:
        self.examine()

    def examine(self, python: str | None = None) -> None:
        pane = self.main.query_one(DiagnosePane)
        if python:
            pane.examine(python)
        else:
            pane.action_check()

    def watch_diagnosis(self, diagnosis: "Diagnosis | None") -> None:
        from rocm_doctor.machine.outputs.text import heading

        subject = heading(diagnosis.report) if diagnosis else ""
        if self.read_only:
            subject = _("Snapshot {path}, read-only").format(path=self.asked["snapshot_file"].name) + f" · {subject}"
        self.main.query_one("#heading", Static).update(plain("rocm-doctor  ", "strong") + plain(subject, "dim"))

    async def action_heal(self) -> None:
        """It runs in the Smoke tab, which has the loss curve."""
        if self.active_tab == "smoke":
            await self.panes["smoke"].run_action("heal")
        else:
            self._heal_when_open = True
            self.action_open("smoke")

    async def on_tabbed_content_tab_activated(self, event: TabbedContent.TabActivated) -> None:
        if not event.pane.is_attached:  # The app is closing.
            return
        name = event.pane.id or ""
        if not event.pane.children:
            module = await asyncio.to_thread(importlib.import_module, f"rocm_doctor.tui.{name}_tab")
            await event.pane.mount(getattr(module, f"{name.title()}Pane")())
        self.panes[name] = event.pane.query_one(Pane)
        if self.active_tab == name:
            self.panes[name].enter()
            self.panes[name].update_actions()
        if name == "smoke" and self._heal_when_open:
            self._heal_when_open = False
            await self.panes[name].run_action("heal")

    def action_help(self) -> None:
        self.push_screen(TextDialog(_("Help"), help_lines()))

    def action_command_palette(self) -> None:
        from textual.command import CommandPalette

        if self.screen is self.main:
            self.push_screen(CommandPalette(placeholder=_("Search for a command…")))

    def get_system_commands(self, screen: Screen[object]) -> Iterable[SystemCommand]:
        pane = self.panes[self.active_tab]
        for binding in Binding.make_bindings(type(pane).BINDINGS):
            if pane.check_action(binding.action, ()):
                yield SystemCommand(_(binding.description), binding.key, partial(pane.run_action, binding.action))
        for number, (name, title) in enumerate(TABS.items(), 1):
            yield SystemCommand(_("Go to {tab}").format(tab=_(title)), str(number), partial(self.action_open, name))
        yield SystemCommand(_("Heal"), "h", self.action_heal)
        yield SystemCommand(_("Light or dark"), "t", self.action_toggle_dark)
        yield SystemCommand(_("Help"), "?", self.action_help)
        yield SystemCommand(_("Quit"), "q", self.action_quit)

    async def action_quit(self) -> None:
        self.cancel_all()
        self.run_worker(self._exit_when_safe())

    async def _exit_when_safe(self) -> None:
        while self.machine_in_use():
            self.show_hint(_("Stopping. An unfinished repair is being rolled back…"))
            await asyncio.sleep(0.05)
        self.call_later(self.exit)  # In its turn: a tab that is still loading could not be mounted after it.

    def variable_lines(self) -> Iterable[Line]:
        """What the shell that started the app still has to do."""
        if self.read_only or not (self.diagnosis and self.diagnosis.case.snapshot.python.variables):
            return ()
        from rocm_doctor.display.repairs import variable_lines
        from rocm_doctor.environment.environment import Environment

        return variable_lines(Environment(self.diagnosis.case.snapshot.python).lacking_in_shell)
