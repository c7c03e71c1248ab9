"""Version comparison that tolerates whatever a machine holds."""

import re
from collections.abc import Collection, Iterable, Mapping
from functools import lru_cache
from urllib.parse import unquote

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version
from packaging.version import InvalidVersion, Version

Numbers = tuple[int, ...]


class PackageChange(msgspec.Struct, frozen=True):
    """One line of a package diff."""

    name: str
    old: str | None
    new: str | None


@lru_cache(maxsize=4096)
def numbers(text: str | None) -> Numbers:
    """The leading dotted integers. ROCm releases compare this way: 7.14 is after 7.2."""
    found = re.match(r"[0-9]{1,12}(?:\.[0-9]{1,12})*", text or "")
    return tuple(map(int, found[0].split("."))) if found else ()


def dotted(parts: Numbers) -> str:
    return ".".join(map(str, parts))


def series(text: str | None) -> str:
    """Return the major and minor version: `7.2` of `7.2.53211-abc`."""
    return dotted(numbers(text)[:2])


def same_version(one: str | None, other: str | None) -> bool:
    return canonicalize_version(one or "") == canonicalize_version(other or "")


def local_tag(version: str) -> str:
    return version.partition("+")[2]


def rocm_tag(version: str) -> str:
    """The ROCm release in a version's tag, with the date of a nightly one; empty where there is none."""
    found = re.search(r"rocm([0-9]+(?:\.[0-9]+)*(?:(?:a|rc)[0-9]+)?)", local_tag(version))
    return found[1] if found else ""


def nightly_date(version: str) -> int:
    """Return 20260609 of pytorch.org's `2.13.0.dev20260609` and of AMD's `+rocm7.14.0a20260609`; 0 for a release."""
    found = re.search(r"(?:\.dev|[0-9]a)(20[0-9]{6})", version)
    return int(found[1]) if found else 0


@lru_cache(maxsize=4096)
def satisfies(version: str, specifier: str | SpecifierSet) -> bool | None:
    """Test a version, or give None if it is not PEP 440. A pre-release counts as its release, as images ship them."""
    try:
        parsed = Version(version)
    except (InvalidVersion, ValueError):
        return None
    wanted = SpecifierSet(specifier) if isinstance(specifier, str) else specifier
    return wanted.contains(parsed, prereleases=True) or (parsed.is_prerelease and wanted.contains(parsed.base_version))


def is_below(wanted: SpecifierSet, floor: str) -> bool:
    """Whether it allows no release from `floor` on."""
    ceilings = [bound for bound in wanted if bound.operator in ("<", "<=", "==", "~=")]
    return any(not b.contains(floor) and numbers(b.version) <= numbers(floor) for b in ceilings)


def excludes(pin: Requirement, version: str) -> bool:
    """Whether an installer that obeys this constraint would replace that version of a package of the torch family."""
    if wheel := re.search(r"/\w+-([^-/]+)-[^/]+\.whl", unquote(pin.url or "")):
        return numbers(wheel[1])[:3] != numbers(version)[:3] or bool(rocm_tag(version) and not rocm_tag(wheel[1]))
    return satisfies(version, pin.specifier) is False


def requirement(text: str) -> Requirement | None:
    try:
        return Requirement(text)
    except InvalidRequirement:
        return None


def name_of(text: str) -> str:
    return canonicalize_name(Requirement(text).name)


def parsed(texts: Iterable[str]) -> list[Requirement]:
    """Parse requirements, give them canonical names, and leave out those that are not valid."""
    found = list(filter(None, map(requirement, texts)))
    for needed in found:
        needed.name = canonicalize_name(needed.name)
    return found


def applies(needed: Requirement, markers: Mapping[str, str], extras: Iterable[str] = ()) -> bool:
    """Whether a requirement's marker holds. One that cannot be evaluated does not."""
    try:
        return not needed.marker or any(needed.marker.evaluate({**markers, "extra": extra}) for extra in ("", *extras))
    except (ValueError, KeyError):
        return False


def applying(texts: Iterable[object], markers: Mapping[str, str], extras: Collection[str] = ()) -> list[Requirement]:
    """Parse the requirements in a list, and keep those whose markers hold."""
    stated = parsed(text for text in texts if isinstance(text, str))
    return [needed for needed in stated if applies(needed, markers, extras)]
