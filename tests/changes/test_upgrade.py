"""What an earlier release did to an environment, this one takes back. Each is run from the repository's history."""

import datetime
import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from rocm_doctor.repair.repair_file import load_repair
from rocm_doctor.tables.matrix import load_tables
from tests.support.stand_ins import (
    CUDA_TORCH,
    GOOD_STACK,
    OLD_STACK,
    ROCM,
    ROCM_TORCH,
    Environment,
    compiled,
    doctor,
    tree,
)

KEEP_A_CURE = """
import sys
from rocm_doctor.changes.actions.set_startup import SetStartup
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.core.facts.snapshot import Cure
from rocm_doctor.environment.environment import Environment

patch = ("torch", "prefer_rocblas", {})
cure = Cure(name="rocblas", setting="rocBLAS", kinds=("lora",), torch=sys.argv[2], new={"CURED": "1"}, patch=patch)
with transaction(Environment.find(sys.argv[1]), "kernels") as change:
    change.apply([SetStartup(cures=[cure])])
"""


class Release:
    def __init__(self, commit, folder):
        self.folder, command = folder, ["git", "archive", commit, "rocm_doctor", "rules", "recipes"]
        archive = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True)
        if archive.returncode:
            pytest.skip("This checkout lacks the history.")
        with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
            files.extractall(folder, filter="data")
        compiled(folder)

    def python(self, *words):
        subprocess.run([sys.executable, *map(str, words)], cwd=self.folder, check=True, capture_output=True)

    def __call__(self, *words):
        self.python("-m", "rocm_doctor", *words, "--yes")


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    return Release("920bbd1", tmp_path_factory.mktemp("release"))


@pytest.fixture(scope="module")
def second_release(tmp_path_factory):
    return Release("04e2b47", tmp_path_factory.mktemp("release"))


def test_its_changes_are_undone_byte_for_byte_after_one_of_ours(first_release, environment, monkeypatch):
    env = environment(*CUDA_TORCH, *OLD_STACK, "torchvision==0.28.0")
    before = tree(env.folder)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    first_release(*env.fix_words())
    first_release("guard", "--python", env.folder)
    assert (env.folder / "pip.conf").exists() and env.versions()["torch"] == ROCM
    assert env.run("guard", "--yes", "--json").json["changed"]
    assert [env.run("undo", "--yes", "--json").json["undone"]["id"] for _change in range(3)] == [3, 2, 1]
    assert tree(env.folder) == before


def test_undoing_its_change_spares_a_later_installation(first_release, environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    first_release(*env.fix_words())
    env.pip("install", "--upgrade", "transformers")
    assert "later changes to: transformers 5.27.1" in env.run("undo", "--yes").err
    assert env.run("undo", "--yes", "--force").status == 0
    assert (
        env.script("import transformers; print(transformers.__version__)") == env.versions()["transformers"] == "4.57.6"
    )


def test_its_guard_is_lifted_after_a_move(first_release, environment, tmp_path):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    first_release("guard", "--python", env.folder)
    env = Environment(env.folder.rename(tmp_path / "moved"), env.world)
    assert env.pip("install", "gradio").returncode == 1
    assert env.run("guard", "--off", "--yes").status == env.pip("install", "torch==2.16.0").returncode == 0


@pytest.mark.slow
def test_the_second_releases_repair_guard_and_cure_are_exported_and_undone(second_release, environment, monkeypatch):
    env = environment(*CUDA_TORCH, *OLD_STACK)
    before = tree(env.folder)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    second_release(*env.fix_words())
    second_release("guard", "--python", env.folder)
    second_release.python("-c", KEEP_A_CURE, env.folder, ROCM)
    findings = env.run("check", "--static", "--gpu", "gfx942", "--json").json["findings"]
    assert [found["evidence"] for found in findings if found["id"] == "cure-outdated"] == [["rocBLAS"]]
    assert env.run("history", "--export", file := env.folder.with_name("repair.json")).status == 0
    assert load_repair(file).packages["torch"] == ("2.13.0", ROCM)
    assert [env.run("undo", "--yes", "--json").json["undone"]["id"] for _change in range(3)] == [3, 2, 1]
    assert tree(env.folder) == before


@pytest.mark.slow
def test_a_set_of_tables_that_the_second_release_installed_is_used(second_release, tmp_path):
    second_release("tables", "--export", file := tmp_path / "tables.toml")
    newer = datetime.date.fromisoformat(load_tables().date) + datetime.timedelta(days=1)
    file.write_text(re.sub(r'(?m)^date = ".*"', f'date = "{newer}"', file.read_text(), count=1))
    second_release("tables", "--install", file)
    assert doctor("tables", "--json").json["date"] == str(newer)
    assert doctor("pin", "--offline", "--gpu", "gfx942").status == 0
