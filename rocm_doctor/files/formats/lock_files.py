"""uv.lock, poetry.lock, pdm.lock and pylock.toml. They are made by a tool, so they are never edited."""

import re
from collections import Counter
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from rocm_doctor.core.files.written_job import InstallCommand, Requested, Switch
from rocm_doctor.core.machine.torch_family import ROCM_SOURCE
from rocm_doctor.core.versions import requirement
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.toml_documents import parse_toml
from rocm_doctor.files.scope import Scope


class _Locked(msgspec.Struct, rename="kebab"):
    name: str
    version: str = ""
    source: dict[str, Any] = {}
    index: str = ""
    resolution_markers: list[str] = []

    @property
    def origin(self) -> str:
        """Return where the package comes from, or nothing for a folder or a repository."""
        return self.index or str(self.source.get("registry") or self.source.get("url") or "")

    @property
    def is_local(self) -> bool:
        return bool(self.source) and not self.origin


class _Lock(msgspec.Struct):
    package: list[_Locked] = []
    packages: list[_Locked] = []


def read_lock(scope: Scope, excerpt: Excerpt) -> None:
    lock = parse_toml(excerpt, _Lock)
    packages = lock.package or lock.packages
    offsets = {found[1]: found.start() for found in re.finditer(r'^name = "(.+)"', excerpt.text, re.MULTILINE)}
    # Of several builds, each is for another platform or extra. ROCm's counts, or else the one for Linux.
    torches = sorted((p for p in packages if p.name == "torch"), key=_preference)[:1]
    counts = Counter(package.name for package in packages)
    command = InstallCommand(excerpt.place(0), tool="lock", opaque=any(torch.is_local for torch in torches))
    for package in (*torches, *(package for package in packages if package.name != "torch")):
        exact = counts[package.name] == 1 or package.name == "torch"
        wanted = requirement(canonicalize_name(package.name) + f"=={package.version}" * bool(exact and package.version))
        if wanted and not package.is_local:
            command.wanted.append(Requested(wanted, excerpt.place(offsets.get(package.name, 0))))
    command.options = [Switch("--index-url", torch.origin, command.place) for torch in torches if torch.origin]
    scope.apart().enter("empty", described=True).commands.append(command)


def _preference(torch: _Locked) -> tuple[bool, ...]:
    text = torch.version + torch.origin
    elsewhere = [re.search(r"== '(win32|darwin|aarch64)'", marker) for marker in torch.resolution_markers]
    return bool(elsewhere) and all(elsewhere), not ROCM_SOURCE.search(text), "cpu" in text, "+" not in torch.version
