"""A smoke run's progress on standard error: a line for each phase, and on a terminal a bar."""

import os
import sys
import time
from typing import TYPE_CHECKING

from rocm_doctor.cli import output
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size
from rocm_doctor.reports.lines import pad
from rocm_doctor.smoke_run.outputs.text import sparkline
from rocm_doctor.smoke_run.progress import PHASES, SmokeProgress
from rocm_doctor.system.notebook_kernel import in_a_cell

if TYPE_CHECKING:
    from rich.progress import Progress

BAR_WIDTH, CELL_WIDTH = 12, 70
LOG_SECONDS = 10.0  # Between lines, where nothing can be redrawn.


def status(event: SmokeProgress) -> str:
    parts = []
    if event.phase == "download":
        parts.append(size(event.done) + (f" / {size(event.total)}" if event.total else ""))
    elif event.losses:
        loss = _("loss {loss:.2f}").format(loss=event.losses[-1])
        parts += [f"{event.done}/{event.total}", f"{sparkline(event.losses, 16)} {loss}"]
    if event.memory_bytes:
        parts.append(size(event.memory_bytes))
    if event.losses and event.seconds_left is not None:
        parts.append(_("{seconds:.0f} s left").format(seconds=event.seconds_left))
    return "  ".join(parts)


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress

    columns = (" ", BarColumn(BAR_WIDTH), "{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False, redirect_stderr=False)
    bar.add_task("", total=None)
    bar.start()
    return bar


class ProgressBar:
    def __init__(self) -> None:
        self.redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.heading, self.logged_at = "", 0.0
        self.bar: Progress | None = None

    def finish(self) -> None:
        if self.heading:
            self._begin("")

    def _begin(self, heading: str) -> None:
        if self.bar:
            self.bar.stop()
        elif self.heading and self.redraws and in_a_cell():
            output.write(f"\r  {' ' * CELL_WIDTH}\r", err=True)
        output.say(heading, "dim" if heading else None, err=True)
        self.heading, self.logged_at, self.bar = heading, time.monotonic(), None

    def show(self, event: SmokeProgress) -> None:
        detail = f" · {event.detail}" if event.detail and event.phase in ("download", "data", "import") else ""
        if (heading := f"{event.recipe}: {_(PHASES[event.phase])}{detail}") != self.heading:
            self._begin(heading)
        elif self.redraws and in_a_cell():  # A notebook knows no escape that erases, and rich needs one.
            output.write(f"\r  {pad(status(event), CELL_WIDTH)}", err=True)
        elif self.redraws:
            self.bar = self.bar or _new_bar()
            self.bar.update(self.bar.task_ids[0], description=status(event), completed=event.done, total=event.total)
        elif time.monotonic() - self.logged_at >= LOG_SECONDS and (line := status(event)):
            output.say(f"  {line}", "dim", err=True)
            self.logged_at = time.monotonic()
