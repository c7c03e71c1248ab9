"""Try the kernels that training uses, and apply a cure."""

from typing import ClassVar

from msgspec.structs import replace
from textual.app import ComposeResult
from textual.binding import Binding, BindingType

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.kernel_trials.plan import KernelOptions
from rocm_doctor.reports.lines import Line, paragraph
from rocm_doctor.tui.pane import Pane
from rocm_doctor.tui.widgets import LinesView
from rocm_doctor.workflows.kernels import kernels


class KernelsPane(Pane):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("k", "start", N_("Try the kernels"))]
    STARTS_SILENTLY = True
    ACTS_ON_MACHINE = ("start",)
    tried = False

    def compose(self) -> ComposeResult:
        what = _(
            "A kernel is the code that computes one operation, such as attention, on your GPU. A faulty one can "
            "crash, hang, or give wrong numbers without any error."
        )
        how = _(
            "Each is tried at the model's own sizes and compared with a reference. If one is wrong, a cure is "
            "searched for. You will be asked before it is applied."
        )
        yield LinesView(_("Kernels"), [*paragraph(what), Line(), *paragraph(how)], id="output")
        yield self.buttons()

    def hint(self) -> str:
        if self.doctor.read_only:
            return _("A snapshot or an image has no kernels to try.")
        return _("Press k to try them again.") if self.tried else _("Press k to try the kernels.")

    def action_start(self) -> None:
        self.start(self._try)

    async def _try(self) -> None:
        request = replace(self.doctor.request, gpus=())
        self.tried = True
        self.output.show([])
        if (await self.converse(lambda dialogue: kernels(request, KernelOptions(apply=True), dialogue))).transaction:
            self.doctor.examine()
