import contextlib
import os
import sys
from functools import partial
from typing import TYPE_CHECKING

import click

from rocm_doctor.cli import options, output
from rocm_doctor.core.i18n import _

if TYPE_CHECKING:
    from rocm_doctor.workflows.run import RunResult


@options.command("rocm-doctor run -- python train.py", runs_a_job=True)
@click.option("--log-only", is_flag=True, help="Explain from the output alone; do not examine this machine.")
@click.option("--watch", is_flag=True, help="Also judge its training as it goes. The job is never stopped or changed.")
@options.python_option
@options.json_option
@options.job_argument
def run(log_only: bool, watch: bool, python: str | None, as_json: bool, command: tuple[str, ...]) -> int:
    """Run a command, and explain it if it fails.

    Its input, output, signals and exit status pass through unchanged. The explanation goes to standard error.
    With --json, so does the command's own output.
    """
    from rocm_doctor.system.supervisor import Unstartable, die_like
    from rocm_doctor.workflows.run import RunResult, run_and_explain

    show = partial(output.show, err=True) if watch else None
    try:
        result = run_and_explain(command, python, log_only, show, spare_stdout=as_json)
    except Unstartable as error:
        result = RunResult(status=error.status, error=str(error))
    for deliver in (_tell, *[output.emit_json] * as_json):
        with contextlib.suppress(Exception, KeyboardInterrupt):
            deliver(result)
    _drop_unwritable_output()
    return die_like(result.returncode)


def _tell(result: "RunResult") -> None:
    if result.error:
        output.say(f"rocm-doctor: {result.error}", err=True)
    if result.explanation:
        from rocm_doctor.display.brief.explanation import brief_explanation_lines
        from rocm_doctor.logs.silent_exits import ending_text

        output.say(f"\nrocm-doctor: {ending_text(result.returncode)}\n", "strong", err=True)
        output.show(brief_explanation_lines(result.explanation), err=True)
    if result.report:
        output.say(_("A redacted report, ready to post: {path}").format(path=result.report), err=True)


def _drop_unwritable_output() -> None:
    """Python exits with 120 if it cannot flush its streams."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
