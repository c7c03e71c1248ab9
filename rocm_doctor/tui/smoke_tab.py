"""Choose a recipe, watch it train, and read the verdict."""

import math
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.widgets import OptionList, ProgressBar, Sparkline, Static

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import size
from rocm_doctor.display.brief.results import summary_of
from rocm_doctor.reports.lines import Line, paragraph
from rocm_doctor.rows.sources import REGISTRY
from rocm_doctor.smoke_run.plan import SmokeOptions, check_inputs
from rocm_doctor.smoke_run.progress import PHASES, SmokeProgress, download_status
from rocm_doctor.smoke_run.readiness import sinking_errors
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.tables.recipes import list_recipes
from rocm_doctor.tui.run_pane import RunPane
from rocm_doctor.tui.widgets import LinesView, plain
from rocm_doctor.workflows.dialogue import Dialogue, Event
from rocm_doctor.workflows.heal import HealResult, heal
from rocm_doctor.workflows.smoke import prove


class SmokePane(RunPane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "start", N_("Start")),
        Binding("d", "rows", N_("Your rows")),
        Binding("b", "back", N_("Recipes")),
        Binding("k", "kernels", N_("Kernels"), show=False),
        Binding("j", "job", N_("Your job"), show=False),
    ]
    ACTS_ON_MACHINE = ("start", "kernels", "rows", "job")

    def __init__(self) -> None:
        super().__init__()
        default = _("The tiny Gemma 4 first, then the largest model that fits. Asks before any download.")
        self.recipes = {None: default} | {recipe.name: _(recipe.description) for recipe in list_recipes()}
        self.phase = ""
        self.rows = SmokeOptions()

    def compose(self) -> ComposeResult:
        with Vertical(id="live", classes="panel"):
            yield Sparkline([], summary_function=lambda losses: sum(losses) / len(losses))
            with Horizontal():
                yield ProgressBar(show_eta=False)
                yield Static(id="figures")
        with Container(classes="split"):
            with Vertical(classes="side panel") as side:
                side.border_title = _("Recipe")
                yield OptionList(*(name or _("Automatic") for name in self.recipes), compact=True)
            yield LinesView(id="output")
        yield self.buttons()

    def hint(self) -> str:
        if self.doctor.read_only:
            return _("A snapshot cannot train. Run this on the machine itself.")
        if self.showing_run:
            return self.step_hint() or _("Press b to choose another recipe.")
        return _("Press s to fine-tune. A recipe takes five minutes at most.")

    def update_actions(self) -> None:
        super().update_actions()
        if not self.using_machine:
            self.remove_class("-counting", "-charting")

    @property
    def recipe(self) -> str | None:
        return list(self.recipes)[self.query_one(OptionList).highlighted or 0]

    def on_option_list_option_highlighted(self) -> None:
        if not self.showing_run:
            self.show_choice()

    def show_choice(self) -> None:
        method = _(
            "A falling loss proves little, so each of these is judged by itself: the device, the loaded weights, the "
            "gradients against the CPU's, the scores on rows that were not trained on, and the saved adapter."
        )
        self.output.border_title = plain(self.recipe or _("Automatic"))
        data = _("Data: {data}").format(data=self.rows.data or _("the recipe's. Press d to give your own."))
        self.output.show(
            [*paragraph(self.recipes[self.recipe], tone="strong"), Line(), Line(data), Line(), *paragraph(method)]
        )

    async def on_option_list_option_selected(self) -> None:
        await self.run_action("start")

    def action_start(self) -> None:
        self.start(self._run)

    def action_heal(self) -> None:
        self.start(self._heal)

    async def action_kernels(self) -> None:
        await self.doctor.action_do("kernels", "start")

    def action_rows(self) -> None:
        self.start(self._choose_rows)

    async def action_job(self) -> None:
        await self.doctor.action_do("job", "open_and_rehearse")

    async def _choose_rows(self) -> None:
        hint = _(
            "A JSON, CSV, TSV, text or Parquet file, or a folder with train and test files. Empty: the recipe's data."
        )
        if name := await self.prompt_for_path(_("Your rows"), hint, str(self.rows.data or "")):
            rows = SmokeOptions(data=(path := Path(name).expanduser()))
            if (path / REGISTRY).is_file() or path.name == REGISTRY:
                hint = _("Which data sets of its dataset_info.json? Empty: the only one, or the folder's train file.")
                rows = replace(rows, dataset=await self.prompt(_("Your rows"), hint, self.rows.dataset or "") or None)
            check_inputs(rows)
            if not rows.dataset:
                hint = _("Its columns, such as text=body,label=kind. Empty: they have usual names.")
                rows = replace(rows, columns=await self.prompt(_("Your rows"), hint, self.rows.columns or "") or None)
                check_inputs(rows)
            self.rows = rows
        elif name == "":
            self.rows = SmokeOptions()
        self.action_back()

    def show_event(self, event: "Event") -> None:
        if not isinstance(event, SmokeProgress):
            super().show_event(event)
            return
        phase = f"{event.recipe}: {_(PHASES[event.phase])}"
        if phase != self.phase:
            self.output.add([Line(phase, "dim")])
        self.phase = phase
        self.set_class(bool(event.total or event.download), "-counting")
        self.set_class(len(event.losses) > 1, "-charting")
        self.query_one("#live").border_title = plain(_("Training loss") if len(event.losses) > 1 else phase)
        self.query_one(Sparkline).data = [loss for loss in event.losses if math.isfinite(loss)]
        self.query_one(ProgressBar).update(total=event.total or 1, progress=event.done)
        figures = [
            size(event.done) if event.phase == "download" else f"{event.done}/{event.total}" if event.total else "",
            _("loss {loss:.2f}").format(loss=event.losses[-1]) if event.losses else "",
            _("memory {size}").format(size=size(event.memory_bytes)) if event.memory_bytes else "",
            _("{seconds:.0f} s left").format(seconds=event.seconds_left) if event.losses and event.seconds_left else "",
            download_status(event),
        ]
        self.query_one("#figures", Static).update(plain("   ".join(filter(None, figures))))

    async def _run(self) -> None:
        app, diagnosis = self.doctor, self.diagnosis
        if errors := sinking_errors(diagnosis.report):
            said = [line for error in errors for line in paragraph(f"{error.id}: {error.message}", tone="error")]
            if not await self.confirm(_("These errors will probably sink the run. Start anyway?"), said):
                return
        options, title = self._options(), self.recipe or _("Automatic")
        self._conclude(
            await self.run(title, lambda dialogue: prove(app.request, diagnosis, options, app.mirrors, dialogue))
        )

    async def _heal(self) -> None:
        app, options, choices = self.doctor, self._options(), dict(self.doctor.fix_choices)

        def whole_job(dialogue: Dialogue) -> HealResult:
            return heal(app.request, options, app.mirrors, dialogue, choices=choices)

        self._conclude(await self.run(_("Heal"), whole_job, heals=True))

    def _options(self) -> SmokeOptions:
        self.phase = ""
        return replace(self.rows, recipe=self.recipe, model=self.doctor.request.model)

    def _conclude(self, result: SmokeResult | HealResult) -> None:
        if isinstance(result, SmokeResult):
            self.transcript.add([result])  # Only `heal` reports it.
        self.conclude(summary_of(result), fitted=True)
        self.doctor.step_after_run = self.step
