"""Installed distributions, read from their metadata."""

import os
import re
from collections.abc import Iterable
from email.parser import HeaderParser
from pathlib import Path

from msgspec.structs import replace
from packaging.utils import canonicalize_name

from rocm_doctor.core.facts.snapshot import Package
from rocm_doctor.environment.host import Host

_HEAD_BYTES = 1 << 14
_END_OF_HEADER = re.compile(r"\n\r?\n")


def _worth_recording(requirements: Iterable[str]) -> tuple[str, ...]:
    """Extras would triple a snapshot. Those on torch stay: transformers states its floor in one."""
    return tuple(text for text in requirements if "extra ==" not in text or text.startswith(("torch", "amd-torch")))


def parse_metadata(text: str, location: str, info: str) -> Package:
    stated = HeaderParser().parsestr(_END_OF_HEADER.split(text, 1)[0])
    folder_name, _dash, folder_version = info.rpartition(".")[0].partition("-")
    return Package(
        name=canonicalize_name(stated.get("Name", folder_name).strip() or folder_name),
        version=stated.get("Version", "").strip() or folder_version.split("-py")[0],
        location=location,
        info=info,
        requires=_worth_recording(stated.get_all("Requires-Dist", ())),
        damaged=not (stated.get("Name") and stated.get("Version")),
    )


def _read_header(host: Host, path: str) -> str:
    head = host.read(path, _HEAD_BYTES) or ""
    return head if len(head) < _HEAD_BYTES // 2 or _END_OF_HEADER.search(head) else host.read(path) or ""


def _with_egg_requirements(host: Host, package: Package) -> Package:
    """An egg keeps them in a file, and a format, of their own."""
    folder = f"{package.location}/{package.info}"
    if package.requires or not host.exists(f"{folder}/requires.txt"):
        return package
    from importlib.metadata import PathDistribution  # Slow to import, and eggs are rare.

    class Egg(PathDistribution):
        def read_text(self, filename: str | os.PathLike[str]) -> str | None:
            return host.read(f"{folder}/{filename}")

    return replace(package, requires=_worth_recording(Egg(Path(folder)).requires or ()))


def probe_packages(host: Host, paths: Iterable[str]) -> tuple[Package, ...]:
    packages = []
    for location in {host.realpath(path): path for path in paths}.values():
        found = []
        for info in host.listdir(location):
            if info.startswith("~"):  # What an interrupted pip left behind; Python cannot import it.
                continue
            if info.endswith(".dist-info"):
                found.append(parse_metadata(_read_header(host, f"{location}/{info}/METADATA"), location, info))
            elif info.endswith(".egg-info") or info == "EGG-INFO":
                text = _read_header(host, f"{location}/{info}/PKG-INFO") or _read_header(host, f"{location}/{info}")
                found.append(_with_egg_requirements(host, parse_metadata(text, location, info)))
        packages += _in_effect_first(host, found)
    return tuple(packages)


def _in_effect_first(host: Host, packages: list[Package]) -> list[Package]:
    """Of two records of one package in a folder, the true one is that whose version the code states."""
    by_name: dict[str, list[Package]] = {}
    for package in packages:
        by_name.setdefault(package.name, []).append(package)
    for name, copies in by_name.items():
        if len(copies) > 1:
            module = f"{copies[0].location}/{name.replace('-', '_')}"
            code = (host.read(f"{module}/__init__.py") or "") + (host.read(f"{module}/version.py") or "")
            stated = re.findall(r"""__version__\s*=\s*['"]([^'"]+)""", code)
            copies.reverse()  # Failing that, the later name is usually the newer install.
            copies.sort(key=lambda copy: (copy.version not in stated, copy.damaged))
    return [package for copies in by_name.values() for package in copies]
