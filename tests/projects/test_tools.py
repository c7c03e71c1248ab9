"""The real tools install what a merge writes."""

import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.projects.pins import WHEELS, Pins, wheels_beside
from rocm_doctor.projects.pyproject import merge_pyproject
from tests.support.stand_ins import ROCM, SOURCE_BUILT, Environment, torch, triton, uv

PROJECT = '[project]\nname = "dream"\nversion = "1"\nrequires-python = ">=3.10"\n'
STACK = f'{PROJECT}dependencies = ["torch>=2.6", "peft", "transformers<5"]\n'
POETRY = "[tool.poetry]\npackage-mode = false\n"
PDM = "[tool.pdm]\ndistribution = false\n"
LIMITS = '[tool.uv]\noverride-dependencies = ["torch==2.16.0"]\nconstraint-dependencies = ["transformers<5"]\n'
OWN_TABLES = (
    f'{POETRY}[tool.poetry.dependencies]\npython = "^3.10"\ntorch = "^2.6"\npeft = "*"\ntransformers = "^4.40"\n'
)
BY_EXTRA = f"""{PROJECT}dependencies = ["peft"]
[project.optional-dependencies]
cuda = ["torch"]
[tool.uv.sources]
torch = [{{ index = "nvidia", extra = "cuda" }}]
[[tool.uv.index]]
name = "nvidia"
url = "PYPI"
explicit = true
"""
OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"


def pins_for(source, served, folder):
    pins = Pins(libraries=("transformers>=5.5.2",), variables={OVERRIDE: "10.3.0"}, mirror=f"{served}/pypi/")
    if source == "packed":
        wheels = (
            torch(SOURCE_BUILT, "triton==3.7.1", hip="7.2"),
            triton("triton", "3.7.1")._replace(files={"triton/own": ""}),
        )
        return replace(pins, wheels=tuple(wheel.write(folder / WHEELS).name for wheel in wheels))
    index = TorchIndex(f"{served}/{source}/", flat=source == "wheelhouse")
    return replace(pins, family=(f"torch=={ROCM}",), brings=("triton-rocm",), index=index)


def write(folder, text, pins, tool=None):
    merged = merge_pyproject(text, pins, tool)
    assert merge_pyproject(merged, pins, tool) == merged
    (folder / "pyproject.toml").write_text(merged)
    for path, data in wheels_beside(merged, pins.variables).items():
        (folder / WHEELS).mkdir(exist_ok=True)
        (folder / path).write_bytes(data)


def assert_repaired(env, source):
    versions = env.versions()
    assert (versions["torch"], versions["transformers"]) == (SOURCE_BUILT if source == "packed" else ROCM, "5.27.1")
    assert (env.site / "triton" / ("own" if source == "packed" else "triton-rocm.txt")).exists()
    assert "nvidia-cublas" not in versions
    show = f"import os; print(os.environ['{OVERRIDE}'])"
    assert (env.script(show), env.script(show, **{OVERRIDE: "11.0.0"})) == ("10.3.0", "11.0.0")


@pytest.mark.parametrize(
    ("text", "source"),
    [
        (STACK, "rocm"),
        (STACK, "packed"),
        (f'{PROJECT}dependencies = ["peft"]\n', "wheelhouse"),
        (
            STACK + LIMITS,
            "rocm",
        ),
    ],
    ids=["index", "packed", "torch as a dependency", "overridden"],
)
def test_uv_syncs_the_rocm_torch_here_and_pypis_on_a_mac(world, served, tmp_path, text, source):
    write(tmp_path, text, pins_for(source, served, tmp_path))
    uv("sync", "--python", sys.executable, cwd=tmp_path)
    assert_repaired(env := Environment(tmp_path / ".venv", world), source)
    uv("sync", "--locked", "--python-platform", "aarch64-apple-darwin", cwd=tmp_path)
    assert env.versions()["torch"] == "2.16.0" and not list(env.site.glob("set_*"))


def test_a_project_with_an_extra_for_each_torch_gets_one_more(world, served, tmp_path):
    write(tmp_path, BY_EXTRA.replace("PYPI", f"{served}/pypi/"), pins_for("rocm", served, tmp_path))
    uv("sync", "--python", sys.executable, "--extra", "rocm", cwd=tmp_path)
    assert_repaired(env := Environment(tmp_path / ".venv", world), "rocm")
    uv("sync", "--locked", "--extra", "cuda", cwd=tmp_path)
    assert env.versions()["torch"] == "2.16.0"


@pytest.mark.slow
@pytest.mark.parametrize("source", ["rocm", "wheelhouse", "packed"])
@pytest.mark.parametrize(
    ("tool", "text"),
    [("poetry", OWN_TABLES), ("poetry", STACK + POETRY), ("pdm", STACK + PDM)],
    ids=["own", "project", "pdm"],
)
def test_poetry_and_pdm_install_the_rocm_torch(served, environment, tmp_path, tool, text, source):
    if not shutil.which(tool):
        pytest.skip(f"{tool} is not on PATH")
    env = environment()
    write(tmp_path, text, pins_for(source, served, tmp_path), tool)
    own = {"VIRTUAL_ENV": str(env.folder), "PDM_CHECK_UPDATE": "0", "POETRY_KEYRING_ENABLED": "0"}
    own["XDG_CACHE_HOME"] = str(tmp_path / "cache")
    run = subprocess.run(
        [tool, "install"], cwd=tmp_path, env=os.environ | own, capture_output=True, text=True, check=False
    )
    assert run.returncode == 0, run.stdout + run.stderr
    assert_repaired(env, source)
    assert tool == "pdm" or 'version = "2.16.0"' in (tmp_path / "poetry.lock").read_text(), "for the other platforms"
