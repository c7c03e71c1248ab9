"""Lend the doctor's own IPython to an interpreter that has none, without changing its environment."""

import json
import os
from importlib import metadata
from pathlib import Path

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import applying
from rocm_doctor.system import process

_QUESTION = """\
import importlib.util, json, platform, sys
sys.path[:] = filter(None, sys.path)
print(json.dumps([platform.python_version(), bool(importlib.util.find_spec("IPython"))]))"""
_FOR_COMPLETION = {"jedi"}  # IPython runs without it, and starts sooner.


def lend_ipython(python: str, scratch: Path) -> list[str]:
    """Return the folders that must end the path of `python` for it to import IPython."""
    answer = process.run([python, "-c", _QUESTION], 60, env=os.environ)
    if answer.returncode != 0:
        raise InputError(f"{python}: {answer.stderr.strip() or answer.state}")
    version, has_its_own = json.loads(answer.stdout.splitlines()[-1])
    if has_its_own:
        return []
    if not (needed := _closure(version)):
        message = _(
            "A notebook needs IPython. {python} has none, and the doctor's copy does not run on Python {version}. "
            "Run: {python} -m pip install ipython"
        )
        raise InputError(message.format(python=python, version=version))
    folder = scratch / "lent/site-packages"  # By this name, its frames are known for a library's.
    folder.mkdir(parents=True, exist_ok=True)
    for distribution in needed:
        for name in {file.parts[0] for file in distribution.files or ()} - {"..", "__pycache__"}:
            if not os.path.lexists(folder / name):
                (folder / name).symlink_to(str(distribution.locate_file(name)))
    return [str(folder)]


def _closure(version: str) -> list[metadata.Distribution]:
    """List IPython and all that it requires on that Python, or nothing if one is missing or does not run there."""
    markers = {"python_full_version": version, "python_version": ".".join(version.split(".")[:2]), "extra": ""}
    found: dict[str, metadata.Distribution] = {}
    wanted = ["ipython"]
    while wanted:
        name = canonicalize_name(wanted.pop())
        if name in found or name in _FOR_COMPLETION:
            continue
        try:
            found[name] = distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            return []
        supported = distribution.metadata.get_all("Requires-Python") or [""]
        if not SpecifierSet(supported[0]).contains(version, prereleases=True):
            return []
        wanted += [needed.name for needed in applying(distribution.requires or (), markers)]
    return list(found.values())
