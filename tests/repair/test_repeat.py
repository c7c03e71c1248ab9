"""`history --export`, and `heal --from` on a fresh copy of the image."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rocm_doctor.changes.actions.set_startup import SetStartup
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.core.machine.snapshot import Cure
from rocm_doctor.environment.environment import Environment
from rocm_doctor.repair.repair_file import load_repair
from tests.support.stand_ins import CUDA_TORCH, GOOD_STACK, OLD_STACK, ROCM_TORCH, needs_multi_arch, tree

pytestmark = [needs_multi_arch, pytest.mark.usefixtures("one_trial")]
IMAGE = (*CUDA_TORCH, *OLD_STACK)


@pytest.fixture
def repaired(vendors, environment, monkeypatch):
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "9.0.0")
    env = environment(*IMAGE)
    assert env.fix("--yes", "--torch-index", f"{vendors.url}/whl-next").status == 0
    return env


def repeat(env, file, *words):
    """The stand-ins cannot train, so `heal` fails after it."""
    return env.run("heal", "--from", file, "--static", "--device", "cpu", *words)


def test_a_repair_is_repeated_with_consent_once_and_undone(repaired, environment, tmp_path):
    cure = Cure(name="blas", setting="rocBLAS", torch=repaired.versions()["torch"], new={"CURED": "1"})
    with transaction(Environment.find(repaired.folder), "kernels") as change:
        change.apply([SetStartup(cures=[cure])])
    repaired.run("guard", "--yes")
    assert repaired.run("history", "--export", file := tmp_path / "repair.json").status == 0
    fresh = environment(*IMAGE)
    before = tree(fresh.folder)

    assert repeat(fresh, file, "--json").json["repeated"]["status"] == "refused" and tree(fresh.folder) == before
    assert "Repeated the repair" in repeat(fresh, file, "--yes").out
    assert fresh.versions() == repaired.versions()
    assert fresh.script("import os; print(os.getenv('HSA_OVERRIDE_GFX_VERSION'))") == "None"
    assert Environment.find(fresh.folder).startup.cures == (cure,) and Environment.find(fresh.folder).startup.guard
    assert "in effect here already" in repeat(fresh, file, "--yes").out
    assert fresh.run("undo", "--yes").status == 0 and tree(fresh.folder) == before


@pytest.mark.slow
def test_from_a_wheel_folder_no_index_is_asked(repaired, vendors, environment, tmp_path, monkeypatch):
    file, wheels, fresh = tmp_path / "repair.json", tmp_path / "wheels", environment(*IMAGE)
    repaired.run("history", "--export", file, "--wheels", wheels)
    vendors.fetched.clear()
    monkeypatch.setenv("PIP_INDEX_URL", f"{vendors.url}/gone")
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cold"))
    run = repeat(fresh, file, "--yes", "--wheels", wheels)
    assert (fresh.versions(), vendors.fetched) == (repaired.versions(), []), run
    assert tree(fresh.site / "torch") == tree(repaired.site / "torch")
    assert str(fresh.python) in (fresh.folder / "bin/transformers").read_text()


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize(
    ("pins", "image", "named"),
    [
        (("torch==2.16.0", *OLD_STACK), {}, "torch: 2.16.0 here, 2.13.0 there"),
        ((*IMAGE, "peft==0.18.1"), {}, "peft: 0.18.1 here, 0.22.0 there"),
        ((*IMAGE, "rocm-sdk-device-gfx1031==10.0.0"), {}, "gfx1031: 10.0.0 here, none there"),
        (IMAGE, {"Python": "3.9"}, "3.9 there"),
    ],
)
def test_another_image_is_refused_with_what_differs(repaired, environment, tmp_path, pins, image, named):
    repaired.run("history", "--export", file := tmp_path / "repair.json")
    saved = json.loads(file.read_text())
    file.write_text(json.dumps(saved | {"image": saved["image"] | image}))
    other = environment(*pins[:-1]).add(pins[-1])
    before, run = tree(other.folder), repeat(other, file, "--yes")
    assert (run.status, tree(other.folder)) == (1, before) and named in run.err


@pytest.mark.slow
def test_an_sdk_goes_only_with_its_own_consent(vendors, environment, tmp_path):
    first, fresh = (environment(*IMAGE, "rocm-sdk-core==10.0.0") for _ in range(2))
    first.fix("torch-cuda-build", "--yes", "--torch-index", f"{vendors.url}/whl/rocm7.2")
    first.run("history", "--export", file := tmp_path / "repair.json")
    assert "--replace-sdk" in repeat(fresh, file, "--yes").out and "rocm-sdk-core" in fresh.versions()
    repeat(fresh, file, "--yes", "--replace-sdk")
    assert "rocm-sdk-core" not in fresh.versions()


def test_a_wheel_that_the_folder_lacks_is_named(repaired, environment, tmp_path):
    repaired.run("history", "--export", file := tmp_path / "repair.json", "--wheels", wheels := tmp_path / "wheels")
    next(wheels.glob("transformers-*")).unlink()
    assert "has no wheel of transformers" in repeat(environment(*IMAGE), file, "--yes", "--wheels", wheels).err


def test_the_dockerfile_lines_give_the_same_packages(repaired, environment, tmp_path):
    repaired.run("history", "--export", file := tmp_path / "Dockerfile")
    versions = repaired.versions()
    shutil.rmtree(repaired.folder)
    fresh = type(repaired).create(repaired.folder, repaired.world, *IMAGE).with_pip()
    for command in re.findall(r"(?m)^RUN (.*)", file.read_text().replace("\\\n", "")):
        subprocess.run(command, shell=True, check=True, capture_output=True)
    assert {name: version for name, version in fresh.versions().items() if name != "pip"} == versions


def test_what_was_undone_or_changed_since_is_not_exported(environment, tmp_path):
    env, file = environment(*ROCM_TORCH, *OLD_STACK), tmp_path / "repair.json"
    env.fix("--yes")
    assert "transformers" in env.add("transformers==5.5.2").run("history", "--export", file).out
    assert list(load_repair(file).packages) == ["huggingface-hub"]
    file.write_text(file.read_text() + "\n")  # Within one second, a second export would be the same file.
    assert env.run("history", "--export", file).status == 2, "it replaces no file unasked"
    assert "nothing to export" in environment(*GOOD_STACK).run("history", "--export", tmp_path / "none.json").err


@pytest.mark.parametrize(
    ("change", "reason"),
    [({"repair_version": 2}, "newer"), ({"packages": {"a\n--index-url x": [None, "1"]}}, "damaged")],
)
def test_a_file_of_a_later_format_or_with_an_odd_name_is_refused(environment, tmp_path, change, reason):
    saved = json.loads(Path(__file__).with_name("repair-v1.json").read_text())
    (file := tmp_path / "repair.json").write_text(json.dumps(saved | change))
    run = repeat(environment(), file, "--yes")
    assert run.status == 2 and reason in run.err


def test_version_1_opens():
    saved = load_repair(Path(__file__).with_name("repair-v1.json"))
    assert (saved.packages["torch"], saved.torch_index.triton.flat) == (("2.13.0", "2.13.0+rocm7.2"), True)
