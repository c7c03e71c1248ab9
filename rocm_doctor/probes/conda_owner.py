"""Find the environment.yml of a conda environment, and read what it installs."""

import contextlib
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from rocm_doctor.core.machine.owner import CONDA, Owner, Synced
from rocm_doctor.core.machine.snapshot import Interpreter
from rocm_doctor.core.machine.torch_family import NEED_TORCH, ROCM_SOURCE
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.versions import applies
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.requirements_files import parse_requirements
from rocm_doctor.projects.conda_specs import brings_conda_torch, from_conda

_NAME = re.compile(r"(environment.*|.*env|conda.*)\.ya?ml")
_SOURCES = ("--index-url", "--extra-index-url", "--find-links")


class CondaFile(msgspec.Struct):
    name: str | None = None
    prefix: str | None = None
    dependencies: list[str | dict[str, Any]] = []

    @classmethod
    def parse(cls, text: str) -> "CondaFile":
        """Parse an environment.yml. One that conda could not read either installs nothing."""
        from ruamel.yaml import YAML
        from ruamel.yaml.error import YAMLError

        with contextlib.suppress(YAMLError, msgspec.ValidationError, RecursionError):
            return msgspec.convert(YAML(typ="base").load(text), cls)
        return cls()

    @property
    def for_pip(self) -> list[str]:
        return [str(line) for item in self.dependencies if isinstance(item, dict) for line in item.get("pip") or ()]


def probe_conda_owner(host: Host, python: Interpreter, folders: Sequence[str]) -> Owner | None:
    history = host.read(f"{python.prefix}/conda-meta/history") or ""
    made_from = re.findall(r"(?m)^# cmd: .* (?:-f|--file)[ =](\S+\.ya?ml)\b", history)[::-1]
    recorded = [os.path.normpath(os.path.join(os.path.dirname(python.prefix), name)) for name in made_from]
    listed = (
        os.path.join(folder, name) for folder in folders for name in host.listdir(folder) if _NAME.fullmatch(name)
    )
    for file in dict.fromkeys((*recorded, *listed)):
        if host.exists(file) and (document := CondaFile.parse(host.read(file) or "")).dependencies:
            # An image may still hold the file that it was once built from, far from any project.
            is_users = file in recorded and os.path.dirname(file) in folders
            if is_users or _names(host, document, file, python):
                return _owner(host, python, file, document)
    return None


def _names(host: Host, document: CondaFile, file: str, python: Interpreter) -> bool:
    above, name = os.path.split(python.prefix)
    is_base = host.is_dir(f"{python.prefix}/condabin")
    by_name = document.name == "base" if is_base else document.name == name and above.endswith("envs")
    named = document.prefix and os.path.join(os.path.dirname(file), os.path.expanduser(document.prefix))
    return by_name or bool(named and host.realpath(named) == host.realpath(python.prefix))


def _owner(host: Host, python: Interpreter, file: str, document: CondaFile) -> Owner:
    lists = [parse_requirements("\n".join(document.for_pip))] if document.for_pip else []
    included = (value for own in lists for _line, option, value in own.options if option == "--requirement")
    parts = tuple(os.path.normpath(os.path.join(os.path.dirname(file), name)) for name in included)
    lists += [parse_requirements(host.read(part) or "") for part in parts]
    urls = [hide_secrets(value) for own in lists for _line, option, value in own.options if option in _SOURCES]
    source = min(urls, key=lambda url: not ROCM_SOURCE.search(url), default="")
    installs = {synced.name: synced for synced in _from_conda(document)}
    for wanted in (wanted for own in lists for _line, wanted in own.requirements):  # pip runs last, and wins.
        if applies(wanted, python.markers):
            origin = hide_secrets(wanted.url or source)
            installs[wanted.name] = Synced(wanted.name, specifier=str(wanted.specifier), source=origin)
    if any(synced.source == CONDA and brings_conda_torch(name) for name, synced in installs.items()):
        installs.setdefault("torch", Synced("torch", source=CONDA))
    if "torch" not in installs and not installs.keys().isdisjoint(NEED_TORCH):
        installs["torch"] = Synced("torch", source=source)
    return Owner(tool="conda", file=file, parts=parts, installs=tuple(installs.values()))


def _from_conda(document: CondaFile) -> Iterator[Synced]:
    for spec in (item for item in document.dependencies if isinstance(item, str)):
        if wanted := from_conda(spec):
            source = spec if wanted.name == "torch" and ROCM_SOURCE.search(spec) else CONDA
            yield Synced(wanted.name, specifier=str(wanted.specifier), source=source)
