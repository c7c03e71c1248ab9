"""Root, under umask 077, and a real second user work on one environment."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

import pytest

from rocm_doctor.changes.actions.write_file import WriteFile
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.environment.environment import Environment as Examined
from tests.support.stand_ins import GOOD_STACK, OLD_STACK, ROCM_TORCH, Environment, tree

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="Only root can act as a second user.")
USER = 54321


class User:
    def __init__(self, home, world):
        self.home, self.world = home, world
        self.find_doctor = (
            f"import sys; sys.path[:0] = {[str(Path(__file__).parents[2]), sysconfig.get_path('purelib')]}"
        )
        self.variables = {"HOME": str(home), "PATH": "/usr/bin:/bin", "PIP_NO_INDEX": "1"}
        pythons = (os.path.realpath(sys.executable), f"/usr/bin/python3.{sys.version_info.minor}")
        trial = f"{self.find_doctor}; import rocm_doctor, uv"
        self.python = next((python for python in pythons if not self.run(python, "-c", trial).returncode), None)

    def run(self, *words):
        as_user = {"user": USER, "group": USER, "extra_groups": [], "umask": 0o022, "cwd": self.home}
        command = ["env", *map(str, words)]
        return subprocess.run(command, env=self.variables, capture_output=True, text=True, **as_user)

    def doctor(self, *words):
        return self.run(self.python, "-c", f"{self.find_doctor}; from rocm_doctor.cli import main; main()", *words)

    def environment(self, *pins, owner=USER):
        folder = self.home.parent / "env"
        subprocess.run([self.python, "-m", "venv", "--without-pip", folder], check=True)
        env = Environment(folder, self.world).add(*pins)
        subprocess.run(["chmod", "-R", "a+rX", folder], check=True)
        subprocess.run(["chown", "-hR", f"{owner}:{owner}", folder], check=True)
        os.umask(0o077)
        return env


@pytest.fixture
def user(world):
    top, umask = Path(tempfile.mkdtemp()), os.umask(0o022)
    top.chmod(0o755)
    (top / "home").mkdir()
    os.chown(top / "home", USER, USER)
    try:
        if not (found := User(top / "home", world)).python:
            pytest.skip("A second user can run no Python that has the doctor.")
        yield found
    finally:
        os.umask(umask)
        shutil.rmtree(top)


def not_the_users(folder):
    return [path for path in (folder, *folder.rglob("*")) if (path.lstat().st_uid, path.lstat().st_gid) != (USER, USER)]


@pytest.mark.slow
def test_the_owner_can_use_and_undo_what_root_did(user, monkeypatch):
    env = user.environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    before = tree(env.folder)
    assert env.fix("transformers-too-old", "--yes").status == 0
    env.script("import transformers")  # As root's import test does.
    assert env.run("guard", "--yes").status == 0
    assert not_the_users(env.folder) == [] and list(env.site.glob("transformers/__pycache__/*"))
    assert user.doctor("guard", "--off", "--python", env.folder, "--yes").returncode == 0
    assert env.run("undo", "--yes", "--json").json["undone"]["id"] == 3
    for number in (2, 1):
        undone = json.loads(user.doctor("undo", "--python", env.folder, "--yes", "--json").stdout)
        assert (undone["undone"]["id"], undone["undeletable"]) == (number, [])
    assert tree(env.folder) == before


@pytest.mark.slow
def test_root_undoes_and_adds_to_the_owners_history(user):
    env = user.environment(*ROCM_TORCH, *GOOD_STACK)
    before = tree(env.folder)
    assert user.doctor("guard", "--python", env.folder, "--yes").returncode == 0
    assert env.run("guard", "--off", "--yes").status == 0
    assert env.run("undo", "--yes", "--json").json["undone"]["id"] == 2
    assert not_the_users(user.home) == []
    assert user.doctor("undo", "--python", env.folder, "--yes").returncode == 0 and tree(env.folder) == before


@pytest.mark.slow
def test_on_roots_environment_a_user_gets_the_repair_and_is_told_what_they_may_not_do(user, tmp_path):
    env = user.environment(*ROCM_TORCH, *OLD_STACK, owner=0)
    assert env.fix("--yes").status == env.run("guard", "--yes").status == 0
    show = "import os, transformers; print(transformers.__version__, open(os.environ['UV_CONSTRAINT'][7:]).read())"
    seen = user.run(env.python, "-c", show).stdout
    assert "5.20.0" in seen and "torch==" in seen
    assert user.run("test", "-x", env.folder / "bin/transformers").returncode == 0
    assert "Another user has changed" in user.doctor("undo", "--python", env.folder, "--yes").stderr

    env.run("history", "--export", repair := user.home / "repair.json")
    repair.chmod(0o644)
    lifting = user.doctor("guard", "--off", "--python", env.folder, "--yes")
    env.run("undo", "--yes"), env.run("undo", "--yes")
    repeating = user.doctor("heal", "--from", repair, "--python", env.folder, "--yes")
    for run in (lifting, repeating, user.doctor("install", env.folder, "--gpu", "gfx942", "--yes")):
        assert run.returncode == 1 and "may not write" in run.stderr and "--inherit-torch" in run.stderr, run


@pytest.mark.slow
def test_what_root_installs_in_a_users_home_is_the_users(user, world, monkeypatch):
    base = user.environment()
    for name in ("XDG_STATE_HOME", "UV_CACHE_DIR"):  # As under `sudo -E`.
        monkeypatch.setenv(name, str(user.home / "own" / name))
    options = ("--gpu", "gfx942", "--torch-index", world.wheelhouse, "--static", "--yes")
    assert base.run("install", user.home / "envs/new", *options).status == 0
    assert not_the_users(user.home) == []
    assert user.run(user.home / "envs/new/bin/python", "-c", "import torch").returncode == 0


def test_a_replaced_file_keeps_its_owner_and_mode(user):
    env, file = user.environment(owner=0), user.home / "train.py"
    file.write_text("old")
    os.chown(file, USER + 1, USER + 2)
    file.chmod(0o640)
    with transaction(Examined.find(env.folder), "test") as change:
        change.apply([WriteFile(file, "new"), WriteFile(user.home / "folder/added", "new")])
    assert (file.stat().st_uid, file.stat().st_gid, file.stat().st_mode & 0o777) == (USER + 1, USER + 2, 0o640)
    assert not_the_users(user.home / "folder") == []
