"""The command by which the extension has a cell commented on. It is in no list of commands."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click
import msgspec
from msgspec.structs import replace

from rocm_doctor import __version__
from rocm_doctor.cli import output
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.findings import Finding, Fix
from rocm_doctor.core.i18n import _
from rocm_doctor.display.brief.explanation import brief_explanation_lines
from rocm_doctor.environment.startup import Startup, read_startup
from rocm_doctor.logs.causes import Explanation, explain_scan
from rocm_doctor.logs.scanner import Scan, scan_text
from rocm_doctor.reports.lines import Line, finding_lines, paragraph
from rocm_doctor.rules.pages import pages
from rocm_doctor.system.notebook_kernel import extension_kernel


class _Hooks(msgspec.Struct, frozen=True):
    folders: tuple[str, ...]
    loaded: tuple[Startup, ...]

    @property
    def differ(self) -> bool:
        """The guard does not count: it holds pip and uv, and no cell fails for want of it."""
        on_disk = [read_startup(Path(folder)) for folder in self.folders]
        then, now = ([replace(hook, guard=None) for hook in hooks] for hooks in (self.loaded, on_disk))
        return any(hook != Startup() and (hook not in then or hook not in now) for hook in (*then, *now))


class _News(msgspec.Struct, frozen=True):
    """The `Advice` of notebook/restart.py, with the traceback if the cell failed."""

    stale: tuple[str, ...]
    unseen: tuple[str, ...]
    removed: str | None
    hooks: _Hooks | None
    failure: str | None
    reload_line: str


@click.command(hidden=True)
def notebook() -> int:
    kernel = extension_kernel()
    if not kernel or sys.stdin.isatty():
        raise InputError(_("In a notebook, run this in a cell: %run FOLDER/install.py"))
    news = msgspec.json.decode(sys.stdin.buffer.read(), type=_News)
    reasons = list(_reasons_to_restart(news))
    scan = scan_text(news.failure) if news.failure else None
    # Old code in memory imitates every fault of the packages, but not a full disk or a gated model.
    if scan and reasons and not news.hooks and _is_the_jobs_fault(explain_scan(scan)):
        reasons = []
    if reasons:
        output.show(_restart_lines(reasons, news.reload_line))
    if news.removed:
        message = _(
            "{package} was removed while this kernel ran, and this cell needs it. Do without it, or take the removal "
            "back: `rocm-doctor history` shows whether it was part of a repair."
        )
        output.show(paragraph(message.format(package=news.removed), tone="warning"))
    elif news.failure and news.failure.endswith("No module named 'rocm_doctor'\n"):  # No index has it to install.
        message = _("This kernel has only %rocm_doctor. The Python API needs the package, installed from its folder.")
        output.show(paragraph(message, tone="dim"))
    elif scan and not reasons:
        output.show(_explained(scan))
    elif not reasons:
        ready = _("rocm-doctor {version} is ready. It examines this kernel's Python: {python}")
        output.say(ready.format(version=__version__, python=kernel.python), "ok")
        output.show(paragraph(_("Cells that fail are explained. To find and repair faults, run `rocm-doctor heal`.")))
    return int(bool(reasons))


def _restart_lines(reasons: list[str], reload_line: str) -> Iterator[Line]:
    fix = Fix("manual", _("Restart the kernel."))
    yield from finding_lines(Finding("restart-needed", "warning", " ".join(reasons), fix=fix))
    yield Line("  " + _("This line then loads rocm-doctor again:"), "dim")
    yield Line(f"    {reload_line}", "command")


def _reasons_to_restart(news: _News) -> Iterator[str]:
    if news.stale:
        message = _("{packages} changed on disk after being imported, and this kernel still runs the old code.")
        yield message.format(packages=", ".join(news.stale))
    if news.unseen:
        message = _("{packages} changed on disk, and this kernel still goes by what it found before.")
        yield message.format(packages=", ".join(news.unseen))
    if news.hooks and news.hooks.differ:
        yield _("The variables or cures of this environment changed after this kernel had started.")


def _is_the_jobs_fault(explanation: Explanation) -> bool:
    if not explanation.settled:
        return False
    cause = explanation.faults[0].id
    return pages()[cause].layer == "model" and cause not in ("user-code", "unknown-model")


def _explained(scan: Scan) -> Iterator[Line]:
    explanation = explain_scan(scan)
    first = explanation.faults[0] if explanation.faults else None
    if not first or explanation.unexplained:
        yield Line(_("rocm-doctor knows no cause for this error. %rocm_doctor checks the environment."), "dim")
    elif first.id == "user-code" and not first.source:  # Every typo ends here, so one line must do.
        yield Line(f"rocm-doctor: {first.message}", "dim")
    else:
        from rocm_doctor.attempts.ending import examine_if_possible
        from rocm_doctor.workflows.explain import kernel_log_around

        explanation = explain_scan(scan, examine_if_possible(None), kernel_log=kernel_log_around())
        yield Line("rocm-doctor:", "strong")
        causes = tuple(replace(cause, line_number=None) for cause in explanation.faults)
        yield from brief_explanation_lines(replace(explanation, causes=causes))
