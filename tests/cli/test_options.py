"""Options as users spell them, and streams as shells leave them."""

import shutil
import subprocess
import sys

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.machine.gpu_names import declared_gpus
from rocm_doctor.core.text import MIB, shell
from rocm_doctor.reports.documents import to_json
from rocm_doctor.reports.lines import cells
from rocm_doctor.smoke_run.outputs.saved_run import runs_folder
from rocm_doctor.tables.matrix import load_tables
from tests.smoke.support import FIXTURES
from tests.support.command import DOCTOR, doctor, document
from tests.support.machines import machine


def gpu_targets(given, tables):
    return tuple(gpu.gfx for gpu in declared_gpus(given, tables))


@pytest.fixture
def snapshot(tmp_path):
    facts = machine(system={"shm_bytes": 64 * MIB}, rocm={"hipcc": None}, env={"HSA_OVERRIDE_GFX_VERSION": "10.3.0"})
    (tmp_path / "s.json").write_text(to_json(facts))
    return tmp_path / "s.json"


def test_tables_are_laid_over_the_built_in_and_data_is_no_name_for_them(snapshot, tmp_path):
    (tmp_path / "date.toml").write_text('date = "2031-01-01"')
    assert document("check", "--from", snapshot, "--tables", tmp_path)["tables_date"] == "2031-01-01"
    assert "No such option" in doctor("check", "--from", snapshot, "--data", tmp_path).stderr
    (tmp_path / "date.toml").write_text("date = 1")
    assert "Cannot use the tables" in document("smoke", "--python", sys.executable, "--tables", tmp_path)["error"]


@pytest.mark.parametrize("language", ["zh", "zh-CN", "zh_CN", "zh_CN.UTF-8"])
def test_help_is_in_the_language_however_that_is_spelt(language):
    page = doctor("fix", "--help", "--lang", language, env={"COLUMNS": "80"}).stdout
    assert "用法" in page and "--dry-run" in page and "Show the plan" not in page
    assert max(map(cells, page.splitlines())) <= 80


def test_a_first_report_has_no_idle_note_and_blames_no_model_for_shared_memory(snapshot):
    report = doctor("check", "--from", snapshot).stdout
    assert "build-toolchain" not in report and "✓ Model" in report and "! System" in report
    assert "build-toolchain" in doctor("check", "--from", snapshot, "-v").stdout


@pytest.mark.parametrize(
    ("given", "targets"),
    [
        ("mi300x", "gfx942"),
        ("AMD Instinct MI300X VF", "gfx942"),
        ("RX 7900 XTX", "gfx1100"),
        ("rx7900xtx", "gfx1100"),
        ("AMD Radeon RX 9070 XT", "gfx1201"),
        ("W7900, gfx1036", "gfx1100 gfx1036"),
        ("Radeon RX 6800M", "gfx1031"),
        ("gfx942 GFX1399", "gfx942 gfx1399"),
    ],
)
def test_a_gpu_is_named_by_its_product(given, targets):
    assert gpu_targets([given], load_tables()) == tuple(targets.split())


def test_every_label_that_a_report_prints_is_taken():
    tables = load_tables()
    assert all(gpu_targets([f"{row.name} ({gfx})"], tables) == (gfx,) for gfx, row in tables.gpus.items())


@pytest.mark.parametrize("given", ["RTX 4090", "GTX 580", "Radeon", "XT", "", "gfx"])
def test_any_other_gpu_is_refused(given):
    with pytest.raises(InputError, match="MI300X"):
        gpu_targets([given], load_tables())


@pytest.mark.parametrize(("given", "gib"), [("mi300x", 192), ("RX 7900 XT", 20), ("gfx1100:24", 24), ("gfx1100", 0)])
def test_a_declared_gpu_has_the_memory_of_its_product_or_what_was_stated(given, gib):
    assert [gpu.pool_bytes or 0 for gpu in declared_gpus([given], load_tables())] == [gib << 30]


def test_a_second_snapshot_is_refused(snapshot):
    run = doctor("pin", "--from", snapshot, "--from", snapshot)
    assert run.returncode == 2 and "one snapshot" in run.stderr


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        ("explain - --log-only <&-", 2, "The log is empty"),
        ("rules >/dev/full", 1, "No space left"),
        ("rules >&-", 0, ""),
    ],
)
def test_a_closed_or_full_stream_is_no_bug(words, status, said):
    run = subprocess.run(f"{shell(*DOCTOR)} {words}", shell=True, capture_output=True, text=True)
    assert run.returncode == status and said in run.stderr and "Traceback" not in run.stderr


def test_in_a_notebook_commands_are_spelt_for_a_cell(snapshot):
    report = doctor("check", "--from", snapshot, env={"JPY_PARENT_PID": "1"}).stdout
    assert "    !rocm-doctor fix --only" in report and "os.environ.pop('HSA_OVERRIDE_GFX_VERSION', None)" in report


def test_older_smoke_runs_are_pruned_only_with_consent():
    for name in ("20260101-a", "20260102-b", "mine"):
        (runs_folder() / name).mkdir(parents=True)
        shutil.copy(FIXTURES / "run-v1.json", runs_folder() / name / "run.json")
    assert document("smoke", "--prune")["go_ahead"].endswith("--yes") and len(list(runs_folder().iterdir())) == 3
    assert doctor("smoke", "--prune", "--yes").returncode == 0
    assert sorted(path.name for path in runs_folder().iterdir()) == ["20260102-b", "mine"]
