"""pyproject.toml, with the sources of uv and Poetry."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import msgspec
from packaging.markers import InvalidMarker, Marker
from packaging.requirements import Requirement

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import InstallCommand, Requested, Switch
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.install_lines import pip_requirement
from rocm_doctor.files.formats.merged_edits import merged_edits
from rocm_doctor.files.formats.toml_documents import parse_toml
from rocm_doctor.files.scope import Scope
from rocm_doctor.projects.pins import Pins
from rocm_doctor.projects.poetry_tables import specifier_of
from rocm_doctor.projects.pyproject import merge_pyproject, tool_of
from rocm_doctor.tables.tutorials import on_rocm


class _Source(msgspec.Struct):
    index: str = ""
    url: str = ""
    path: str = ""
    git: str = ""
    marker: str = ""
    extra: str = ""
    group: str = ""
    version: str = ""  # Poetry's.


class _NamedIndex(msgspec.Struct):
    url: str = ""
    name: str = ""
    explicit: bool = False
    priority: str = ""


class _Uv(msgspec.Struct, rename="kebab"):
    sources: dict[str, _Source | list[_Source]] = {}
    index: list[_NamedIndex] = []
    index_url: str = ""
    extra_index_url: list[str] = []
    find_links: list[str] = []
    override_dependencies: list[Any] = []
    exclude_dependencies: list[Any] = []


class _OtherTool(msgspec.Struct):
    """The table of Poetry, PDM or Rye."""

    dependencies: dict[str, Any] = {}
    source: list[_NamedIndex] = []
    sources: list[_NamedIndex] = []


class _Tools(msgspec.Struct):
    uv: _Uv | None = None
    poetry: _OtherTool = msgspec.field(default_factory=_OtherTool)
    pdm: _OtherTool = msgspec.field(default_factory=_OtherTool)
    rye: _OtherTool = msgspec.field(default_factory=_OtherTool)


class _Metadata(msgspec.Struct, rename="kebab"):
    dependencies: list[str] = []
    optional_dependencies: dict[str, list[str]] = {}
    dynamic: list[str] = []


class _Pyproject(msgspec.Struct, rename="kebab"):
    project: _Metadata = msgspec.field(default_factory=_Metadata)
    dependency_groups: dict[str, list[Any]] = {}
    build_system: dict[str, Any] | None = None
    tool: _Tools = msgspec.field(default_factory=_Tools)


def read_pyproject(scope: Scope, excerpt: Excerpt) -> None:
    document = parse_toml(excerpt, _Pyproject)
    uv, poetry = document.tool.uv or _Uv(), document.tool.poetry
    rewrite = partial(merged_edits, partial(_merge, Path(excerpt.unit.file).parent), excerpt)
    top = excerpt.place(0)
    required = list(_requested(excerpt, document.project.dependencies))
    groups = (*document.project.optional_dependencies.values(), *document.dependency_groups.values())
    optional = [wanted for group in groups for wanted in _requested(excerpt.within("branch"), group)]
    urls = {index.name: index.url for index in (*uv.index, *poetry.source)}
    shared = (
        [index.url for index in uv.index if not index.explicit] + uv.extra_index_url + uv.find_links + [uv.index_url]
    )
    others = (*poetry.source, *document.tool.pdm.source, *document.tool.rye.sources)
    shared += [index.url for index in others if index.priority not in ("explicit", "supplemental", "secondary")]
    sources = {name: s if isinstance(s, list) else [s] for name, s in uv.sources.items()}
    for name, given in poetry.dependencies.items():
        version = given.get("version") if isinstance(given, dict) else given
        found = pip_requirement(name + specifier_of(version) if isinstance(version, str) else name)
        # Beside [project], Poetry's table only says where a requirement comes from.
        if found and not any(wanted.requirement.name == found.name for wanted in required):
            required.append(Requested(found, _place_of(excerpt, name, quoted=False)))
        for table in given if isinstance(given, list) else [given]:
            if isinstance(table, dict):
                source = _Source(*(str(table.get(key, "")) for key in ("source", "url", "path", "git", "markers")))
                source.version = specifier_of(str(table.get("version", "")))
                sources.setdefault(name, []).append(source)
    rest = InstallCommand(top, tool="uv", rewrite=rewrite, opaque="dependencies" in document.project.dynamic)
    rest.options = [Switch("--extra-index-url", url, top) for url in shared if url]
    if "torch" in str([uv.override_dependencies, uv.exclude_dependencies]):
        rest.options.append(Switch("--no-index", "", top))  # The project has taken torch into its own hands.
    commands = []
    for wanted in required + [w for w in optional if in_family(w.requirement.name)]:
        name = wanted.requirement.name
        own = sources.get(name, []) if in_family(name) or on_rocm(name) == "own-torch" else []
        commands += [_from_source(wanted, source, urls, rewrite) for source in own]
        if not own and wanted in required:
            rest.wanted.append(wanted)
    # A library is installed into an environment that exists. An application gets its own.
    is_library = document.build_system is not None and not sources and not uv.index and not poetry.dependencies
    rest.opaque |= any(in_family(wanted.requirement.name) for wanted in optional)
    rest.tool = "pip" if is_library and not others else "uv"
    setup = scope.apart().enter(scope.setup.base if is_library else "empty", described=True)
    setup.commands += [*commands, rest]


def _merge(folder: Path, text: str, pins: Pins) -> str:
    return text if "[tool.rye" in text else merge_pyproject(text, pins, tool_of(text, folder))


def _requested(excerpt: Excerpt, texts: Sequence[Any]) -> Iterator[Requested]:
    for text in texts:
        if isinstance(text, str) and (found := pip_requirement(text)):
            yield Requested(found, _place_of(excerpt, text))


def _place_of(excerpt: Excerpt, text: str, quoted: bool = True) -> Place:
    """The parser keeps no lines."""
    pattern = rf"""(?:^|[\[,])[ \t]*(["']{re.escape(text)}["'])""" if quoted else rf"^({re.escape(text)})\s*="
    if not (found := re.search(pattern, excerpt.text, re.MULTILINE)):
        return excerpt.place(max(excerpt.text.find(text[:5]), 0))
    return excerpt.place(found.start(1), found.end(1) if quoted else None, "json")


def _from_source(wanted: Requested, source: _Source, urls: dict[str, str], rewrite: Any) -> InstallCommand:
    needed = pip_requirement(wanted.requirement.name + source.version if source.version else "")
    needed = needed or Requirement(str(wanted.requirement))
    place = wanted.place._replace(context="branch") if source.extra or source.group else wanted.place
    needed.url = source.url or source.path or source.git or needed.url
    try:
        markers = " and ".join(f"({marker})" for marker in (needed.marker, source.marker) if marker)
        needed.marker = Marker(markers) if markers else None
    except InvalidMarker:
        place = place._replace(context="branch")
    options = [Switch("--index-url", urls.get(source.index, "$"), place)] if source.index else []
    return InstallCommand(place, tool="uv", wanted=[Requested(needed, place)], options=options, rewrite=rewrite)
