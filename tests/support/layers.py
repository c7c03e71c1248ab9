"""Environments in layers, as cloud images have them: conda, a venv over it, the user site and PYTHONPATH."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.stand_ins import Environment

_IMPORTS = """
import importlib.util, json, os, sys
specs = {module: importlib.util.find_spec(module) for module in sys.argv[1:]}
print(json.dumps({m: os.path.dirname(os.path.dirname(s.origin)) for m, s in specs.items() if s and s.origin}))
"""


def conda(folder, world, *pins):
    """An interpreter that is no venv: a copy of the program, and links to the standard library."""
    library = Path(os.__file__).parent
    for name in ("bin", "conda-meta", f"lib/{library.name}/site-packages"):
        (folder / name).mkdir(parents=True)
    shutil.copy(os.path.realpath(sys.executable), folder / "bin/python")
    for entry in library.iterdir():
        if not entry.name.endswith(("-packages", "EXTERNALLY-MANAGED")):
            (folder / "lib" / library.name / entry.name).symlink_to(entry)
    for shared in library.parent.glob("libpython*"):
        (folder / "lib" / shared.name).symlink_to(shared)
    return Environment(folder, world).add(*pins)


def venv_over(image, folder, *pins):
    subprocess.run([image.python, "-m", "venv", "--without-pip", "--system-site-packages", folder], check=True)
    return Environment(folder, image.world).add(*pins)


def user_site(env):
    """Under PYTHONUSERBASE, which the test has set."""
    return Path(os.environ["PYTHONUSERBASE"], env.site.relative_to(env.folder))


def unpack(world, folder, *pins):
    """Install stand-ins into any folder, over whatever is there."""
    for pin in pins:
        wheel = world.everything / f"{pin.replace('-', '_').replace('==', '-')}-py3-none-any.whl"
        shutil.unpack_archive(wheel, folder, "zip")
    return folder


def checkout(folder, module, version):
    """Code without a record."""
    (folder / module).mkdir(parents=True, exist_ok=True)
    (folder / module / "__init__.py").write_text(f"__version__ = {version!r}\n")
    return folder


def sites(env):
    """The folders of packages that its Python has, in their order."""
    return [
        Path(path)
        for path in json.loads(env.script("import json, sys; print(json.dumps(sys.path))"))
        if path.endswith("site-packages")
    ]


def imported_from(env, *modules):
    """The folder in which that Python really finds each of these."""
    found = json.loads(subprocess.check_output([env.python, "-c", _IMPORTS, *modules], cwd="/"))
    return {module: Path(folder) for module, folder in found.items()}
