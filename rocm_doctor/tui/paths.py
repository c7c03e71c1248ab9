"""A question whose answer is a path, or a command with paths in it, and that Tab completes."""

import os
import re
from collections.abc import Callable
from typing import ClassVar, NamedTuple

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input, Static

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import N_
from rocm_doctor.tui.dialogs import Prompt
from rocm_doctor.tui.widgets import plain

MOST_SHOWN = 60
_LAST_WORD = re.compile(r"(?:\\.|[^\s=\\])*$")


class Completion(NamedTuple):
    name: str
    text: str  # The whole answer, with that name in it.


def names_after(path: str) -> list[str]:
    """List the names that continue a path's last part. A folder's has a slash, and hidden ones wait for their dot."""
    folder, start = os.path.split(path)
    try:
        with os.scandir(os.path.expanduser(folder) or ".") as entries:
            found = [entry for entry in entries if entry.name.startswith(start) and entry.name.isprintable()]
    except (OSError, ValueError):
        return []
    return sorted(entry.name + "/" * os.path.isdir(entry) for entry in found if start or entry.name[0] != ".")


def completions(text: str, *, in_command: bool = False) -> list[Completion]:
    """Complete a path, or else the last word of a command, where it is escaped for a shell."""
    typed = len(os.path.basename(text))
    if (names := names_after(text)) or not in_command or not (word := _LAST_WORD.search(text)):
        return [Completion(name, text + name[typed:]) for name in names]
    path = re.sub(r"\\(.)", r"\1", word[0])
    typed = len(os.path.basename(path))
    return [Completion(name, text + re.sub(r"[^\w./+-]", r"\\\g<0>", name[typed:])) for name in names_after(path)]


class PathPrompt(Prompt):
    """Tab adds what all matches share, and then goes through them."""

    BINDINGS: ClassVar[list[BindingType]] = [Binding("tab", "complete", N_("Complete"))]

    def __init__(
        self, heading: str, hint: str, value: str = "", *, as_command: Callable[[str], object] | None = None
    ) -> None:
        """`as_command` allows a command, and raises InputError for one that must be corrected."""
        super().__init__(heading, hint, value)
        self.as_command = as_command
        self.matches: list[Completion] = []
        self.offered: Completion | None = None

    def body(self) -> ComposeResult:
        yield from super().body()
        yield Static(id="matches")

    def on_mount(self) -> None:
        self.on_input_changed()

    def on_input_changed(self) -> None:
        text = self.query_one(Input).value
        if not (self.offered and self.offered.text == text):
            self.offered = None
            self.matches = [
                match for match in completions(text, in_command=bool(self.as_command)) if match.text != text
            ]
        first = self.matches.index(self.offered) if self.offered else 0
        names = [
            plain(match.name, "command" if match is self.offered else "dim")
            for match in self.matches[first:][:MOST_SHOWN]
        ]
        self.query_one("#matches", Static).update(plain("   ").join(names))
        self.refresh_bindings()

    def on_input_submitted(self, event: Input.Submitted) -> None:
        try:
            if self.as_command:
                self.as_command(event.value.strip())
        except InputError as error:
            event.prevent_default()  # The dialog stays, with its text.
            self.query_one("#matches", Static).update(plain(str(error), "error"))

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        return action != "complete" or bool(self.matches)

    def action_complete(self) -> None:
        self.on_input_changed()  # Tab may come before the news of the last character.
        field = self.query_one(Input)
        shared = os.path.commonprefix([match.text for match in self.matches])  # noqa: RUF071 (by character)
        text = shared.removesuffix("\\")
        if self.matches and (self.offered or text == field.value):
            at = self.matches.index(self.offered) + 1 if self.offered else 0
            self.offered = self.matches[at % len(self.matches)]
            text = self.offered.text
        field.value = text or field.value
        field.action_end()
