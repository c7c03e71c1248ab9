"""Whether the Python of the environment that the files make is new enough for what they install."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import WrittenJob
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.versions import numbers
from rocm_doctor.rules.base import Findings, found_at, rule
from rocm_doctor.rules.files.needs import gemma4_files
from rocm_doctor.tables.tutorials import known_packages
from rocm_doctor.wheels.choice.brought import OLDEST_PYTHON

_IN_A_TAG = re.compile(r"(?:^python:|/python:|[-_:]py(?:thon)?)(3\.\d+)")
_CHOOSES_A_COMMIT = re.compile(r"-b|--branch|checkout|switch|reset|--ignore-requires-python")
_BRINGS_A_PYTHON = re.compile(r"uv|pyenv|conda|mamba|micromamba|python3\.\d+(-\w+)?")


class _Python(NamedTuple):
    version: str
    place: Place
    of_conda: bool


@rule("libraries")
def python_too_old(job: WrittenJob, case: Case) -> Findings:
    for file in job.files:
        name, floor = max(_floors(job, file), key=lambda pair: numbers(pair[1]), default=("", ""))
        python = _python_of(job, file) if floor else None
        if python and numbers(python.version) < numbers(floor):
            message = _("This environment has Python {version}, and {name} needs {floor} or later.")
            message = message.format(version=python.version, name=name, floor=floor)
            edits = python.place.set_to(f"python={floor}") if python.of_conda else ()
            yield found_at(python.place, "error", message, _("Use Python {floor}.").format(floor=floor), edits=edits)


def _words(job: WrittenJob, file: str) -> list[str]:
    return [text for text, place in job.strings if place.location.file == file]


def _floors(job: WrittenJob, file: str) -> Iterator[tuple[str, str]]:
    """List what the file installs that needs a certain Python, with that Python. A chosen commit may need less."""
    words = _words(job, file)
    installs = [c for c in job.commands if c.place.location.file == file and c.verb == "install" and c.tool != "conda"]
    wanted = [each.requirement for command in installs for each in command.wanted]
    if file in gemma4_files(job) and any(each.name == "transformers" for each in wanted):
        yield "Gemma 4", OLDEST_PYTHON
    installs_a_clone = any(command.opaque for command in installs) and not any(map(_CHOOSES_A_COMMIT.fullmatch, words))
    addresses = [*(each.url or "" for each in wanted), *(words if installs_a_clone and "clone" in words else ())]
    for name, row in known_packages().items():
        if row.python and any(re.search(rf"{row.repository}(\.git)?/?(@main)?$", at, re.I) for at in addresses):
            yield _("the main branch of {name}").format(name=name), row.python


def _python_of(job: WrittenJob, file: str) -> _Python | None:
    """Find the Python that the file asks of conda, or else its image's. A file that may have several gives None."""
    named = [
        _Python(version[0], wanted.place, of_conda=True)
        for command, wanted in job.installed()
        if command.tool == "conda" and wanted.requirement.name == "python" and wanted.place.location.file == file
        for bound in wanted.requirement.specifier
        if bound.operator == "==" and (version := re.match(r"3\.\d+", bound.version))
    ]
    images = {setup.image for setup in job.setups if setup.image and setup.file == file}
    if not named and len(images) == 1 and not any(map(_BRINGS_A_PYTHON.fullmatch, _words(job, file))):
        named = [
            _Python(tag[1], image.place, of_conda=False) for image in images if (tag := _IN_A_TAG.search(image.name))
        ]
    return named[0] if len({python.version for python in named}) == 1 else None
