"""Choose fixes, see the plan, confirm, watch, undo."""

from typing import ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.content import Content
from textual.widgets import OptionList

from rocm_doctor.changes.journal import Journal
from rocm_doctor.changes.store import Store
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.repair.guard_state import can_be_guarded
from rocm_doctor.reports.lines import MARKS, Line
from rocm_doctor.tui.hints import machine_hint
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView, plain
from rocm_doctor.workflows import guard
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.fix import FixOptions, fix
from rocm_doctor.workflows.undo import undo

_OUTCOME_MARKS = {"fixed": "ok", "not-kept": "warning"}


def _has_changes(diagnosis: Diagnosis) -> bool:
    """Whether `undo` has a change to take back, or has to tell of one that it cannot."""
    try:
        store = Store.of(Environment(diagnosis.case.snapshot.python))
        standing = (not isinstance(journal, Journal) or journal.started for journal in store.journals().values())
        return any(standing) or store.unfinished is not None or bool(store.absent())
    except (DoctorError, OSError):
        return True


class FixPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "apply", N_("Apply")),
        Binding("space", "choose", N_("Choose")),
        Binding("c", "copy", N_("Copy")),
        Binding("u", "undo", N_("Undo")),
        Binding("g", "guard", N_("Guard")),
    ]
    ACTS_ON_MACHINE = ("apply", "undo", "guard", "choose")

    def __init__(self) -> None:
        super().__init__()
        self.findings: list[Finding] = []
        self.has_changes = False
        self.marks: dict[str, str] = {}  # Of the fixes that were applied here.
        self.showing_result = False

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            with Vertical(classes="side panel") as side:
                side.border_title = _("Fixes")
                yield OptionList(compact=True)
            yield LinesView(id="output")
        yield self.buttons()

    def hint(self) -> str:
        if self.doctor.read_only:
            copying = _("A snapshot cannot be changed. Press c to copy the commands.")
            return copying if self.can("copy") else _("A snapshot cannot be changed.")
        if self.chosen:
            return _("Press a to see exactly what would change. You will be asked first.")
        if any(finding.fix and finding.fix.actions and finding.severity != "info" for finding in self.findings):
            return _("No fix is chosen. Space chooses one.")
        return machine_hint(self.diagnosis, self.doctor.step_after_run)

    def is_chosen(self, finding: Finding) -> bool:
        by_default = finding.fix is not None and finding.fix.level == "safe" and finding.severity != "info"
        return self.doctor.fix_choices.get(finding.id, by_default)

    @property
    def chosen(self) -> list[str]:
        return [finding.id for finding in self.findings if self.is_chosen(finding)]

    @property
    def selected(self) -> Finding | None:
        index = self.query_one(OptionList).highlighted
        return self.findings[index] if index is not None and index < len(self.findings) else None

    def can(self, action: str) -> bool:
        diagnosis, fix = self.doctor.diagnosis, self.selected.fix if self.selected else None
        needs = {
            "apply": self.chosen,
            "choose": fix and fix.actions,
            "copy": fix and fix.commands,
            "undo": self.has_changes,
            "guard": diagnosis and (diagnosis.case.snapshot.workspace.guard is not None or can_be_guarded(diagnosis)),
        }
        return bool(needs.get(action, True))

    def _row(self, finding: Finding) -> Content:
        box = " $ " if not (finding.fix and finding.fix.actions) else "[x]" if self.is_chosen(finding) else "[ ]"
        return plain(f"{box} ") + plain(finding.id, finding.severity)

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        self.has_changes = not self.doctor.read_only and _has_changes(diagnosis)
        fixable = [f for f in diagnosis.report.findings if f.fix and (f.severity != "info" or f.fix.actions)]
        self.findings = sorted(fixable, key=lambda finding: not (finding.fix and finding.fix.actions))
        options, present = self.query_one(OptionList), {finding.id for finding in fixable}
        marks = {name: mark for name, mark in self.marks.items() if name not in present}
        cleared = [plain(f" {MARKS[mark]}  {name}", "ok" if mark == "ok" else "dim") for name, mark in marks.items()]
        options.set_options([*map(self._row, self.findings), *cleared])
        if not self.showing_result and not self.busy:
            self.output.border_title = ""
            self.output.show([] if fixable else [Line(_("There is nothing to fix."))])
            options.highlighted = 0 if fixable else None

    def on_option_list_option_highlighted(self) -> None:
        if self.selected and not self.busy:
            self.showing_result = False
            self.output.show_finding(self.selected)
        self.update_actions()

    async def on_option_list_option_selected(self) -> None:
        await self.run_action("choose" if self.selected and self.selected.fix and self.selected.fix.actions else "copy")

    def action_choose(self) -> None:
        if (finding := self.selected) and finding.fix and finding.fix.actions:
            self.doctor.fix_choices[finding.id] = not self.is_chosen(finding)
            for index, each in enumerate(self.findings):
                self.query_one(OptionList).replace_option_prompt_at_index(index, self._row(each))
            self.update_actions()

    def action_copy(self) -> None:
        if self.selected and self.selected.fix:
            self.copy(self.selected.fix.commands)

    def _begin(self, title: str) -> None:
        self.showing_result = True
        self.output.border_title = title
        self.output.show([])

    def action_apply(self) -> None:
        self.start(self._apply)

    async def _apply(self) -> None:
        request, diagnosis = self.doctor.request, self.diagnosis
        options = FixOptions(only=tuple(self.chosen), mirrors=self.doctor.mirrors)
        self._begin(_("Repair"))
        result, _after = await self.converse(lambda dialogue: fix(request, options, dialogue, known=diagnosis))
        if result.status == "nothing-to-do":
            self.output.add([Line(_("Nothing was changed."))])
        elif result.status != "refused":
            self.marks |= {done.id: _OUTCOME_MARKS.get(done.outcome, "skipped") for done in result.applied}
            self.doctor.fix_choices.clear()
            self.show_diagnosis(self.diagnosis)

    def action_undo(self) -> None:
        self.start(self._undo)

    async def _undo(self) -> None:
        python = self.diagnosis.case.snapshot.python.executable
        self._begin(_("Undo"))
        if (await self.converse(lambda dialogue: undo(Environment.find(python), None, "refuse", dialogue))).undone:
            self.doctor.examine()

    def action_guard(self) -> None:
        self.start(self._guard)

    async def _guard(self) -> None:
        """A sound guard is offered to be lifted, after showing where it holds. Any other is set up."""
        request = replace(self.doctor.request, static=True)

        def toggle(dialogue: Dialogue) -> bool:
            return guard.switch(request, not guard.status(request, dialogue).active, dialogue).changed

        self._begin(_("Guard"))
        if await self.converse(toggle):
            self.doctor.examine()
