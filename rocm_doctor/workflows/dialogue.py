"""How a workflow talks to whoever runs it: it reports events, and asks for consent."""

import threading
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Literal, TypeAlias

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import command_without_secrets
from rocm_doctor.environment.environment import Environment
from rocm_doctor.reports.lines import Line, paragraph

if TYPE_CHECKING:
    from rocm_doctor.machine.diagnosis import Diagnosis
    from rocm_doctor.smoke.progress import SmokeProgress


@dataclass(frozen=True)
class Progress:
    """What is being done just now."""

    message: str

    def __str__(self) -> str:
        return self.message


@dataclass(frozen=True)
class Notice:
    """Something for the user to read."""

    lines: tuple[Line, ...]
    aside: bool = False  # It is no part of the result, so a terminal puts it on standard error.

    def __str__(self) -> str:
        return "\n".join(line.text for line in self.lines)


@dataclass(frozen=True)
class Diagnosed:
    """The environment was examined, or examined again after a change."""

    diagnosis: "Diagnosis" = field(repr=False)


Event: TypeAlias = "Progress | Notice | Diagnosed | SmokeProgress"


@dataclass(frozen=True)
class Question:
    """`change`: a previewed plan. `consent`: something that is not simply safe. `offer`: something extra."""

    kind: Literal["change", "consent", "download", "offer"]
    text: str
    details: tuple[Line, ...] = ()

    def __str__(self) -> str:
        return "\n".join([*(line.text for line in self.details), self.text])


class Consent(msgspec.Struct, frozen=True):
    """What was agreed to beforehand. `yes` covers previewed changes, and never a fix that needs its own consent."""

    yes: bool = False
    allow_system: bool = False
    download: bool = False
    replace_sdk: bool = False


@dataclass(frozen=True)
class Dialogue:
    consent: Consent = field(default_factory=Consent)
    on_event: Callable[[Event], None] = lambda event: None
    ask: Callable[[Question], bool] | None = None  # None: nobody can answer.
    cancel: threading.Event | None = None
    command: tuple[str, ...] = ()  # What started it, so that a refusal can print the command that would go ahead.

    def with_yes(self, yes: bool) -> "Dialogue":
        return replace(self, consent=msgspec.structs.replace(self.consent, yes=yes))

    def progress(self, message: str) -> None:
        self.on_event(Progress(message))

    def show(self, lines: Iterable[Line], *, aside: bool = False) -> None:
        if shown := tuple(lines):
            self.on_event(Notice(shown, aside))

    @property
    def is_unattended(self) -> bool:
        return self.consent.yes or not self.ask

    def agrees(self, question: Question) -> bool:
        """To something that `yes` does not cover. With `yes`, nobody is waiting to be asked."""
        return bool(self.ask and not self.consent.yes and self.ask(question))

    def approves(self, text: str, details: Iterable[Line], environment: Environment | None = None) -> bool:
        """Preview a change, and get consent to it."""
        system = bool(environment and environment.is_system)
        warning = paragraph(_("This is a system interpreter, which other programs may depend on."), tone="warning")
        lines = (*((*warning, Line()) if system else ()), *details)
        allowed = self.consent.allow_system or not system
        if allowed and self.ask and not self.consent.yes:
            return self.ask(Question("change", text, lines))
        self.show(lines)
        return allowed and self.consent.yes

    def refuse(self, environment: Environment | None = None, *named: str) -> str:
        """Say that nothing was changed, and return the command that would go ahead, or the arguments for the API."""
        needs_system = bool(environment and environment.is_system and not self.consent.allow_system)
        lacking = [*["yes"] * (not self.consent.yes), *["allow_system"] * needs_system, *named]
        if not self.command:
            self.show([Line(_("Nothing was changed."))])
            return ", ".join(f"{name}=True" for name in lacking)
        command, notes = self.command_with(*(f"--{name.replace('_', '-')}" for name in lacking))
        self.show([Line(_("Nothing was changed. To go ahead:")), Line(f"    {command}", "command"), *notes])
        return command

    def command_with(self, *words: str) -> tuple[str, list[Line]]:
        """The command that started it, with more words; and what must be done before it can be run."""
        at = 2 if self.command[1:2] == ("rehearse",) else len(self.command)  # Its last words are the job's.
        command, unset = command_without_secrets([*self.command[:at], *words, *self.command[at:]])
        note = _("First set {name} to the value that you gave. It holds a secret, so it is not shown.")
        return command, [line for name in unset for line in paragraph(note.format(name=name))]
