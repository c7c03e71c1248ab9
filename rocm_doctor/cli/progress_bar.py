"""Progress on standard error: one line that is redrawn and goes, or with --verbose a line for each phase."""

import os
import sys
import time
from typing import TYPE_CHECKING

from rocm_doctor.cli import output
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size
from rocm_doctor.display.brief.layout import COLUMNS, clipped
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, pad
from rocm_doctor.smoke_run.outputs.text import sparkline
from rocm_doctor.smoke_run.progress import PHASES, SmokeProgress, download_status
from rocm_doctor.system.notebook_kernel import in_a_cell
from rocm_doctor.workflows.dialogue import Progress as Message

if TYPE_CHECKING:
    from rich.progress import Progress

BAR_WIDTH, CELL_WIDTH = 12, 70
LOG_SECONDS = 10.0  # Between lines, where nothing can be redrawn.
SPARSE_SECONDS = (0, 30, 240)  # When a brief command writes its few lines there.


def status(event: SmokeProgress) -> str:
    parts = []
    if event.phase == "download":
        parts.append(size(event.done) + (f" / {size(event.total)}" if event.total else ""))
    elif event.losses:
        loss = _("loss {loss:.2f}").format(loss=event.losses[-1])
        parts += [f"{event.done}/{event.total}", loss if event.download else f"{sparkline(event.losses, 8)} {loss}"]
    if download := download_status(event):  # A line has no room for both this and the rest.
        return "  ".join([*parts, download])
    if event.memory_bytes:
        parts.append(size(event.memory_bytes))
    if event.losses and event.seconds_left is not None:
        parts.append(_("{seconds:.0f} s left").format(seconds=event.seconds_left))
    return "  ".join(parts)


def _new_bar() -> "Progress":
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn
    from rich.table import Column

    text = TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1))
    columns = (BarColumn(BAR_WIDTH), TimeElapsedColumn(), text)
    bar = Progress(
        *columns,
        console=Console(stderr=True),
        transient=True,
        expand=True,
        refresh_per_second=4,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    bar.add_task("", total=None)
    bar.start()
    return bar


def _can_redraw() -> bool:
    return sys.stderr.isatty() and os.environ.get("TERM") != "dumb"


def _heading(event: SmokeProgress) -> str:
    detail = f" · {event.detail}" if event.detail and event.phase in ("download", "data", "import") else ""
    return f"{event.recipe}: {_(PHASES[event.phase])}{detail}"


class StatusLine:
    """What is being done just now. It leaves nothing on a terminal or in a cell, and a few lines in a log."""

    def __init__(self) -> None:
        self.stage, self.began, self.rows_left_behind, self.in_cell = "", time.monotonic(), 0, False
        self.bar: Progress | None = None

    def show(self, event: Message | SmokeProgress) -> None:
        if isinstance(event, Message):
            words, done, total = (self.stage, event.message.strip()), 0, None
        else:  # A row has room for the figures or for the stage.
            figures = status(event)
            words = (_(PHASES[event.phase]), figures) if figures else (self.stage, _heading(event))
            done, total = event.done, event.total
        text = spelt(clipped(Line(" · ".join(filter(None, words)).replace("\n", " "))))
        if not _can_redraw():
            if any(time.monotonic() - self.began >= due for due in SPARSE_SECONDS[self.rows_left_behind :]):
                output.say(text, "dim", err=True)
                self.rows_left_behind += 1
        elif in_a_cell():
            output.write(f"\r{pad(text, COLUMNS)}", err=True)
            self.in_cell = True
        else:
            self.bar = self.bar or _new_bar()
            self.bar.tasks[0].total = total  # `update` cannot take a total away.
            self.bar.tasks[0].finished_time = None
            self.bar.update(self.bar.task_ids[0], description=text, completed=done)

    def finish(self) -> None:
        if self.bar:
            self.bar.stop()
        elif self.in_cell:
            output.write(f"\r{' ' * COLUMNS}\r", err=True)
        self.bar, self.in_cell = None, False


class ProgressBar:
    def __init__(self) -> None:
        self.redraws = _can_redraw()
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
        if (heading := _heading(event)) != self.heading:
            self._begin(heading)
        elif self.redraws and in_a_cell():  # A notebook knows no escape that erases, and rich needs one.
            output.write(f"\r  {pad(status(event), CELL_WIDTH)}", err=True)
        elif self.redraws:
            self.bar = self.bar or _new_bar()
            self.bar.update(self.bar.task_ids[0], description=status(event), completed=event.done, total=event.total)
        elif time.monotonic() - self.logged_at >= LOG_SECONDS and (line := status(event)):
            output.say(f"  {line}", "dim", err=True)
            self.logged_at = time.monotonic()
