"""A place in a user's file, and the edits that can be made there without disturbing what is around it."""

import json
import re
from collections.abc import Iterable
from typing import Literal, NamedTuple

from msgspec.structs import replace

from rocm_doctor.core.findings import Edit, Location

Syntax = Literal["python", "json", "yaml", "shell", "plain"]
# `branch`: it runs only under a condition that is not known. `guide`: a reader may take it or leave it.
Context = Literal["sure", "branch", "guide"]
Edits = tuple[Edit, ...]


class Spot(NamedTuple):
    """A stretch of a file's text, or of a cell's."""

    file: str
    cell: int | None
    start: int
    end: int
    text: str
    syntax: Syntax = "plain"
    quote: str = '"'  # The kind that can be used here.

    def replaced(self, text: str) -> Edits:
        return (Edit(self.file, self.cell, self.start, self.end, text),)

    def preceded(self, text: str) -> Edits:
        return (Edit(self.file, self.cell, self.start, self.start, text),)

    def followed(self, text: str) -> Edits:
        return (Edit(self.file, self.cell, self.end, self.end, text),)

    def literal(self, value: object) -> str:
        """The value as this syntax writes it, in the quotes that were here."""
        if not isinstance(value, str):
            return repr(value) if self.syntax == "python" else json.dumps(value)
        bare = self.syntax in ("yaml", "shell") and re.fullmatch(r"[\w./@][\w./:=+@,-]*", value)
        quoted = self.text[:1] in ("'", '"')
        if self.syntax == "plain" or (bare and not quoted):
            return value
        quote = self.text[0] if quoted else self.quote
        raw = "r" * (self.syntax == "python" and "\\" in value)
        return f"{raw}{quote}{value}{quote}"


class Place(NamedTuple):
    """A place in a user's file. Each of its edits is empty where the reader could not tell how to make it."""

    location: Location
    text: str  # The line, as written.
    context: Context = "sure"
    value: Spot | None = None  # Where to change the value: at a constant only if nothing else reads that.
    key: Spot | None = None
    whole: Spot | None = None  # What goes when it is removed, with its separator.
    tail: Spot | None = None  # What a new setting may follow.
    joint: str = ""  # What comes between that and the new setting.
    setting: str = ""  # The name of the one that stands here.
    expression: Spot | None = None  # The code that gives the value here, which may be just a name.
    around: tuple[str, str] = ("", "")  # Written before and after a new value that overrides a shared one.
    same_value: tuple[Spot, ...] = ()  # What must change with the value, such as the tokenizer's name.
    same_key: tuple[Spot, ...] = ()  # Where a dictionary is read by this key.
    handover: Edits = ()  # Gives the old value to the others that share it.
    filler: str = ""  # What takes its place when it is removed, if its parent may not be empty.

    def set_to(self, value: object) -> Edits:
        if not self.value:
            return ()
        edits = self.value.replaced(self.value.literal(value).join(self.around))
        edits += tuple(edit for spot in self.same_value for edit in spot.replaced(spot.literal(value)))
        return _meant_for(self.setting, edits) + self.handover

    def respelt(self, pattern: str, new: str) -> Edits:
        """Change one part of a string, and keep the rest as it is written."""
        if not self.value or not (found := re.fullmatch(r"""(["']?)(.*)\1""", self.value.text)):
            return ()
        text, count = re.subn(pattern, new, found[2], count=1)
        bare = self.value.syntax != "shell" or found[1]
        return self.value.replaced(f"{found[1]}{text}{found[1]}" if bare else self.value.literal(text)) * count

    def with_bounds(self, bounds: str) -> Edits:
        """Give a requirement other versions. Its extras and its marker stay."""
        return self.respelt(r"^([\w.-]+\s*(?:\[.*?\])?)\s*\(?[<>=!~][^;]*?(?=\s*(;|$))", rf"\g<1>{bounds}")

    def renamed(self, name: str) -> Edits:
        keys = (self.key, *self.same_key) if self.key else ()
        edits = (edit for key in keys for edit in key.replaced(re.sub(r"\w[\w-]*", name, key.text, count=1)))
        return _meant_for(self.setting, edits)

    def removed(self) -> Edits:
        return _meant_for(self.setting, self.whole.replaced(self.filler)) if self.whole and not self.same_key else ()

    def beside(self, name: str, value: object) -> Edits:
        return self.beside_as_written(name, self.tail._replace(text="").literal(value)) if self.tail else ()

    def beside_as_written(self, name: str, code: str) -> Edits:
        if not self.tail:
            return ()
        form = {"python": "{}={}", "json": '"{}": {}', "shell": "--{} {}"}.get(self.tail.syntax, "{}: {}")
        return _meant_for(name, self.tail.followed(self.joint + form.format(name, code)))


def _meant_for(setting: str, edits: Iterable[Edit]) -> Edits:
    return tuple(replace(edit, setting=setting) for edit in edits)
