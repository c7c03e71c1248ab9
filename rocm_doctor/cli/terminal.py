"""The terminal's side of a workflow's dialogue."""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from rocm_doctor.cli import output
from rocm_doctor.cli.page import Page
from rocm_doctor.core.text import shell
from rocm_doctor.reports.lines import Line, next_line
from rocm_doctor.workflows.option_values import gathered

if TYPE_CHECKING:
    from rocm_doctor.core.machine.snapshot import Interpreter
    from rocm_doctor.workflows.dialogue import Dialogue, Event, Question


def terminal(given: Mapping[str, Any]) -> "Dialogue":
    """`given` are the command's options, with those of consent among them."""
    from rocm_doctor.cli.progress_bar import ProgressBar
    from rocm_doctor.smoke.progress import SmokeProgress
    from rocm_doctor.workflows.dialogue import Consent, Dialogue, Notice, Progress

    context = click.get_current_context()
    page = context.find_object(Page)
    confirm = page.confirm if page and page.can_ask else output.confirm if output.interactive() else None
    bar = context.with_resource(ProgressBar())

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
        return bool(confirm and confirm(question.text))

    command = ("rocm-doctor", *sys.argv[1:])
    return Dialogue(gathered(Consent, given), on_event, ask if confirm else None, command=command)


def for_python(given: Mapping[str, Any], *words: str) -> str:
    """A command for the same interpreter."""
    return shell("rocm-doctor", *words, *(("--python", given["python"]) if given.get("python") else ()))


def show_go_ahead(dialogue: "Dialogue") -> None:
    """After a dry run."""
    command, notes = replace(dialogue, command=tuple(w for w in dialogue.command if w != "--dry-run")).command_with()
    output.show([*notes, next_line(command)])


def deliver(result: object, as_json: bool, next_step: str | None = None) -> None:
    """The workflow has already shown it as text."""
    if next_step and not as_json:
        output.show([Line(), next_line(next_step)])
    if page := click.get_current_context().find_object(Page):
        page.draw(result)
    if as_json:
        output.emit_json(result)


def warn_if_interrupted(python: "Interpreter") -> None:
    """For a command that only reads."""
    from rocm_doctor.changes.store import interrupted
    from rocm_doctor.environment.environment import Environment

    if interrupted(Environment(python)):
        from rocm_doctor.changes.history import interrupted_lines

        output.show(interrupted_lines(), err=True)


def warn_if_lost(python: "Interpreter") -> None:
    """Report a history that is gone. One that is merely another user's is no news for a command that only reads."""
    from rocm_doctor.changes.store import Store, is_lost
    from rocm_doctor.environment.environment import Environment

    if any(map(is_lost, (store := Store.of(Environment(python))).absent())):
        from rocm_doctor.changes.history import absence_lines

        output.show(absence_lines(store), err=True)
