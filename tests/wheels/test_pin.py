"""`pin` online, its files under the tools that they are for, and `install`."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.stand_ins import (
    CUDA_TORCH,
    MULTI_ARCH,
    OLD_STACK,
    ROCM,
    ROCM_TORCH,
    SOURCE_BUILT,
    Environment,
    doctor,
    tree,
    uv,
)


def pin(world, *words, gpu="gfx942", index=None):
    return doctor("pin", "--python", sys.executable, "--gpu", gpu, "--torch-index", index or world.rocm, *words)


def export(world, file, online, **options):
    """Offline, the tables are told which build the stand-in index has."""
    words = () if online else ("--offline", "--with", f"torch=={ROCM}")
    assert pin(world, "--with", "timm", "--with", "torchvision", "--output", file, *words, **options).status == 0
    return file


def assert_rocm_stack(env):
    versions = env.versions()
    assert (versions["torch"], versions["torchvision"], versions["transformers"]) == (ROCM, "0.28.0+rocm7.2", "5.27.1")
    assert "triton-rocm" in versions and "triton" not in versions


def test_online_it_moves_on_to_a_build_that_exists_and_pins_everything(world):
    result = pin(world, "--json").json
    assert result["torch"] == ROCM and result["resolved"]
    assert result["requirements"][:2] == [f"torch=={ROCM}", "triton-rocm==3.7.1"]
    assert all("==" in text for text in result["requirements"]) and "sympy==1.0" in result["requirements"]
    lacking = next(group for group in result["why_not"] if group["reason"] == "the index does not have it")
    assert {"2.14.0+rocm7.2", MULTI_ARCH} <= set(lacking["builds"]), "the second has no device package for this GPU"


def test_device_extras_and_a_mirror_that_answers_403(world, mirror):
    run = pin(world, "--json", "--python-version", "3.12", gpu="gfx1031", index=f"{mirror}/rocm")
    assert run.json["requirements"][0] == f"torch[device-gfx1031]=={MULTI_ARCH}"
    assert "rocm-sdk-device-gfx1031==10.0.0" in run.json["requirements"]
    assert "s3cret" not in pin(world, "--offline", "--format", "dockerfile", index=f"{mirror}/rocm").out


def test_llama_factory_holds_peft_and_takes_its_companions_from_the_rocm_index(world):
    requirements = pin(world, "--json", "--profile", "llama-factory").json["requirements"]
    assert {"peft==0.18.1", "transformers==5.5.2", "torchaudio==2.11.0+rocm7.2"} <= set(requirements)


def test_a_library_that_needs_torchvision_gets_the_rocm_one(world):
    assert "torchvision==0.28.0+rocm7.2" in pin(world, "--json", "--with", "timm").json["requirements"]


def test_it_never_falls_back_to_the_ordinary_index(world):
    run = pin(world, "--driver", "6.0", index=world.empty)
    assert run.status == 1 and "No torch was found at" in run.err
    assert "transformers<5" in pin(world, "--with", "vllm").err


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize(("online", "index"), [(True, "rocm"), (False, "wheelhouse")])
def test_requirements_install_with_pip(world, environment, tmp_path, online, index):
    env, file = environment(), export(world, tmp_path / "requirements.txt", online, index=getattr(world, index))
    assert env.pip("install", "-r", file).returncode == 0
    assert_rocm_stack(env)


def test_requirements_install_with_uv_as_their_header_says(world, environment, tmp_path):
    env, file = environment(), export(world, tmp_path / "requirements.txt", online=True)
    words = next(line for line in file.read_text().splitlines() if line.startswith("# uv ")).split()[2:-1]
    uv(*words, file, "--python", env.python, "--default-index", world.pypi.as_uri())
    assert_rocm_stack(env)


def test_constraints_keep_the_cuda_build_out(world, environment, tmp_path):
    env, file = environment(), export(world, tmp_path / "constraints.txt", online=True)
    assert env.pip("install", "-c", file, "peft", "timm").returncode == 0
    assert_rocm_stack(env)


@pytest.mark.parametrize("online", [True, False])
def test_pyproject_syncs_with_uv(world, tmp_path, online):
    export(world, tmp_path / "pyproject.toml", online)
    uv("sync", "--python", sys.executable, "--default-index", world.pypi.as_uri(), cwd=tmp_path)
    assert_rocm_stack(Environment(tmp_path / ".venv", world))


def test_the_commands_of_the_dockerfile_install(world, environment, tmp_path):
    env, file = environment(), export(world, tmp_path / "Dockerfile", online=True)
    for line in file.read_text().replace("\\\n", "").splitlines():
        if line.startswith("RUN python3 -m pip "):
            assert env.pip(*shlex.split(line)[4:]).returncode == 0
    assert_rocm_stack(env)


def test_the_requirements_around_a_source_built_torch_leave_it_alone(environment, tmp_path):
    env, file = environment(f"torch=={SOURCE_BUILT}"), tmp_path / "requirements.txt"
    assert "kept" in env.run("pin", "--output", file).out
    assert "# pip install --no-deps -r FILE" in file.read_text()
    assert env.pip("install", "--no-deps", "-r", file).returncode == 0
    assert (env.versions()["torch"], env.versions()["sympy"]) == (SOURCE_BUILT, "1.0")


def test_a_file_of_the_users_own_is_not_overwritten(world, tmp_path):
    (file := tmp_path / "requirements.txt").write_text("mine\n")
    assert pin(world, "--offline", "-o", file).status == 2 and file.read_text() == "mine\n"
    assert pin(world, "--offline", "-o", file, "--yes").status == pin(world, "--offline", "-o", file).status == 0
    assert "\nmine\n" in file.read_text() and "torch==" in file.read_text()


@pytest.mark.parametrize(
    "words",
    [
        ["--driver", "6.99"],
        ["--python-version", "three"],
        ["--profile", "nope"],
        ["--with", "two words"],
        ["--with", "triton"],
        ["--torch-index", "no/such/folder"],
    ],
)
def test_bad_input_has_status_2(world, words):
    run = pin(world, "--offline", *words)
    assert run.status == 2 and words[1] in run.err


@pytest.mark.parametrize("driver", ["6.3", "6.3.2", "6.10.5", "6.10.5.60302"])
def test_a_driver_is_named_by_its_release_or_its_module(world, driver):
    assert pin(world, "--offline", "--json", "--driver", driver).json["torch"] == "2.10.0+rocm7.0"


def install(world, folder, *words, python=sys.executable, gpu="gfx942"):
    options = ("--python", python, "--gpu", gpu, "--static", "--torch-index", world.wheelhouse, "--json")
    return doctor("install", folder, *options, *words)


def test_install_builds_a_checked_environment(world, tmp_path):
    folder = tmp_path / "new env"
    assert install(world, folder).json["go_ahead"].endswith("--yes") and not folder.exists()
    run = install(world, folder, "--yes", "--driver", "6.4", gpu="gfx1031")
    env = Environment(folder, world)
    assert run.status == 0 and "gfx-not-in-build" in run.json["report"]["passed"]
    assert env.versions()["torch"] == ROCM and "pip" in env.versions()
    assert env.shell("echo $HSA_OVERRIDE_GFX_VERSION").stdout == "10.3.0\n"
    assert install(world, folder, "--yes", gpu="gfx1031").json["plan"]["changes"] == []


def test_a_failed_install_leaves_nothing(world, tmp_path, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("rocm_doctor.wheels.resolving.uv.Uv.download", interrupt)
    assert install(world, tmp_path / "new", "--yes").status == 130
    assert not (tmp_path / "new").exists()


def test_install_starts_afresh_where_a_half_installed_folder_was_deleted(world, tmp_path):
    folder = tmp_path / "new"
    install(world, folder, "--yes", "--driver", "6.4")
    next(Path(os.environ["XDG_STATE_HOME"]).rglob("1")).with_name("unfinished").write_text("1")
    shutil.rmtree(folder)
    assert install(world, folder, "--yes", "--driver", "6.4").status == 0


def test_install_refuses_a_folder_in_use_and_a_small_disk(world, environment, tmp_path, monkeypatch):
    (tmp_path / "notes").write_text("")
    assert install(world, tmp_path, "--yes").status == 2
    assert "has a torch already" in install(world, environment(*CUDA_TORCH).folder, "--yes").err
    monkeypatch.setattr("rocm_doctor.repair.plan_actions.UNPACKED_PER_DOWNLOADED", 1 << 50)
    assert "Not enough disk space" in install(world, tmp_path / "new", "--yes").err
    assert not (tmp_path / "new").exists()


def test_a_side_environment_inherits_torch_and_nothing_that_is_in_the_way(world, environment, tmp_path):
    image = environment(*ROCM_TORCH, *OLD_STACK, "vllm==0.11.0", "torchvision==0.28.0")
    before, side = tree(image.folder), Environment(tmp_path / "side", world)
    run = install(world, side.folder, "--inherit-torch", "--yes", python=image.python)
    assert run.status == 0
    assert side.versions()["transformers"] == "5.27.1" and "torch" not in side.versions()

    kernel = json.loads(Path(os.path.expanduser(run.json["kernel"]), "kernel.json").read_text())
    script = (
        "import importlib.util as u, torch.version as v\n"
        "print(v.__version__, u.find_spec('vllm'), u.find_spec('torchvision'))"
    )
    assert subprocess.check_output([kernel["argv"][0], "-c", script], text=True) == f"{ROCM} None None\n"
    side.pip("uninstall", "--yes", "torch")
    assert tree(image.folder) == before
