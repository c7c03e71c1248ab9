"""Requirements files."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from rocm_doctor.core.files.places import Edits, Place
from rocm_doctor.core.files.written_job import InstallCommand, Requested, Switch, TorchSource
from rocm_doctor.core.machine.torch_family import in_family
from rocm_doctor.environment.requirements_files import parse_requirements
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.merged_edits import merged_edits
from rocm_doctor.files.scope import Scope
from rocm_doctor.projects.requirements import merge_requirements


def read_requirements(scope: Scope, excerpt: Excerpt) -> None:
    command = InstallCommand(excerpt.place(0))
    seen = {excerpt.unit.file: excerpt}
    command.rewrite = partial(_rewrite, seen)
    _add(scope, command, excerpt, seen)
    scope.setup.commands.append(command)


def include_requirements(
    scope: Scope, command: InstallCommand, names: list[str], seen: dict[str, Excerpt] | None = None
) -> None:
    seen = {} if seen is None else seen
    for name in names:
        if not (excerpt := scope.find(name)):
            command.opaque = True
        elif excerpt.unit.cell or excerpt.unit.file not in seen:
            seen.setdefault(excerpt.unit.file, excerpt)
            _add(scope, command, excerpt.within(command.place.context), seen)


def _add(scope: Scope, command: InstallCommand, excerpt: Excerpt, seen: dict[str, Excerpt]) -> None:
    requirements, options = parse_requirements(excerpt.text)
    command.wanted += [Requested(wanted, _place(excerpt, line)) for line, wanted in requirements]
    command.options += [Switch(name, value, _place(excerpt, line)) for line, name, value in options]
    command.opaque |= any(line.lstrip().startswith(("-e", "--editable", ".", "git+")) for line in excerpt.lines)
    beside = replace(scope, folders=[Path(excerpt.unit.file).parent])
    include_requirements(beside, command, [value for _line, name, value in options if name == "--requirement"], seen)


def _place(excerpt: Excerpt, number: int) -> Place:
    line, start = excerpt.lines[min(number, len(excerpt.lines)) - 1], excerpt.offset(number - 1)
    if line.rstrip().endswith("\\"):  # Its hashes follow. Such a file is compiled, not edited.
        return excerpt.place(start)
    start, end = start + len(line) - len(line.lstrip()), start + len(line.partition(" #")[0].rstrip())
    return excerpt.place(start, end)._replace(whole=excerpt.removal(start, end), joint=excerpt.new_line(start))


def _rewrite(excerpts: dict[str, Excerpt], parts: Sequence[Requested | Switch], torch: TorchSource | None) -> Edits:
    """The torch goes into the file that listed one, which may be an included file."""
    if not all(part.place.whole for part in parts):
        return ()
    listing = (p.place.location.file for p in parts if isinstance(p, Requested) and in_family(p.requirement.name))
    file = next(listing, next(iter(excerpts))) if torch else None
    edits = merged_edits(merge_requirements, excerpts[file], parts, torch) if file else ()
    if torch and not edits:
        return ()
    return (*edits, *(edit for part in parts if part.place.location.file != file for edit in part.place.removed()))
