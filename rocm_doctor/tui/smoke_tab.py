"""Choose a recipe, watch it train, and read the verdict."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Horizontal, Vertical
from textual.widgets import OptionList, ProgressBar, Sparkline, Static

from rocm_doctor.attempts.job import words_of
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import size
from rocm_doctor.kernel_trials.plan import KernelOptions
from rocm_doctor.reports.lines import Line, finding_lines, paragraph
from rocm_doctor.rows.sources import REGISTRY
from rocm_doctor.smoke_run.outputs.text import gate_lines, measurement_lines, verdict_lines
from rocm_doctor.smoke_run.plan import SmokeOptions, check_inputs
from rocm_doctor.smoke_run.progress import PHASES, SmokeProgress
from rocm_doctor.smoke_run.readiness import sinking_errors
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.tables.recipes import list_recipes
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView, button, plain
from rocm_doctor.workflows.dialogue import Event
from rocm_doctor.workflows.heal import heal
from rocm_doctor.workflows.kernels import kernels
from rocm_doctor.workflows.rehearse import RehearsalOptions, rehearse
from rocm_doctor.workflows.smoke import prove


def result_lines(result: SmokeResult) -> Iterator[Line]:
    """The verdict first: a panel is read from the top, where a terminal is read from the end."""
    yield from verdict_lines(result)
    for finding in result.findings:
        yield from (Line(), *finding_lines(finding))
    if result.folder:
        yield from (Line(), *gate_lines(result), Line(), *measurement_lines(result))
        yield from (Line(), Line(_("Saved in {folder}").format(folder=result.folder), "dim"))


class SmokePane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("s", "start", N_("Start")),
        Binding("k", "kernels", N_("Kernels")),
        Binding("d", "rows", N_("Your rows")),
        Binding("j", "job", N_("Your job")),
        Binding("b", "back", N_("Recipes")),
    ]
    ACTS_ON_MACHINE = ("start", "heal", "kernels", "rows", "job")

    def __init__(self) -> None:
        super().__init__()
        default = _("The tiny Gemma 4 first, then the largest model that fits. Asks before any download.")
        self.recipes = {None: default} | {recipe.name: _(recipe.description) for recipe in list_recipes()}
        self.phase = ""
        self.rows = SmokeOptions()
        self.job = ""

    def compose(self) -> ComposeResult:
        with Vertical(id="live", classes="panel") as live:
            live.border_title = _("Training loss")
            yield Sparkline([], summary_function=lambda losses: sum(losses) / len(losses))
            yield ProgressBar(show_eta=False)
            yield Static(id="figures")
        with Container(classes="split"):
            with Vertical(classes="side panel") as side:
                side.border_title = _("Recipe")
                yield OptionList(*(name or _("Automatic") for name in self.recipes), compact=True)
            yield LinesView(id="output")
        with Horizontal(classes="buttons"):
            yield button(_("Start"), "start", primary=True)
            yield button(_("Kernels"), "kernels")
            yield button(_("Your rows"), "rows")
            yield button(_("Your job"), "job")
            yield button(_("Recipes"), "back")
            yield button(_("Cancel"), "cancel")

    def enter(self) -> None:
        (self.output if self.has_class("-run") else self.query_one(OptionList)).focus()

    def hint(self) -> str:
        if self.doctor.read_only:
            return _("A snapshot cannot train. Run this on the machine itself.")
        if self.has_class("-run"):
            return _("Working. Esc cancels.") if self.busy else _("Press b to choose another recipe.")
        return _("Press s to fine-tune. A recipe takes five minutes at most.")

    def update_actions(self) -> None:
        super().update_actions()
        self.set_class(self.using_machine, "-training")

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return (action != "back" or self.has_class("-run")) and super().check_action(action, parameters)

    @property
    def recipe(self) -> str | None:
        return list(self.recipes)[self.query_one(OptionList).highlighted or 0]

    def on_option_list_option_highlighted(self) -> None:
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

    def action_back(self) -> None:
        self.remove_class("-run")
        self.on_option_list_option_highlighted()
        self.update_actions()
        self.enter()

    def action_start(self) -> None:
        self.start(self._run)

    def action_heal(self) -> None:
        self.start(self._heal)

    def action_kernels(self) -> None:
        self.start(self._kernels)

    def action_rows(self) -> None:
        self.start(self._choose_rows)

    def action_job(self) -> None:
        self.start(self._rehearse)

    async def _rehearse(self) -> None:
        hint = _("The command that starts your training, or a notebook. It runs for a few steps, and leaves no trace.")
        if line := await self.prompt(_("Your job"), hint, self.job):
            self.job, options = line, RehearsalOptions(python=self.diagnosis.report.python)
            self._begin()
            self.output.border_title = plain(line)
            await self.converse(lambda dialogue: rehearse(words_of(line), options, dialogue))

    async def _choose_rows(self) -> None:
        hint = _(
            "A JSON, CSV, TSV, text or Parquet file, or a folder with train and test files. Empty: the recipe's data."
        )
        if name := await self.prompt(_("Your rows"), hint, str(self.rows.data or "")):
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
        self.query_one(Sparkline).data = event.losses
        self.query_one(ProgressBar).update(total=event.total or 1, progress=event.done)
        figures = [
            size(event.done) if event.phase == "download" else f"{event.done}/{event.total}" if event.total else "",
            _("loss {loss:.2f}").format(loss=event.losses[-1]) if event.losses else "",
            _("memory {size}").format(size=size(event.memory_bytes)) if event.memory_bytes else "",
            _("{seconds:.0f} s left").format(seconds=event.seconds_left) if event.losses and event.seconds_left else "",
        ]
        self.query_one("#figures", Static).update(plain("   ".join(filter(None, figures))))

    async def _run(self) -> None:
        app, diagnosis = self.doctor, self.diagnosis
        if errors := sinking_errors(diagnosis.report):
            said = [line for error in errors for line in paragraph(f"{error.id}: {error.message}", tone="error")]
            if not await self.confirm(_("These errors will probably sink the run. Start anyway?"), said):
                return
        options = self._begin()
        result = await self.converse(lambda dialogue: prove(app.request, diagnosis, options, app.mirrors, dialogue))
        self.output.show(result_lines(result))

    async def _heal(self) -> None:
        app, options = self.doctor, self._begin()
        await self.converse(lambda dialogue: heal(app.request, options, app.mirrors, dialogue))

    async def _kernels(self) -> None:
        request = replace(self.doctor.request, gpus=())
        self._begin()
        await self.converse(lambda dialogue: kernels(request, KernelOptions(apply=True), dialogue))

    def _begin(self) -> SmokeOptions:
        self.add_class("-run")
        self.output.show([])
        self.phase = ""
        self.enter()
        return replace(self.rows, recipe=self.recipe, model=self.doctor.request.model)
