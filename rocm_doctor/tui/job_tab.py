"""Choose the user's own job, and run a command for jobs on it. Each such command is a key that calls `_run_on_job`."""

import asyncio
import dataclasses
import os
from collections.abc import Callable
from typing import ClassVar, TypeVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import OptionList

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.display.brief.results import summary_of
from rocm_doctor.healing.result import JobHealResult
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.reports.lines import Line, paragraph
from rocm_doctor.smoke_run.readiness import sinking_errors
from rocm_doctor.tui.job_files import job_words, jobs_here, source_lines
from rocm_doctor.tui.job_page import numbered_lines, rehearsal_page
from rocm_doctor.tui.paths import PathPrompt
from rocm_doctor.tui.run_pane import RunPane
from rocm_doctor.tui.widgets import LinesView, plain
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.heal_job import JobHealOptions, heal_job
from rocm_doctor.workflows.rehearse import RehearsalOptions, rehearse

T = TypeVar("T")
PREVIEW_LINES = 200


class JobPane(RunPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("r", "rehearse", N_("Rehearse")),
        Binding("f", "heal_job", N_("Heal job")),
        Binding("o", "open", N_("Other job")),
        Binding("o", "open_after_run", N_("Other job"), show=False),  # The footer has no room for it then.
        Binding("b", "back", N_("Back")),
    ]
    STARTS_SILENTLY = True
    ACTS_ON_MACHINE = ("rehearse", "heal_job", "open", "open_after_run")

    def __init__(self) -> None:
        super().__init__()
        self.typed: list[str] = []
        self.jobs: list[str] = []
        self.could_start = True
        self.has_cure = False  # For an error of the last rehearsal.

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            with Vertical(classes="side panel") as side:
                side.border_title = _("Your job")
                yield OptionList(compact=True)
            yield LinesView(id="output")
        yield self.buttons()

    @property
    def job(self) -> str | None:
        index = self.query_one(OptionList).highlighted
        return None if index is None else self.jobs[index]

    def enter(self) -> None:
        if not self.showing_run:
            self._list_jobs(self.job)
        super().enter()

    def _list_jobs(self, chosen: str | None) -> None:
        self.jobs = list(dict.fromkeys([*self.typed, *jobs_here()]))
        options = self.query_one(OptionList).set_options(map(plain, self.jobs))
        options.highlighted = self.jobs.index(chosen) if chosen in self.jobs else 0 if self.jobs else None
        self.query_one(".side").set_class(not self.jobs, "-empty")
        if not self.showing_run:
            self.show_choice()

    def can(self, action: str) -> bool:
        if action == "open":
            return not self.showing_run
        if action == "open_after_run":
            return self.showing_run
        if action == "heal_job" and self.showing_run and not self.could_start:
            return False
        return bool(self.job) if action in self.ACTS_ON_MACHINE else super().can(action)

    def hint(self) -> str:
        if self.doctor.read_only:
            return _("A snapshot cannot train. Run this on the machine itself.")
        if self.step and self.step.command.startswith("rocm-doctor rehearse "):
            if not self.has_cure:
                return _("Press r to rehearse again once it is mended, or o to name another job.")
            return _("Mend it and press r, or press f to have it mended. You will be asked first.")
        if self.showing_run:
            return self.step_hint() or _("Press r to rehearse again, or b to choose another job.")
        if not self.job:
            return _("Press o to name a script, a notebook or a whole command.")
        if self.doctor.diagnosis and sinking_errors(self.diagnosis.report):
            return _("The environment has errors. Press 1 to see them, or r to rehearse anyway.")
        return _("Press r to rehearse it, or o to name another file or a whole command.")

    def show_choice(self) -> None:
        about = _("A rehearsal runs your job for a few steps, finds its faults, and forecasts the whole run.")
        source = source_lines(os.path.expanduser(self.job)) if self.job else []
        shown = list(numbered_lines(source, 1, PREVIEW_LINES, self.screen.size.width // 2 - 4))
        nothing = Line(self.job or _("There is no script or notebook in {folder}.").format(folder=os.getcwd()))
        self.output.border_title = plain(self.job or _("Your job"))
        self.output.show([*paragraph(about), Line(), *(shown or [nothing])])

    def on_option_list_option_highlighted(self) -> None:
        if not self.showing_run:
            self.show_choice()

    async def on_option_list_option_selected(self) -> None:
        await self.run_action("rehearse")

    def action_open(self) -> None:
        self.start(self._open)

    action_open_after_run = action_open

    async def _open(self) -> bool:
        hint = _("A script, a notebook, or the whole command that starts your training, such as torchrun train.py.")
        if job := await self.app.push_screen_wait(PathPrompt(_("Your job"), hint, as_command=job_words)):
            self.typed.insert(0, job)
            self._list_jobs(job)
            self.action_back()
        return bool(job)

    def action_open_and_rehearse(self) -> None:
        async def both() -> None:
            if await self._open():
                self.action_rehearse()

        self.start(both)

    async def _run_on_job(self, workflow: Callable[[list[str], Request, Dialogue], T], *, heals: bool = False) -> T:
        """Run a workflow with the job's words, in the examined environment."""
        job, python = self.job or "", self.diagnosis.case.snapshot.python.executable
        request = replace(self.doctor.request, python=python)
        is_gone = job not in self.typed and not os.path.isfile(job)  # Its name is no line for a shell.
        self.could_start = True
        try:
            return await self.run(
                job, lambda dialogue: workflow([job] if is_gone else job_words(job), request, dialogue), heals=heals
            )
        except InputError:
            self.could_start = False
            raise

    def action_rehearse(self) -> None:
        self.start(self._rehearse)

    async def _rehearse(self) -> None:
        result = await self._run_on_job(
            lambda words, request, dialogue: rehearse(words, RehearsalOptions(python=request.python), dialogue)
        )
        fixes = [finding.fix for finding in result.findings if finding.fix and finding.severity == "error"]
        self.has_cure = any(fix.diff or fix.edits or fix.actions or fix.commands for fix in fixes)
        self.conclude(await asyncio.to_thread(rehearsal_page, result))

    def action_heal_job(self) -> None:
        self.start(self._heal_job)

    async def _heal_job(self) -> None:
        mirrors = self.doctor.mirrors

        def as_typed(words: list[str], request: Request, dialogue: Dialogue) -> JobHealResult:
            command = ("rocm-doctor", "heal", "--python", request.python or "")  # The next step is spelt from it.
            dialogue = dataclasses.replace(dialogue, command=command, operands=("--", *words))
            return heal_job(words, request, JobHealOptions(), mirrors, dialogue)

        result = await self._run_on_job(as_typed, heals=True)
        self.conclude(summary_of(result), fitted=True)
        if result.command_changed and result.status == "applied":
            self.typed.insert(0, result.command)
            self._list_jobs(result.command)
        if result.transaction:
            self.doctor.examine()
