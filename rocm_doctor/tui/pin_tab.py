"""The chosen wheels and the reasons; export them, or install them."""

from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Container, Vertical
from textual.widgets import OptionList, Static

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.display.pins import pin_lines, written_lines
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.repair.new_environment import InstallOptions
from rocm_doctor.reports.lines import Line
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView, plain
from rocm_doctor.wheels.export_forms import form_of
from rocm_doctor.wheels.pinning import Pin, PinOptions
from rocm_doctor.wheels.profiles import DEFAULT, profiles
from rocm_doctor.workflows.install import install
from rocm_doctor.workflows.pin import pin
from rocm_doctor.workflows.pin_file import pin_file


class PinPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("e", "export", N_("Export")),
        Binding("i", "install", N_("Install")),
        Binding("o", "resolve", N_("Resolve online")),
        Binding("f", "fresh", N_("Fresh build")),
    ]
    ACTS_ON_MACHINE = ("resolve", "install")

    def __init__(self) -> None:
        super().__init__()
        self.profiles = dict(sorted(profiles().items(), key=lambda item: item[0] != DEFAULT))
        self.fresh = False
        self.pin: Pin | None = None

    def compose(self) -> ComposeResult:
        with Container(classes="split"):
            with Vertical(classes="side panel") as side:
                side.border_title = _("Profile")
                yield OptionList(*self.profiles, compact=True)
                yield Static(classes="about")
            yield LinesView(_("Wheels"), id="output")
        yield self.buttons()

    def hint(self) -> str:
        if self.busy:
            return _("Working. Esc cancels.")
        if not self.pin:
            return _("There are no wheels to export or install. The panel says why.")
        if self.doctor.read_only:
            return _("Press e to export these wheels.")
        return _("Press e to export these wheels, or i to install them in a new environment.")

    def can(self, action: str) -> bool:
        diagnosis = self.doctor.diagnosis
        may_choose_afresh = diagnosis and (self.fresh or diagnosis.case.training_gpus)
        return bool(may_choose_afresh if action == "fresh" else diagnosis and self.pin)

    def choice(self, *, offline: bool) -> PinOptions:
        profile = list(self.profiles)[self.query_one(OptionList).highlighted or 0]
        return PinOptions(profile=profile, fresh=self.fresh, offline=offline)

    def show_diagnosis(self, diagnosis: Diagnosis) -> None:
        if not self.busy:
            self.start(lambda: self._choose(offline=True))

    def on_option_list_option_highlighted(self, event: OptionList.OptionHighlighted) -> None:
        profile = list(self.profiles.values())[event.option_index]
        self.query_one(".about", Static).update(plain(_(profile.description), "dim"))
        if self.doctor.diagnosis and not self.using_machine:
            self.start(lambda: self._choose(offline=True))

    def action_fresh(self) -> None:
        self.fresh = not self.fresh
        self.output.border_title = _("Wheels, ignoring the installed torch") if self.fresh else _("Wheels")
        self.start(lambda: self._choose(offline=True))

    def action_resolve(self) -> None:
        self.start(lambda: self._choose(offline=False))

    async def _choose(self, *, offline: bool) -> None:
        app, diagnosis, choice = self.doctor, self.diagnosis, self.choice(offline=offline)
        self.output.show([])
        self.pin = None if offline else self.pin
        self.pin = await self.in_thread(
            lambda cancel: pin(app.request, choice, app.mirrors, self.dialogue(cancel), diagnosis)
        )
        self.output.show(pin_lines(self.pin))

    def action_export(self) -> None:
        self.start(self._export)

    async def _export(self) -> None:
        hint = _("The name decides the format: requirements.txt, pyproject.toml, environment.yml, Dockerfile, …")
        if (chosen := self.pin) and (name := await self.prompt_for_path(_("Export"), hint, "requirements.txt")):
            app, diagnosis, path = self.doctor, self.diagnosis, Path(name).expanduser()
            choice = self.choice(offline=not chosen.resolved and form_of(path) != "pylock")
            written = await self.in_thread(
                lambda cancel: pin_file(app.request, choice, app.mirrors, self.dialogue(cancel), path, known=diagnosis)
            )
            self.output.show(written_lines(written))
            self.notify(_("Wrote {path}").format(path=name), markup=False)

    def action_install(self) -> None:
        self.start(self._install)

    async def _install(self) -> None:
        app, choice = self.doctor, self.choice(offline=False)
        hint = _("The folder for a new virtual environment. The present one is left alone.")
        if not (folder := await self.prompt_for_path(_("Install"), hint, "~/train-env")):
            return
        self.output.show([])
        options = InstallOptions(folder=Path(folder), pin=choice, mirrors=app.mirrors)
        result = await self.converse(lambda dialogue: install(app.request, options, dialogue))
        if result.installed and await self.confirm(
            _("Examine the new environment from now on?"), [Line(result.folder)]
        ):
            app.examine(result.folder)
            app.action_open("diagnose")
