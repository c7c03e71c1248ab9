"""`fix` in a project of the real uv's."""

import os
import zipfile

import pytest

import rocm_doctor.display.results  # noqa: F401  (It gives a question its text.)
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.fix import FixOptions, fix
from tests.support.indexes import LOGIN
from tests.support.projects import FIX, STACK, pyproject
from tests.support.stand_ins import ROCM, ROCM_TORCH, SOURCE_BUILT, Wheel, doctor, tree, triton, uv
from tests.tui.driving import using

OLD = ("torch", "transformers<5", "huggingface-hub==0.36.2", "peft", "trl", "accelerate", "gradio")


def outcomes(run):
    return {done["id"]: done["outcome"] for done in run.json["applied"]}


def repair(own):
    run = own.env.fix(FIX, "--yes")
    assert run.status == 0, run.out + run.err


def with_torch(own, *pins):
    uv("pip", "uninstall", "--python", own.env.python, "torch", "triton", "nvidia-cublas")
    own.env.add(*pins)
    return own


def test_yes_alone_leaves_the_project_and_names_the_command_that_finishes(project):
    own = project(pyproject(*STACK)).sync()
    files = own.file.read_bytes(), own.lock.read_bytes()
    assert own.finding() is None, "the sync keeps the CUDA torch as it is, and that has its own finding"

    run = own.env.fix("--yes")
    assert run.status == 1 and "Fixed" not in run.out and "next sync undoes it" in run.out
    assert all(text in run.out for text in ("pyproject.toml", "uv.lock", f"rocm-doctor fix {FIX} --yes"))
    assert (own.file.read_bytes(), own.lock.read_bytes()) == files
    assert own.finding()["severity"] == "error"

    again = doctor("fix", FIX, "--yes", "--static", "--gpu", "gfx942", "--python", own.env.folder, "--json")
    assert (again.status, outcomes(again)) == (0, {FIX: "fixed"})
    assert "wheelhouse" in own.file.read_text(), "the index of the earlier repair"
    own.run("run", "--locked", "python", "-c", "import torch.version as v; assert v.hip")


def test_one_named_run_does_the_whole_job_and_undo_restores_every_byte(project):
    text = pyproject(*OLD, more="\n[tool.ruff]\nline-length = 99  # Mine.\n").replace("\n", "\r\n")
    own = project(text).sync()
    own.file.chmod(0o640)
    before, locked = tree(own.folder), own.locked()

    preview = own.env.fix(FIX, "--dry-run").out
    assert f'+    "torch=={ROCM};' in preview and '-    "transformers<5"' in preview and tree(own.folder) == before

    run = own.env.fix(FIX, "--yes", "--json")
    assert run.status == 0, run.out
    assert outcomes(run) == {"torch-cuda-build": "not-tried", "transformers-too-old": "not-tried", FIX: "fixed"}
    written = own.file.read_bytes().decode()
    assert written.startswith("# My own words.\r\n") and "99  # Mine.\r\n" in written and "\r\r" not in written
    assert own.file.stat().st_mode & 0o777 == 0o640
    assert {name for name, _version in locked - own.locked()} <= {"transformers", "huggingface-hub"}
    assert len(own.env.run("history", "--json").json["entries"]) == 1

    repaired = own.env.versions()
    assert own.sync("--locked").env.versions() == repaired and own.imported_torch() == ROCM
    undone = own.env.run("undo", "--yes")
    assert undone.status == 0, undone.out + undone.err
    assert tree(own.folder) == before


def test_the_prompt_shows_the_diff_and_no_leaves_the_files(project):
    own = with_torch(project(pyproject(*STACK)).sync(), *ROCM_TORCH)
    request = Request(python=str(own.env.folder), static=True, gpus=("gfx942",))
    options, asked = FixOptions(mirrors=Mirrors(torch_index=str(own.world.rocm))), []
    before = tree(own.folder)
    declined = fix(request, options, Dialogue(ask=lambda question: bool(asked.append(question))))[0]
    assert [found.id for found in declined.withheld] == [FIX] and not declined.ok and tree(own.folder) == before
    assert asked[0].kind == "consent" and f'+    "torch=={ROCM};' in str(asked[0])
    assert own.env.fix(FIX, "--json").json["status"] == "refused" and tree(own.folder) == before
    assert fix(request, options, Dialogue(ask=lambda question: True))[0].ok
    assert own.sync("--locked").imported_torch() == ROCM


@pytest.mark.slow
def test_a_torch_that_no_index_has_outlives_the_sync_and_a_new_environment(project, tmp_path):
    own = with_torch(project(pyproject(*STACK)).sync(), f"torch=={SOURCE_BUILT}")
    uv("pip", "install", "--python", own.env.python, triton("triton", "3.6.0+gitabc").write(tmp_path))
    before = tree(own.folder)
    repair(own)
    assert own.env.run("undo", "--yes").status == 0 and tree(own.folder) == before
    repair(own)
    assert own.sync("--locked").imported_torch() == SOURCE_BUILT
    own.env.folder.rename(tmp_path / "lost")
    assert own.sync("--locked").imported_torch() == SOURCE_BUILT


@pytest.mark.slow
def test_a_removed_torchvision_stays_away_and_added_packages_stay(project):
    own = with_torch(project(pyproject("torch", "torchvision", "transformers")).sync(), f"torch=={SOURCE_BUILT}")
    first = own.env.fix("--yes", "--json")
    assert outcomes(first) == {"torchvision-mismatch": "not-kept", "package-missing": "not-kept"}
    repair(own)
    versions = own.sync("--locked").env.versions()
    assert "torchvision" not in versions and {"peft", "trl", "datasets"} <= versions.keys()


def test_a_lock_that_fails_leaves_the_project_and_keeps_the_packages(project):
    own = project(pyproject(*STACK, more='[project.optional-dependencies]\nserve = ["vllm"]\n')).sync()
    files = own.file.read_bytes(), own.lock.read_bytes()
    run = own.env.fix(FIX, "--yes", "--json")
    (failure,) = run.json["failures"]
    assert run.status == 1 and failure["id"] == FIX and "vllm" in failure["reason"]
    assert (own.file.read_bytes(), own.lock.read_bytes()) == files
    assert own.imported_torch() == ROCM and outcomes(run)["torch-cuda-build"] == "not-kept"


def test_a_dry_run_that_would_replace_torch_takes_the_edit_back(project, tmp_path, monkeypatch):
    own = with_torch(project(pyproject(*STACK)).sync(), *ROCM_TORCH)
    (theirs := tmp_path / "uv").write_text(
        f'#!/bin/sh\n[ "$1" = lock ] && exec "{own.program}" "$@"\necho " + torch==2.16.0" >&2\n'
    )
    theirs.chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    before = tree(own.folder)
    run = own.env.fix(FIX, "--yes")
    assert run.status == 1 and "would change torch" in run.out and tree(own.folder) == before


@pytest.mark.slow
def test_a_login_reaches_no_file(project, mirror, monkeypatch):
    monkeypatch.delenv("UV_OFFLINE")
    own = project(pyproject(*STACK)).sync()
    run = own.env.fix(FIX, "--yes", "--torch-index", f"{mirror}/rocm")
    assert run.status == 0 and ".netrc" in run.out, run.out
    assert mirror.rpartition("@")[2] in own.lock.read_text()
    assert LOGIN.partition(":")[2] not in own.file.read_text() + own.lock.read_text() + run.out + run.err


@pytest.mark.slow
def test_a_workspace_is_edited_where_it_names_the_packages(project):
    own = project('[tool.uv.workspace]\nmembers = ["parts/*"]\n')
    sources = '[tool.uv.sources]\nhelper = { path = "../../../helper", package = false }\n'
    files = {
        own.folder / "parts/train/pyproject.toml": pyproject("torch", "peft", "trl", "helper", more=sources),
        own.folder / "parts/data/pyproject.toml": pyproject("transformers<5", name="data"),
        own.folder.parent / "helper/pyproject.toml": pyproject(name="helper"),
    }
    for file, text in files.items():
        file.parent.mkdir(parents=True)
        file.write_text(text)
    run = own.sync().env.fix(FIX, "--yes")
    assert run.status == 0, run.out
    train, data, _helper = (file.read_text() for file in files)
    assert ROCM in train and "transformers" not in train and "transformers>=5.5.2" in data and "torch" not in data
    assert "[project]" not in own.file.read_text() and own.sync("--locked").imported_torch() == ROCM


@pytest.mark.parametrize("named", [".", "uv.lock"])
@pytest.mark.slow
def test_fixing_the_files_leads_to_the_projects_fix(project, monkeypatch, named):
    own = project(pyproject(*STACK)).sync()
    monkeypatch.chdir(own.folder)
    options = ("--gpu", "gfx942", "--torch-index", own.world.rocm)
    run = doctor("fix", named, "--yes", *options)
    assert "by hand" not in run.out and f"rocm-doctor fix {FIX}" in run.out, run.out
    assert doctor("fix", FIX, "--yes", "--static", *options).status == 0
    assert doctor("check", "uv.lock", "--files-only", "--gpu", "gfx942").status == 0
    assert own.sync("--frozen").imported_torch() == ROCM


@pytest.mark.slow
def test_a_python_floor_that_the_new_library_rules_out_is_raised(project, tmp_path, monkeypatch):
    wheel = Wheel("transformers", "5.90").write(links := tmp_path / "links")
    with zipfile.ZipFile(wheel) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(wheel, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data + b"Requires-Python: >=3.10\n" * name.endswith("METADATA"))
    monkeypatch.setenv("UV_FIND_LINKS", str(links))
    own = with_torch(project(pyproject(*OLD).replace(">=3.10", ">=3.8")).sync(), *ROCM_TORCH)
    uv("pip", "install", "--python", own.env.python, wheel)
    repair(own)
    assert 'requires-python = ">=3.10"' in own.file.read_text()
    assert own.sync("--locked").env.versions()["transformers"] == "5.90"


@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can change another's files.")
def test_root_leaves_the_files_to_their_owner(project):
    own = with_torch(project(pyproject(*STACK)).sync(), *ROCM_TORCH)
    for path in (own.folder, own.file, own.lock):
        os.chown(path, 1234, 1234)
    repair(own)
    assert {(path.stat().st_uid, path.stat().st_gid) for path in (own.file, own.lock)} == {(1234, 1234)}


@pytest.mark.slow
@pytest.mark.usefixtures("one_trial")
def test_heal_is_not_done_while_the_project_would_undo_it(project):
    own = project(pyproject(*STACK)).sync()
    own.env.fix("--yes")
    run = own.env.run("heal", "--yes", "--json", "--device", "cpu", "--torch-index", own.world.rocm)
    assert FIX in run.json["errors_left"] and FIX not in (run.json["smoke_skipped"] or "")
    assert f"rocm-doctor fix {FIX} --yes" in run.err


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_the_app_asks_with_the_diff_after_the_repair(project, anyio_backend):
    own = project(pyproject(*STACK)).sync()
    asked = {"python": str(own.env.folder), "static": True, "gpus": ("gfx942",)}
    async with using(asked, torch_index=str(own.world.rocm)) as user:
        await user.press("2", "a", "y")
        assert "Change the project?" in user.screen and f'+    "torch=={ROCM};' in user.screen
        await user.press("y", "n")
        assert f"✓  {FIX}" in user.screen
    assert own.sync("--locked").imported_torch() == ROCM


@pytest.mark.slow
def test_a_project_with_an_extra_for_its_torch_gets_one_for_rocm(project, world):
    extras = '[project.optional-dependencies]\ncuda = ["torch"]\n[tool.uv.sources]\n'
    extras += 'torch = [{ index = "nvidia", extra = "cuda" }]\n[[tool.uv.index]]\nname = "nvidia"\n'
    own = project(pyproject("trl", "peft", more=f'{extras}url = "{world.pypi.as_uri()}"\nexplicit = true\n'))
    run = own.sync("--extra", "cuda").env.fix(FIX, "--yes")
    assert run.status == 0 and "--extra rocm" in run.out, run.out
    assert own.sync("--locked", "--extra", "rocm").imported_torch() == ROCM
    assert own.finding() is None and own.finding("sync-needs-extra"), (
        "peft brings PyPI's torch to a sync without the extra"
    )


def test_a_torchvision_that_only_an_extra_brings_is_locked_from_the_torch_index(project):
    own = project(pyproject(*STACK, more='[project.optional-dependencies]\nvision = ["timm"]\n')).sync()
    repair(own)
    assert own.sync("--locked", "--extra", "vision").env.versions()["torchvision"] == "0.28.0+rocm7.2"


def test_a_file_that_is_reverted_after_the_repair_is_reported_although_its_lock_is_not(project):
    own = project(text := pyproject(*STACK)).sync()
    repair(own)
    own.file.write_text(text)
    assert own.finding()["severity"] == "error"
    repair(own)
    assert own.sync().imported_torch() == ROCM


def test_undo_goes_ahead_after_a_sync_has_installed_the_same_torch_again(project):
    own = project(pyproject(*STACK)).sync()
    before = own.env.versions(), own.file.read_bytes()
    repair(own)
    own.sync("--reinstall-package", "torch")
    assert own.env.run("undo", "--yes").status == 0
    assert (own.env.versions(), own.file.read_bytes()) == before
