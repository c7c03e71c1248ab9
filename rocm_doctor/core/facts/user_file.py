"""What the readers extract from a tutorial. The rules see nothing else."""

from dataclasses import dataclass, field
from typing import NamedTuple

from packaging.requirements import Requirement

from rocm_doctor.core.findings import Location


class Place(NamedTuple):
    location: Location
    text: str  # The line, as written.


class Requested(NamedTuple):
    requirement: Requirement  # With its canonical name.
    place: Place


@dataclass
class PipCommand:
    """One `pip install` or `pip uninstall`, or a requirements file."""

    place: Place
    verb: str = "install"
    uv: bool = False
    wanted: list[Requested] = field(default_factory=list)
    options: list[tuple[str, str]] = field(default_factory=list)  # Long names; the value of a flag is empty.
    unquoted: list[str] = field(default_factory=list)  # Requirements whose < or > the shell would take.

    def has(self, *names: str) -> bool:
        return any(name in names for name, _value in self.options)

    def values(self, *names: str) -> list[str]:
        return [value for name, value in self.options if name in names]


class Dotted(NamedTuple):
    """A name such as torch.bfloat16, or a call of one."""

    name: str


class Setting(NamedTuple):
    """A keyword argument, or an entry of a dictionary."""

    callee: str  # The last part of its name; empty for a dictionary.
    name: str
    value: object  # A constant, a tuple of values, a Dotted, or None when only running the code would tell.
    place: Place
    siblings: dict[str, object]


@dataclass
class UserFile:
    commands: list[PipCommand] = field(default_factory=list)
    settings: list[Setting] = field(default_factory=list)
    calls: list[tuple[str, Place]] = field(default_factory=list)  # Dotted names.
    strings: list[tuple[str, Place]] = field(default_factory=list)  # With the words of shell commands.
    unread: list[tuple[str, Place]] = field(default_factory=list)  # Syntax errors.
