"""conda's match specifications, read as the requirements that pip would take."""

import re

from packaging.requirements import Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from rocm_doctor.core.versions import requirement
from rocm_doctor.tables.tutorials import conda_torch_packages

_SPEC = re.compile(r"(?:\S+::)?(\w[\w.-]*\w)\s*((?:[ =<>!~\[]|(?<=\s)\d).*)?", re.ASCII)
_FOR_ANOTHER_BUILD = re.compile(
    r"pytorch-(cuda|gpu|cpu|mutex)|libtorch|torchvision-cpu|cpuonly|cudatoolkit.*|cudnn|cuda(-.+)?|torchtriton"
    r"|libcu(?!rl|ps).+|libn(pp|vj).*"
)


def from_conda(spec: str) -> Requirement | None:
    """Read a specification under PyPI's name, without its channel and build."""
    if not (found := _SPEC.fullmatch(spec.strip())):
        return None
    name = canonicalize_name(found[1])
    row = conda_torch_packages().get(name)
    if wanted := requirement((row and row.pypi) or name):
        wanted.specifier = _specifier(found[2] or "")
    return wanted


def _specifier(text: str) -> SpecifierSet:
    """Translate a conda version. `=4.57` means any 4.57, unless a build follows; alternatives allow anything."""
    if text.startswith("["):
        text = found[2] if (found := re.search(r"""version=(['"]?)(.+?)\1[,\]]""", text)) else ""
    text = re.sub(r"(?<=[=<>,~])\s+|\s+(?=,)", "", text.strip())
    version, *build = re.split(r"\s+|(?<=[\w*])=", text)
    bounds = []
    for operator, release, star in re.findall(r"([=<>!~]*)(\d[\w.!+]*?)(\.?\*)?(?:,|$)", version):
        is_series = bool(star) or (operator == "=" and not build)
        operator = "==" if operator in ("", "=") else operator
        bounds.append(operator + release + ".*" * (is_series and operator in ("==", "!=")))
    try:
        return SpecifierSet("" if "|" in version else ",".join(bounds))
    except InvalidSpecifier:
        return SpecifierSet()


def brings_conda_torch(name: str) -> bool:
    """Whether conda's package, by conda's name or PyPI's, is conda's torch or depends on it."""
    table = conda_torch_packages()
    return canonicalize_name(name) in table or any(row.pypi == name for row in table.values())


def is_for_another_build(name: str) -> bool:
    """Whether conda's package only chooses or serves a CUDA or CPU torch."""
    return bool(_FOR_ANOTHER_BUILD.fullmatch(name))
