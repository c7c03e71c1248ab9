"""What the first release did to an environment, this one takes back. It is run from the repository's history."""

import io
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from tests.support.stand_ins import CUDA_TORCH, GOOD_STACK, OLD_STACK, ROCM, ROCM_TORCH, Environment, compiled, tree

FIRST_RELEASE = "920bbd1"


@pytest.fixture(scope="module")
def first_release(tmp_path_factory):
    folder, parts = tmp_path_factory.mktemp("release"), ("rocm_doctor", "rules", "recipes")
    archive = subprocess.run(
        ["git", "archive", FIRST_RELEASE, *parts], cwd=Path(__file__).parents[2], capture_output=True
    )
    if archive.returncode:
        pytest.skip("This checkout lacks the history.")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    compiled(folder)

    def run(*words):
        command = [sys.executable, "-m", "rocm_doctor", *map(str, words), "--yes"]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    return run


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
