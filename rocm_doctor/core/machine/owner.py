"""The project whose tool rebuilds the environment from a file, and what its next sync would install."""

from typing import Literal

import msgspec

from rocm_doctor.core.versions import PackageChange

OwnerTool = Literal["uv", "poetry", "pdm", "conda"]
LOCKS: dict[OwnerTool, str] = {"uv": "uv.lock", "poetry": "poetry.lock", "pdm": "pdm.lock"}
CONDA = "conda"  # The source of a package from any of conda's channels.
_SYNCS = {"uv": "uv sync", "poetry": "poetry sync", "pdm": "pdm sync --clean", "conda": "conda env update"}


class Synced(msgspec.Struct, frozen=True, omit_defaults=True):
    """A package that a sync would install on this machine."""

    name: str
    version: str = ""  # Empty where no lock has settled it.
    specifier: str | None = None  # None where the user's files do not name it.
    source: str = ""  # Empty for PyPI, and where the lock does not say.
    optional: bool = False  # Only an extra or a group that is not synced by default brings it.


class Owner(msgspec.Struct, frozen=True, kw_only=True):
    tool: OwnerTool
    file: str  # pyproject.toml or environment.yml.
    lock: str | None = None
    parts: tuple[str, ...] = ()  # The pyproject.toml of each member of a workspace, or included requirements files.
    installs: tuple[Synced, ...] = ()
    exact: bool = False  # The lock is current, and a sync removes every package that is not in it.
    repaired: tuple[PackageChange, ...] = ()  # By the doctor's standing changes, oldest first.

    @property
    def sync_command(self) -> str:
        return _SYNCS[self.tool]

    @property
    def files(self) -> tuple[str, ...]:
        return (self.file, *self.parts, *filter(None, [self.lock]))

    def syncs(self, name: str) -> list[Synced]:
        return [synced for synced in self.installs if synced.name == name]
