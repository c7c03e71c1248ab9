"""A torch that no index has, packed from its files however it was installed, installs elsewhere."""

import base64
import csv
import hashlib
import json
import shutil
import zipfile

import pytest

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Request, examine
from rocm_doctor.projects.packing import pack_family
from tests.support.stand_ins import SOURCE_BUILT, uv

FINDER = """import importlib.util, sys
class Finder:
    def find_spec(name, path=None, target=None):
        return importlib.util.spec_from_file_location(name, MAPPING[name] + "/__init__.py") if name in MAPPING else None
sys.meta_path.append(Finder)
"""


def pack(image, folder):
    case = examine(Request(python=str(image.python)))
    return [folder / name for name in pack_family(Environment(case.snapshot.python), case.packages, folder, print)]


def as_wheel(image, checkout):
    pass


def linked(image, checkout):
    shutil.move(image.site / "torch/lib", checkout)
    (image.site / "torch/lib").symlink_to(checkout / "lib")
    (checkout / "lib/up").symlink_to(image.site / "torch")


def editable(image, checkout, hook="{checkout}\n"):
    shutil.move(image.site / "torch", checkout)
    record = next(image.site.glob("torch-*.dist-info"))
    (image.site / "__editable__.torch.pth").write_text(hook.format(checkout=checkout))
    (record / "RECORD").write_text("__editable__.torch.pth,,\n")
    (record / "direct_url.json").write_text(json.dumps({"url": checkout.as_uri(), "dir_info": {"editable": True}}))


def by_a_finder(image, checkout):
    editable(image, checkout, hook="import __editable___torch_finder\n")
    code = f"MAPPING = {{'torch': {str(checkout / 'torch')!r}}}\n{FINDER}"
    (image.site / "__editable___torch_finder.py").write_text(code)
    with next(image.site.glob("torch-*/RECORD")).open("a") as record:
        record.write("__editable___torch_finder.py,,\n")


def without_a_record(image, checkout):
    shutil.move(image.site / "torch", checkout)
    shutil.rmtree(next(image.site.glob("torch-*.dist-info")))
    (checkout / "notes.txt").write_text("")
    (image.site / "source.pth").write_text(f"{checkout}\n")


def developed(image, checkout):
    shutil.move(image.site / "torch", checkout)
    shutil.rmtree(next(image.site.glob("torch-*.dist-info")))
    (egg := checkout / "torch.egg-info").mkdir()
    (egg / "PKG-INFO").write_text(f"Metadata-Version: 2.1\nName: torch\nVersion: {SOURCE_BUILT}\n")
    (egg / "requires.txt").write_text("sympy\ntriton==3.6.0+gitabc\n")
    (image.site / "easy-install.pth").write_text(f"{checkout}\n")
    (image.site / "torch.egg-link").write_text(f"{checkout}\n.")


@pytest.mark.parametrize("installed", [as_wheel, linked, editable, by_a_finder, developed, without_a_record])
def test_a_packed_torch_installs_with_the_triton_that_it_ran_with(world, environment, tmp_path, installed):
    image, other = environment(f"torch=={SOURCE_BUILT}", "triton-rocm==3.7.1", "sympy==1.0"), environment()
    (image.site / "torch/lib/copied-in.so").write_text("by the image")
    (checkout := tmp_path / "checkout").mkdir()
    installed(image, checkout)
    wheels = pack(image, tmp_path / "wheels")
    shutil.rmtree(checkout)

    uv("pip", "install", "--python", other.python, "--default-index", world.pypi.as_uri(), *wheels)
    assert other.versions() == {"torch": SOURCE_BUILT, "triton-rocm": "3.7.1", "sympy": "1.0"}
    assert other.script("import torch.version as v; print(v.hip)") == "7.2.53211"
    assert (other.site / "torch/lib/copied-in.so").read_text() == "by the image"
    assert not list(other.site.glob("__editable__*")) and not list(other.site.rglob("notes.txt"))


def test_its_record_is_true_and_it_is_packed_again_only_after_a_change(environment, tmp_path):
    image = environment(f"torch=={SOURCE_BUILT}")
    [wheel] = pack(image, tmp_path)
    with zipfile.ZipFile(wheel) as archive:
        *rows, own = csv.reader(archive.read(archive.namelist()[-1]).decode().splitlines())
        assert [row[0] for row in (*rows, own)] == archive.namelist()
        for name, digest, _size in rows:
            assert base64.urlsafe_b64decode(digest[7:] + "=") == hashlib.sha256(archive.read(name)).digest()
        assert b"triton" not in archive.read(own[0].replace("RECORD", "METADATA")), "no index has that one"

    first = wheel.stat().st_ino
    assert pack(image, tmp_path)[0].stat().st_ino == first
    (image.site / "torch/__init__.py").write_text("patched = True\n")
    assert zipfile.Path(pack(image, tmp_path)[0], "torch/__init__.py").read_text() == "patched = True\n"


def test_a_record_without_files_is_not_packed(environment, tmp_path):
    image = environment(f"torch=={SOURCE_BUILT}")
    (image.site / "torch/__init__.py").unlink()
    with pytest.raises(DoctorError, match="its files were not found"):
        pack(image, tmp_path / "wheels")
    assert not (tmp_path / "wheels").exists()
