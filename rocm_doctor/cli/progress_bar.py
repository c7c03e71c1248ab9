"""A smoke run's progress on standard error: a line for each phase, and on a terminal one that is redrawn."""

import os
import shutil
import sys
import time

import click

from rocm_doctor.cli import output
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size
from rocm_doctor.reports.lines import cells, pad
from rocm_doctor.smoke.outputs.text import sparkline
from rocm_doctor.smoke.progress import PHASES, SmokeProgress

BAR_WIDTH = 12
REDRAW_SECONDS, LOG_SECONDS = 0.1, 10.0


def status(event: SmokeProgress) -> str:
    parts = []
    if event.total:
        filled = BAR_WIDTH * event.done // event.total
        parts.append("█" * filled + "░" * (BAR_WIDTH - filled))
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


class ProgressBar:
    def __init__(self) -> None:
        self.redraws = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.heading = ""
        self.shown_at = 0.0
        self.drawn = 0  # The width of the line that is redrawn.

    def __enter__(self) -> "ProgressBar":
        return self

    def __exit__(self, *exception: object) -> None:
        self.finish()

    def finish(self) -> None:
        if self.heading:
            self.clear()
            output.say(err=True)
        self.heading = ""

    def clear(self) -> None:
        if self.drawn:
            self.redraw("")
            click.echo("\r", nl=False, err=True)

    def redraw(self, text: str) -> None:
        """Cover the last line with spaces, since a notebook knows no escape that erases."""
        click.echo(f"\r{pad(text, self.drawn)}", nl=False, err=True)
        self.drawn = cells(text)

    def show(self, event: SmokeProgress) -> None:
        detail = event.detail if event.phase in ("download", "data", "import") else ""
        heading, now = (
            f"{event.recipe}: {_(PHASES[event.phase])}" + (f" · {detail}" if detail else ""),
            time.monotonic(),
        )
        if heading != self.heading:
            self.clear()
            output.say(heading, "dim", err=True)
            self.heading, self.shown_at = heading, now
        elif self.redraws and now - self.shown_at >= REDRAW_SECONDS:
            self.redraw(f"  {status(event)[: shutil.get_terminal_size().columns - 8]}")
            self.shown_at = now
        elif now - self.shown_at >= LOG_SECONDS and (line := status(event)):
            output.say(f"  {line}", "dim", err=True)
            self.shown_at = now
