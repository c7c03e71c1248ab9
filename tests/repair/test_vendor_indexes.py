"""`pin`, `install`, `fix` and `undo` with the real uv, against served indexes of each vendor's shape."""

import os
import shutil
from pathlib import Path

import pytest

from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.wheels.resolving.uv import Uv
from tests.support.stand_ins import CUDA_TORCH, GOOD_STACK, OLD_STACK, Environment, doctor, needs_multi_arch, tree
from tests.support.vendors import FUTURE, GPUS, NIGHTLY, RADEON, TOKEN

pytestmark = needs_multi_arch
SHAPES = {
    "whl/rocm7.2": {"2.13.0+rocm7.2"},
    "mirror/rocm7.2": {"2.13.0+rocm7.2"},
    "rocm-rel-7.2.9": {RADEON},
    "whl-next": {"2.13.0+rocm10.0.0", "2.14.0+rocm10.2.0", "2.15.0+rocm10.2.0"},
}


def replaced_by_pip(env):
    """pip takes away torch alone, and PyPI's Triton replaces the one of the same name."""
    return env.add(*CUDA_TORCH)


@pytest.mark.sweep(quick=2)
@pytest.mark.parametrize("gpu", GPUS.values(), ids=GPUS)
@pytest.mark.parametrize("shape", SHAPES)
def test_pin_install_fix_and_undo(vendors, environment, tmp_path, shape, gpu):
    env, index = (
        environment(*CUDA_TORCH, *GOOD_STACK, "torchvision==0.28.0"),
        ("--torch-index", f"{vendors.url}/{shape}"),
    )
    before = tree(env.folder)
    pin = env.run("pin", "--gpu", gpu, *index, "--json").json
    assert pin["resolved"] and pin["torch"] in SHAPES[shape]

    made = env.run("install", tmp_path / "new", "--gpu", gpu, *index, "--static", "--yes")
    new = Environment(tmp_path / "new", env.world)
    assert (made.status, new.versions()["torch"]) == (0, pin["torch"]), made
    assert (f"amd-torch-device-{gpu}" in new.versions()) == (shape == "whl-next")

    fixed = env.fix("--yes", *index, "--json", gpu=gpu)
    assert (fixed.status, env.versions()["torch"]) == (0, pin["torch"]), fixed
    assert "rocm" in env.versions()["torchvision"] and env.pip("check").returncode == 0
    assert fixed.json["plans"][0]["download_bytes"] > 1000
    assert env.run("undo", "--yes").status == 0
    assert tree(env.folder) == before


def test_pip_installs_the_file_that_is_pinned_for_a_mirror_with_triton_elsewhere(vendors, environment, tmp_path):
    env, file = environment(), tmp_path / "requirements.txt"
    env.run("pin", "--gpu", "gfx942", "--torch-index", f"{vendors.url}/mirror/rocm7.2", "-o", file)
    assert env.pip("install", "-r", file).returncode == 0
    assert env.versions()["triton-rocm"] == "3.7.1"


def test_a_mirror_without_triton_is_blamed_for_triton(vendors, environment):
    run = environment().run("pin", "--gpu", "gfx942", "--torch-index", f"{vendors.url}/no-triton/deep/rocm7.2")
    assert run.status == 1 and "lists torch 2.13.0+rocm7.2, but" in run.err and "triton-rocm" in run.err


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("form", ["", "/json"])
def test_a_build_beyond_the_tables_is_offered_and_taken_only_when_asked_for(vendors, environment, form):
    words = (
        "pin",
        "--gpu",
        "gfx942",
        "--torch-index",
        f"{vendors.url}{form}/whl-next",
        "--with",
        "torchvision",
        "--json",
    )
    env = environment()
    usual, asked = env.run(*words).json, env.run(*words, "--torch", "2.19").json
    assert usual["torch"] != FUTURE and f"--torch {FUTURE}" in usual["reasons"][-1]
    assert {"builds": [FUTURE], "reason": "it is not in the tables"} in usual["why_not"]
    assert {f"torch[device-gfx942]=={FUTURE}", "torchvision[device-gfx942]==0.34.0+rocm11.3.0"} <= set(
        asked["requirements"]
    )


def test_a_wrong_login_is_not_blamed_on_the_builds(vendors, environment):
    url = vendors.url.replace("//", "//ci:wrong@") + "/login/whl-next"
    run = environment().run("pin", "--gpu", "gfx942", "--torch", "2.13.0", "--torch-index", url)
    assert "401" in run.err and "login" in run.err and run.err.count("Looking for") == 1


def test_a_build_that_is_newer_than_uvs_cached_page_is_found(vendors, environment):
    env, words = environment(), ("pin", "--gpu", "gfx942", "--torch-index", f"{vendors.url}/whl-next", "--torch")
    page = vendors.pages["/whl-next/torch/"]
    newest = page.popitem()
    env.run(*words, "2.15")
    page.update([newest])
    assert env.run(*words, FUTURE).status == 0


def test_offline_asks_no_index(vendors, environment):
    pin = environment().run("pin", "--gpu", "gfx942", "--offline", "--torch-index", f"{vendors.url}/whl-next", "--json")
    assert FUTURE not in pin.out and not vendors.fetched


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize(
    ("index", "version", "vision"),
    [
        ("whl-next", "2.15.0+rocm10.2.0", ["torchvision"]),
        ("whl-next", "2.14.0+rocm10.2.0", []),
        ("whl-next", FUTURE, ["torchvision"]),
        ("nightly", NIGHTLY, ["torchvision"]),
    ],
)
def test_the_images_own_torch_is_put_back_and_its_sdk_is_not_touched(vendors, environment, index, version, vision):
    release = version.partition("+rocm")[2]
    pins = (f"torch[device-gfx942,device-gfx1100]=={version}", f"rocm[devel]=={release}", *vision)
    env = vendors.image(environment(*GOOD_STACK), index, *pins)
    image, sdk = env.versions(), (env.site / "_rocm_sdk_core").stat().st_ino
    broken = tree(replaced_by_pip(env).folder)

    assert (
        env.run("pin", "--gpu", "gfx942", "--torch-index", f"{vendors.url}/{index}", "--json").json["torch"] == version
    )
    run = env.fix("--yes", "--torch-index", f"{vendors.url}/{index}")
    assert (run.status, env.versions()) == (0, image), run
    assert (env.site / "_rocm_sdk_core").stat().st_ino == sdk
    assert sorted(os.listdir(env.site / "torch/.kpack")) == ["torch_gfx1100.kpack", "torch_gfx942.kpack"]
    assert "puts back" in run.out and ("not in the tables" in run.out) == (version in (FUTURE, NIGHTLY))
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == broken


def test_without_a_mirror_the_leftovers_lead_to_their_makers_index(vendors, environment, tmp_path):
    (tables := tmp_path / "tables").mkdir()
    urls = (f'[indexes."{name}"]\nurl = "{vendors.url}/gone"\n' for name in load_tables().indexes)
    (tables / "here.toml").write_text("".join(urls) + f'[channels.amd-multi-arch]\nurl = "{vendors.url}/whl-next"\n')
    env = replaced_by_pip(vendors.image(environment(*GOOD_STACK), "whl-next", f"torch[device-gfx942]=={FUTURE}"))
    assert env.run("fix", "--static", "--gpu", "gfx942", "--tables", tables, "--yes").status == 0
    assert env.versions()["torch"] == FUTURE


def test_triton_tells_apart_the_torches_of_one_sdk(vendors, environment):
    env = vendors.image(environment(*GOOD_STACK), "whl-next", "torch==2.14.0+rocm10.2.0")
    env.add("torch==2.13.0+cpu").fix("--yes", "--torch-index", f"{vendors.url}/whl-next")
    assert env.versions()["torch"] == "2.14.0+rocm10.2.0"


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("index", ["whl/rocm7.2", "whl-next"])
def test_an_sdk_goes_or_goes_down_only_with_named_consent(vendors, environment, index):
    env = replaced_by_pip(vendors.image(environment(*GOOD_STACK), "nightly", f"torch[device-gfx942]=={NIGHTLY}"))
    before, mirror = tree(env.folder), ("--torch-index", f"{vendors.url}/{index}")
    run = env.fix("--yes", *mirror, "--json")
    (withheld,) = run.json["withheld"]
    assert (run.status, tree(env.folder), withheld["obstacles"][0]["kind"]) == (1, before, "removes-sdk")
    assert env.fix("torch-cuda-build", "--yes", *mirror).status == 0
    assert f"torch {env.versions()['torch']} from {vendors.url}/{index}" in withheld["summary"]


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize(("mishaps", "status"), [(["break"], 0), (["stall"], 0), (["break"] * 50, 1)])
def test_a_download_that_breaks_is_retried_or_changes_nothing(vendors, environment, monkeypatch, mishaps, status):
    env = environment(*CUDA_TORCH, *GOOD_STACK)
    before, download = tree(env.folder), Uv.download

    def unlucky(*arguments):
        vendors.mishaps.extend(mishaps)
        download(*arguments)

    monkeypatch.setattr(Uv, "download", unlucky)
    for name, value in {"UV_HTTP_RETRIES": "1", "UV_HTTP_TIMEOUT": "1", "UV_NO_CACHE": "1"}.items():
        monkeypatch.setenv(name, value)
    run = env.fix("--yes", "--torch-index", f"{vendors.url}/whl/rocm7.2")
    assert (run.status, tree(env.folder) == before) == (status, bool(status)), run
    assert len(vendors.mishaps) < len(mishaps) and ("broke off" in run.err) == bool(status), run.err


def test_room_is_checked_against_the_size_that_the_index_states(vendors, environment, monkeypatch):
    env, index = environment(*CUDA_TORCH, *GOOD_STACK), ("--torch-index", f"{vendors.url}/whl/rocm7.2")
    needed = env.fix("--dry-run", *index, "--json").json["plans"][0]["download_bytes"]
    usage = shutil.disk_usage(env.folder)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: usage._replace(free=needed))
    assert "Not enough disk space" in env.fix("--yes", *index).err
    assert env.versions()["torch"] == "2.13.0"


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("private", ["http://ci:{token}@{host}/login", "http://{host}/{token}"])
def test_credentials_reach_no_report_journal_or_export(vendors, environment, tmp_path, private):
    url = private.format(token=TOKEN, host=vendors.url.removeprefix("http://"))
    env, index = environment(*CUDA_TORCH, *GOOD_STACK), ("--torch-index", f"{url}/mirror/rocm7.2")
    runs = [
        env.run("pin", "--gpu", "gfx942", *index, "--format", "dockerfile"),
        env.run("pin", "--gpu", "gfx942", *index, "--json"),
        env.fix("--yes", *index, "--json"),
        env.run("history", "--export", tmp_path / "out.json"),
        env.run("history", "--export", tmp_path / "Dockerfile"),
    ]
    assert [run.status for run in runs] == [0] * len(runs) and TOKEN not in repr(runs)
    stored = [
        path for top in (Path(os.environ["XDG_STATE_HOME"]), tmp_path) for path in top.rglob("*") if path.is_file()
    ]
    assert not [path for path in stored if not path.is_symlink() and TOKEN.encode() in path.read_bytes()]


def test_pin_and_a_dry_run_work_from_a_snapshot_of_a_machine_that_is_gone(vendors, environment, tmp_path):
    env = vendors.image(environment(*OLD_STACK), "whl-next", "torch[device-gfx942]==2.15.0+rocm10.2.0")
    index, file = ("--torch-index", f"{vendors.url}/whl-next"), tmp_path / "far.json"
    replaced_by_pip(env).run("snapshot", file, "--static", "--gpu", "gfx942")
    plan, pin = env.fix("--dry-run", *index, "--json").json, env.run("pin", "--gpu", "gfx942", *index, "--json").json
    shutil.rmtree(env.folder)
    assert doctor("fix", "--dry-run", "--from", file, *index, "--json").json["plans"] == plan["plans"]
    assert doctor("pin", "--from", file, *index, "--json").json == pin
    assert doctor("fix", "--yes", "--from", file).status == 2
