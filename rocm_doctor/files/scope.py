"""What is known at one point of a file: its variables, the environment in use, and where its other files lie."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.files.places import Place, Spot
from rocm_doctor.core.files.written_job import Base, Image, InstallCommand, Setting, Setup, WrittenJob
from rocm_doctor.files.excerpt import Excerpt, Malformed, Unit
from rocm_doctor.files.saved_files import SavedFiles
from rocm_doctor.tables.tutorials import known_image

UNKNOWN = "$?"  # A word keeps a $ wherever only running it would tell.
LONGEST_VALUE = 4096
DEEPEST = 8
MOST_READINGS = 20  # Of one file, which many commands may run with other options.
_VARIABLE = re.compile(r"\$(?:(\w+)|\{(\w+)(?:(:?[-=+?])((?:[^{}]|\{\w+\})*))?\})")
_EXPORTS = re.compile(r"\b(export|ENV|declare -x)\s")


class Word(NamedTuple):
    text: str
    place: Place
    inner: Callable[[], Excerpt] | None = None  # Its text, to be read as code.
    redirects: bool = False  # It has a < or > outside quotes.


def _has_one_reader(name: str, assignment: Place, unit: Unit) -> bool:
    """Tell whether only one place reads a variable. Any program may read one that is exported, or set elsewhere."""
    if not assignment.value or (assignment.value.file, assignment.value.cell) != (unit.file, unit.cell):
        return False
    return unit.words[name] <= 2 and not _EXPORTS.search(assignment.text) and not unit.passes_variables_on


@dataclass
class Shared:
    """What all the files of a job share."""

    job: WrittenJob
    files: SavedFiles
    readers: Mapping[str, Callable[["Scope", Excerpt], None]]
    readings: dict[str, int] = field(default_factory=dict)


@dataclass
class Scope:
    shared: Shared
    setup: Setup
    folders: list[Path]  # Where the files that it names are looked for.
    variables: dict[str, Word] = field(default_factory=dict)
    named: dict[str, Path | Excerpt] = field(default_factory=dict)  # Files that it copies or writes, by last name.
    arguments: dict[str, Setting] = field(default_factory=dict)  # Of the command that runs it.
    environments: dict[str, Setup] = field(default_factory=dict)  # Those that the file has made, by name.
    active: str = ""  # The name of the environment that is activated.
    outer: Setup | None = None  # What the commands acted on before any was.
    instruction: Spot | None = None  # The start of the Dockerfile's RUN that is being read.
    depth: int = 0

    @property
    def job(self) -> WrittenJob:
        return self.shared.job

    def enter(self, base: Base, image: Image | None = None, *, described: bool | None = None) -> Setup:
        """Have what follows act on another environment."""
        self.setup = Setup(self.setup.file, base, self.setup.described if described is None else described, image)
        self.job.setups.append(self.setup)
        self.environments, self.active, self.outer = {}, "", None
        return self.setup

    def enter_image(self, image: Image) -> Setup:
        return self.enter(known_image(image.name).base, image)

    def apart(self) -> "Scope":
        """Copy the scope for a child process, which changes nothing here."""
        return replace(self, variables=dict(self.variables), folders=list(self.folders))

    def may_install(self, place: Place) -> None:
        self.setup.commands.append(InstallCommand(place, opaque=True))

    def expanded(self, text: str) -> str:
        """A variable that the file does not set takes its default."""

        def value(found: re.Match[str]) -> str:
            word, operator = self.variables.get(found[1] or found[2]), (found[3] or " ")[-1]
            if operator == "+":
                return UNKNOWN if not word or "$" in word.text else word.text and self.expanded(found[4])
            if operator in "-=" and not (word and word.text):
                return self.expanded(found[4])
            return word.text if word else found[0]

        text = _VARIABLE.sub(value, text) if "$" in text and len(text) <= LONGEST_VALUE else text
        return text if len(text) <= LONGEST_VALUE else UNKNOWN

    def word(self, written: str, place: Place, unit: Unit) -> Word:
        """Read a word. One that is just a variable has its value where that is set, unless others may read it too."""
        lone = re.fullmatch(r"\$\{?(\w+)\}?", written)
        variable = self.variables.get(lone[1]) if lone else None
        if lone and variable and _has_one_reader(lone[1], variable.place, unit):
            place = place._replace(value=variable.place.value)
        return Word(self.expanded(written), place)

    def find(self, name: str) -> Excerpt | None:
        """A file that is not there is no fault: tutorials clone the repository that has it."""
        found = self.named.get(Path(name).name)
        if isinstance(found, Excerpt):
            del self.named[Path(name).name]
            return found
        paths = [found] if found else [folder / name for folder in self.folders]
        path = next(filter(os.path.isfile, paths), None)
        if not path or "$" in name or self.depth >= DEEPEST:
            return None
        if self.shared.readings.get(self.shared.files.name(path), 0) >= MOST_READINGS:
            return None
        try:
            return self.open(path)
        except InputError as error:
            self.job.passed_over.append((str(path), str(error)))
            return None

    def open(self, path: Path) -> Excerpt:
        text, name = self.shared.files.text(path), self.shared.files.name(path)
        self.shared.readings[name] = self.shared.readings.get(name, 0) + 1
        return Unit(name, None, text).excerpt()

    def read(self, kind: str, excerpt: Excerpt) -> None:
        """A part of a file, or a file that another names. If it is malformed, the rest is still judged."""
        self.depth += 1
        try:
            if self.depth <= DEEPEST and kind in self.shared.readers:
                self.shared.readers[kind](self, excerpt)
        except Malformed as error:
            self.unread(error.reason, error.place)
        finally:
            self.depth -= 1

    def follow(self, name: str, by: Place, kind: str | None = None) -> bool:
        if not (kind := kind or kind_of(name)) or not (excerpt := self.find(name)):
            return False
        self.read(kind, excerpt.within("branch" if by.context == "branch" else "sure"))
        return True

    def unread(self, reason: str, place: Place) -> None:
        if place.context == "sure":  # A guide shows fragments.
            self.job.unread.append((reason, place))
