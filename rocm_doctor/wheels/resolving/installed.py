"""The packages that a plan finds installed, and what they ask of each other."""

import re
from collections.abc import Collection, Iterable

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.core.versions import parsed, satisfies
from rocm_doctor.environment.distributions import Distribution, needs_of
from rocm_doctor.environment.environment import Environment


class Installed:
    """The installed packages, less those that are leaving and those whose name or version no resolver can read.

    Without an environment only the snapshot speaks, and it leaves out what extras require.
    """

    def __init__(self, environment: Environment | None, case: Case, leaving: Collection[str]) -> None:
        self._everything = case.packages
        found = {
            name: package
            for name, package in case.packages.items()
            if name not in leaving
            and satisfies(package.version, "") is not None
            and re.fullmatch(r"[a-z0-9]+(-[a-z0-9]+)*", name)
        }
        self.versions = {name: package.version for name, package in found.items()}
        self.declared = {
            name: Distribution.of(environment, package).requires if environment else parsed(package.requires)
            for name, package in found.items()
        }
        self.needs = needs_of(self.declared, case.snapshot.python.markers)
        self.pins = {name: list(filter(self.meets, needs)) for name, needs in self.needs.items()}  # These must last.

    def meets(self, needed: Requirement) -> bool:
        installed = self._everything.get(canonicalize_name(needed.name))
        return bool(installed and not needed.url and satisfies(installed.version, needed.specifier))

    def is_library(self, name: str) -> bool:
        """Tell whether a package was installed on another's behalf. Applications and torch's users never move."""
        builds_on_torch = any(in_family(needed.name) for needed in self.needs[name])
        return not builds_on_torch and any(pin.name == name for pins in self.needs.values() for pin in pins)


def closure(case: Case, names: Iterable[str]) -> set[str]:
    """The installed packages among `names`, and those that they need."""
    found: set[str] = set()
    waiting = list(names)
    while waiting:
        name = waiting.pop()
        if name in case.packages and name not in found:
            found.add(name)
            waiting += [needed.name for needed in case.requirements_of(case.packages[name])]
    return found
