"""The terminal's side of a workflow's dialogue."""

import sys
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import click

from rocm_doctor.cli import output
from rocm_doctor.cli.page import Page
from rocm_doctor.core.text import shell
from rocm_doctor.reports.lines import Line, next_line, remark_lines, secret_lines
from rocm_doctor.workflows.option_values import gathered

if TYPE_CHECKING:
    from rocm_doctor.core.machine.snapshot import Interpreter
    from rocm_doctor.workflows.dialogue import Dialogue, Event, Question


def terminal(given: Mapping[str, Any], *, aside: bool = False) -> "Dialogue":
    """Make the dialogue for a command's options. With `aside`, it leaves standard output to the caller."""
    from rocm_doctor.cli.progress_bar import ProgressBar
    from rocm_doctor.smoke_run.progress import SmokeProgress
    from rocm_doctor.workflows.dialogue import Consent, Dialogue, Notice, Progress

    context = click.get_current_context()
    page = context.find_object(Page)
    confirm = page.confirm if page and page.can_ask else output.confirm if output.interactive() else None
    bar = ProgressBar()
    context.call_on_close(bar.finish)

    def on_event(event: "Event") -> None:
        if isinstance(event, SmokeProgress):
            bar.show(event)
            return
        bar.finish()
        if isinstance(event, Progress):
            output.say(event.message, "dim", err=True)
        elif isinstance(event, Notice):
            _show(event.values, err=aside or event.aside)

    def ask(question: "Question") -> bool:
        bar.finish()
        _show(question.details, err=not sys.stdout.isatty())
        return bool(confirm and confirm(question.text))

    words = ("rocm-doctor", *sys.argv[1:])
    end = words.index("--") if "--" in words else len(words)
    end = min(end, len(words) - len(context.params.get("command", ())))  # A job's words need no -- before them.
    return Dialogue(gathered(Consent, given), on_event, ask if confirm else None, None, words[:end], words[end:])


def _show(values: Iterable[object], *, err: bool) -> None:
    from rocm_doctor.display.common_events import reported_lines

    output.show(reported_lines(values), err=err)


def for_python(given: Mapping[str, Any], *words: str) -> str:
    """Write a command for the same interpreter."""
    return shell("rocm-doctor", *words, *(("--python", given["python"]) if given.get("python") else ()))


def show_go_ahead(dialogue: "Dialogue") -> None:
    """Show the command that does what a dry run previewed."""
    command, secrets = replace(dialogue, command=tuple(w for w in dialogue.command if w != "--dry-run")).command_with()
    output.show([*secret_lines(secrets), next_line(command)])


def deliver(result: object, as_json: bool, next_step: str | None = None) -> None:
    """End a command whose workflow has reported its result: add the next step, the plots, or the JSON."""
    if next_step and not as_json:
        output.show([Line(), next_line(next_step)])
    if page := click.get_current_context().find_object(Page):
        page.draw(result)
    if as_json:
        output.emit_json(result)


def warn_if_interrupted(python: "Interpreter") -> None:
    """Report a change that was cut short, for a command that only reads."""
    from rocm_doctor.changes.store import interrupted
    from rocm_doctor.environment.environment import Environment

    if interrupted(Environment(python)):
        from rocm_doctor.changes.history import interruption_warning

        output.show(remark_lines(interruption_warning()), err=True)


def warn_if_lost(python: "Interpreter") -> None:
    """Report a history that is gone. One that is merely another user's is no news for a command that only reads."""
    from rocm_doctor.changes.store import Store, is_lost
    from rocm_doctor.environment.environment import Environment

    if any(map(is_lost, (store := Store.of(Environment(python))).absent())):
        from rocm_doctor.changes.history import missing_records

        output.show(remark_lines(*missing_records(store)), err=True)
