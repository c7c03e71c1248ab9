"""What users stored with each release still opens.

The files in stored/COMMIT/ were written by that commit, for an environment of stand-in packages. Only their paths were
changed. tests/changes/test_upgrade.py runs the releases themselves, for undo and for a whole set of tables.
"""

import json
from pathlib import Path

import msgspec
import pytest

from rocm_doctor.changes import journal
from rocm_doctor.environment.startup import HOOK, read_startup
from rocm_doctor.in_target import cure_patches
from rocm_doctor.repair.repair_file import load_repair
from rocm_doctor.tables.recipes import load_recipe
from tests.support.stand_ins import doctor

FIRST, SECOND = (Path(__file__).with_name("stored") / commit for commit in ("920bbd1", "04e2b47"))
each_release = pytest.mark.parametrize("stored", [FIRST, SECOND], ids=lambda folder: folder.name)


def lost(written, opened):
    """The entries of a JSON document that the value which was read from it does not hold."""
    held = json.loads(msgspec.json.encode(opened))
    return {key: value for key, value in json.loads(written.read_text()).items() if held.get(key) != value}


@each_release
def test_a_snapshot_is_judged(stored):
    findings = doctor("check", "--from", stored / "snapshot.json", "--json").json["findings"]
    assert {"torch-cuda-build", "transformers-too-old"} <= {finding["id"] for finding in findings}


def test_the_snapshots_of_two_releases_show_the_same_faults():
    comparison = doctor("diff", FIRST / "snapshot.json", SECOND / "snapshot.json", "--json").json
    assert comparison["only_in_a"] == comparison["only_in_b"] == []


@each_release
def test_a_journal_opens_whole(stored):
    assert lost(stored / "journal.json", journal.load(stored)) == {}


@each_release
def test_a_recipe_is_a_goal(stored):
    assert load_recipe(str(stored / "recipe.toml")).model.startswith("google/gemma-4")
    report = doctor("check", "--from", stored / "snapshot.json", "--recipe", stored / "recipe.toml", "--json").json
    assert any("bitsandbytes" in finding["message"] for finding in report["findings"])


def test_a_repair_file_opens_whole():
    assert lost(SECOND / "repair.json", load_repair(SECOND / "repair.json")) == {}


def test_a_kept_cure_opens_and_its_patch_still_exists(tmp_path):
    (tmp_path / HOOK).mkdir()
    (tmp_path / HOOK / "__init__.py").write_text((SECOND / "hook-settings.txt").read_text())
    startup = read_startup(tmp_path)
    assert startup.guard and startup.names == {"HSA_OVERRIDE_GFX_VERSION"}
    (cure,) = startup.cures
    assert cure.new == {"CURED": "1"} and callable(getattr(cure_patches, cure.patch[1]))
