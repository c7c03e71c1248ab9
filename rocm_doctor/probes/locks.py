"""Read from the lock of uv, Poetry or PDM which packages a sync installs on this machine."""

import re
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import Any

import msgspec
from packaging.markers import Marker
from packaging.utils import canonicalize_name

from rocm_doctor.core.machine.owner import OwnerTool, Synced
from rocm_doctor.core.redaction import hide_secrets

# The lists of files and hashes are nineteen twentieths of a lock, and parsing them would take a second.
_FILE_LISTS = re.compile(r"\n(?:wheels|files) = \[(?:\n[ \t].*)*\n\]|\nsdist = \{.*")
_USUAL_GROUPS = {"main", "default", "dev"}
_LOCAL_KEYS = ("editable", "virtual", "directory", "path")


class _Edge(msgspec.Struct):
    name: str
    version: str | None = None
    source: dict[str, Any] | None = None
    extra: list[str] = []
    marker: str = ""


class _Locked(msgspec.Struct, rename="kebab"):
    name: str
    version: str = ""
    source: dict[str, Any] = {}
    path: str = ""  # PDM's.
    url: str = ""
    dependencies: Any = ()  # Only uv's are read.
    optional_dependencies: dict[str, list[_Edge]] = {}
    dev_dependencies: dict[str, list[_Edge]] = {}
    metadata: dict[str, Any] = {}
    optional: bool = False
    groups: list[str] = []
    marker: str = ""
    markers: str | dict[str, str] = ""

    @property
    def local_path(self) -> str:
        """Return the package's path, if it is a folder or a file on this machine."""
        poetrys = self.source.get("url") if self.source.get("type") in ("directory", "file") else None
        return str(next(filter(None, (*map(self.source.get, _LOCAL_KEYS), poetrys, self.path)), ""))

    def synced(self, optional: bool) -> Synced:
        origin = next(filter(None, (*map(self.source.get, ("registry", "url", "git")), self.url, self.local_path)), "")
        source = "" if "://pypi.org/" in origin else hide_secrets(origin)
        return Synced(canonicalize_name(self.name), self.version, source=source, optional=optional)


class _Manifest(msgspec.Struct):
    members: list[str] = []


class Lock(msgspec.Struct):
    package: list[_Locked] = []
    manifest: _Manifest = msgspec.field(default_factory=_Manifest)

    @classmethod
    def parse(cls, text: str) -> "Lock":
        """Parse a lock, or raise msgspec.DecodeError for a damaged one."""
        return msgspec.toml.decode(_FILE_LISTS.sub("", text.removeprefix("\ufeff").replace("\r\n", "\n")), type=cls)

    @property
    def members(self) -> list[_Locked]:
        """List the project itself, and the other members of its uv workspace."""
        return [found for found in self.package if found.name in self.manifest.members or found.local_path == "."]

    @property
    def gave_torch_an_index(self) -> bool:
        """Whether the project's files did, when uv locked them."""
        listed = (needed for member in self.members for needed in member.metadata.get("requires-dist", ()))
        return any(needed.get("name") == "torch" and "index" in needed for needed in listed)

    def installs(self, tool: OwnerTool, markers: Mapping[str, str]) -> list[Synced]:
        environment = tuple(markers.items())
        if tool != "uv":
            return list(dict.fromkeys(self._listed(environment)))
        usual = list(self._reached(environment, with_optional=False))
        others = (found for found in self._reached(environment, with_optional=True) if found not in usual)
        return [*(found.synced(False) for found in usual), *(found.synced(True) for found in others)]

    def _listed(self, environment: tuple[tuple[str, str], ...]) -> Iterator[Synced]:
        """Yield what Poetry or PDM installs. They note beside each package when it is needed."""
        for found in self.package:
            texts = list(found.markers.values()) if isinstance(found.markers, dict) else [found.markers or found.marker]
            if any(_holds(text, environment, with_extras=True) for text in texts):
                by_default = any(_holds(text, environment, with_extras=False) for text in texts)
                in_use = not found.groups or not _USUAL_GROUPS.isdisjoint(found.groups)
                yield found.synced(found.optional or not by_default or not in_use)

    def _reached(self, environment: tuple[tuple[str, str], ...], with_optional: bool) -> Iterator[_Locked]:
        """Yield what uv installs, by walking its graph: it notes on each dependency when that is needed."""
        by_name: dict[str, list[_Locked]] = {}
        for found in self.package:
            by_name.setdefault(found.name, []).append(found)
        waiting = []
        for member in self.members:
            waiting.append(_Edge(member.name, extra=list(member.optional_dependencies) * with_optional))
            groups = (edges for name, edges in member.dev_dependencies.items() if with_optional or name == "dev")
            waiting += [edge for edges in groups for edge in edges]
        seen: set[tuple[int, str]] = set()
        while waiting:
            edge = waiting.pop()
            if not _holds(edge.marker, environment, with_optional):
                continue
            for found in by_name.get(edge.name, ()):
                if edge.version not in (None, found.version) or edge.source not in (None, found.source):
                    continue
                if (id(found), "") not in seen:
                    yield found
                    waiting += msgspec.convert(found.dependencies, list[_Edge])
                for extra in (extra for extra in edge.extra if (id(found), extra) not in seen):
                    waiting += found.optional_dependencies.get(extra, ())
                seen.update((id(found), extra) for extra in ("", *edge.extra))


@lru_cache(maxsize=1024)
def _holds(text: str, environment: tuple[tuple[str, str], ...], with_extras: bool) -> bool:
    """Evaluate a marker with no extra chosen, or else with any one that it names."""
    if not text:
        return True
    marker, extras = Marker(text), re.findall(r"""extra == ["']([^"']+)""", text) * with_extras
    return any(marker.evaluate({**dict(environment), "extra": extra}) for extra in ("", *extras))
