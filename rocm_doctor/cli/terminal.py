"""The terminal's side of a workflow's dialogue."""

import sys
from typing import TYPE_CHECKING

import click

from rocm_doctor.cli import output

if TYPE_CHECKING:
    from rocm_doctor.core.facts.snapshot import Interpreter
    from rocm_doctor.workflows.dialogue import Dialogue, Event, Question


def terminal(*, yes: bool = False, allow_system: bool = False, download: bool = False) -> "Dialogue":
    from rocm_doctor.cli.progress_bar import ProgressBar
    from rocm_doctor.proof.progress import SmokeProgress
    from rocm_doctor.workflows.dialogue import Consent, Dialogue, Notice, Progress

    bar = click.get_current_context().with_resource(ProgressBar())

    def on_event(event: "Event") -> None:
        if isinstance(event, SmokeProgress):
            bar.show(event)
            return
        bar.finish()
        if isinstance(event, Progress):
            output.say(event.message, "dim", err=True)
        elif isinstance(event, Notice):
            output.show(event.lines, err=event.aside)

    def ask(question: "Question") -> bool:
        bar.finish()
        output.show(question.details, err=not sys.stdout.isatty())
        return output.confirm(question.text)

    consent, command = Consent(yes, allow_system, download), ("rocm-doctor", *sys.argv[1:])
    return Dialogue(consent, on_event, ask if output.interactive() else None, command=command)


def warn_if_interrupted(python: "Interpreter") -> None:
    """For a command that only reads."""
    from rocm_doctor.changes.history import interrupted_lines
    from rocm_doctor.changes.store import interrupted
    from rocm_doctor.environment.environment import Environment

    if interrupted(Environment(python)):
        output.show(interrupted_lines(), err=True)
