"""What is done in one environment, or by one run, stays there."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.repair.new_environment import InstallOptions, build, prepare_install
from rocm_doctor.wheels.resolving.cached_edits import doubtful_packages
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from tests.support.stand_ins import GOOD_STACK, OLD_STACK, ROCM, ROCM_TORCH, Environment, tree, uv


def install_words(world, folder):
    return ["install", folder, "--gpu", "gfx942", "--torch-index", world.wheelhouse, "--static", "--yes"]


@pytest.mark.slow
def test_no_file_of_a_repair_or_an_installation_is_shared(environment, world, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    assert env.fix("--yes").status == env.run(*install_words(world, tmp_path / "new")).status == 0
    files = [path for top in (env.folder, tmp_path / "new") for path in top.rglob("*") if path.is_file()]
    assert {path.lstat().st_nlink for path in files} == {1}


def test_an_edit_that_a_link_let_into_the_cache_is_not_installed(environment, world, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))
    linked, env = environment(), environment(*ROCM_TORCH, *OLD_STACK)
    uv("pip", "install", "-p", linked.python, "-i", world.pypi.as_uri(), "--link-mode=hardlink", "transformers==5.20.0")
    with (linked.site / "transformers/__init__.py").open("a") as file:
        file.write("MY_PATCH = 1\n")
    assert any("MY_PATCH" in file.read_text() for file in (tmp_path / "cache").rglob("__init__.py"))
    assert env.fix("--yes").status == 0
    assert (env.site / "transformers/__init__.py").read_text() == "__version__ = '5.20.0'\n"
    assert "MY_PATCH" in (linked.site / "transformers/__init__.py").read_text()


def test_only_a_package_that_differs_from_its_hashes_is_doubted(tmp_path):
    (record := tmp_path / "lib/python3/site-packages/a-1.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text("Name: a\n")
    of_nothing = "sha256=47DEQpj8HBSa-_TImW-5JCeuQeRkm5NMpJWZG3hSuFU"
    (record / "RECORD").write_text(f"a.py,{of_nothing},0\na-1.dist-info/RECORD,,\n")
    for text, doubted in (("", []), ("mine", ["a"])):
        record.with_name("a.py").write_text(text)
        assert list(doubtful_packages(tmp_path, ())) == doubted


@pytest.mark.slow
def test_pip_and_uv_in_a_side_environment_leave_the_image_alone(environment, world, tmp_path):
    image, side = environment(*ROCM_TORCH, *GOOD_STACK), Environment(tmp_path / "side", world)
    assert image.run(*install_words(world, side.folder), "--inherit-torch").status == 0
    before = tree(image.folder)
    side.pip("uninstall", "--yes", "torch", "triton-rocm")
    side.pip("install", "--force-reinstall", "sympy")
    uv("pip", "uninstall", "-p", side.python, "torch")
    uv("pip", "install", "-p", side.python, "-i", world.pypi.as_uri(), "--reinstall", "torch==2.16.0")
    assert side.versions()["torch"] == "2.16.0" and tree(image.folder) == before


def test_an_installation_that_meets_another_removes_nothing(environment, world, tmp_path):
    request = Request(python=str(environment().folder), static=True, gpus=("gfx942",))
    options = InstallOptions(folder=tmp_path / "new", mirrors=Mirrors(torch_index=str(world.wheelhouse)))
    first, second = (prepare_install(request, options, print, None) for _each in "ab")
    losers = []

    def interfere(message):
        if message.startswith("Downloading packages"):
            with pytest.raises(DoctorError, match="Another rocm-doctor is changing"):
                build(second, print, threading.Event())
            losers.append(message)

    assert build(first, interfere, None).installed and losers
    made = tree(options.folder)
    with pytest.raises(DoctorError, match="Something else has changed"):
        build(second, print, None)
    assert tree(options.folder) == made


@pytest.mark.slow
def test_of_two_installations_at_once_one_wins(environment, world, tmp_path):
    base = environment()
    for number in range(int(os.environ.get("RACES", "2"))):
        words = [*install_words(world, folder := Path(tmp_path, f"new {number}")), "--python", base.folder]
        racing = [subprocess.Popen([sys.executable, "-m", "rocm_doctor", *map(str, words)]) for _each in "ab"]
        assert sorted(run.wait() for run in racing) in ([0, 0], [0, 1])
        assert Environment(folder, world).versions()["torch"] == ROCM
