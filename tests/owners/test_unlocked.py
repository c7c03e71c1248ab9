"""A `.venv` of uv's beside a pyproject.toml that has no lock and no [tool.uv]."""

import sys

import pytest

from rocm_doctor.core.machine.snapshot import Package
from tests.owners.test_probe import BY_UV
from tests.owners.test_probe import owner_of as owner_of
from tests.support.projects import FIX, pyproject
from tests.support.stand_ins import GOOD_STACK, ROCM, ROCM_TORCH

INDEX = "https://mirror.example/whl/rocm7.2"
INSTALLED = [
    Package(name=name, version="1", info=f"{name}-1.dist-info", requires=requires)
    for name, requires in {
        "lightning": ("torch>=2",),
        "transformers": ("numpy", "torch; extra == 'torch'"),
        "dream": ("lightning",),
    }.items()
]


@pytest.mark.parametrize(
    ("text", "files", "variables", "sources"),
    [
        (pyproject("lightning"), {}, {}, [""]),
        (pyproject("transformers[torch]"), {}, {}, [""]),
        (pyproject(more='[dependency-groups]\ndev = ["torch"]'), {}, {}, [""]),
        ('[project]\nname = "dream"\ndynamic = ["dependencies"]', {}, {}, [""]),
        (pyproject("torch"), {"p/uv.toml": f'[pip]\nindex-url = "{INDEX}"'}, {}, [""]),
        (pyproject("torch"), {"p/uv.toml": f'[[index]]\nurl = "{INDEX}"'}, {}, [INDEX]),
        (pyproject("peft"), {}, {"UV_INDEX": f"amd={INDEX}"}, [INDEX]),
        (pyproject(f"torch @ {INDEX}/torch.whl"), {}, {}, [f"{INDEX}/torch.whl"]),
        (pyproject("transformers"), {}, {}, []),
        (pyproject("torch; sys_platform == 'darwin'"), {}, {}, []),
        (pyproject(more='[project.optional-dependencies]\ntrain = ["torch"]'), {}, {}, []),
        (pyproject("peft", more="[tool.uv]\noverride-dependencies = [\"torch; sys_platform == 'no'\"]"), {}, {}, []),
        ("[tool.ruff]\nline-length = 99", {}, {}, []),
    ],
)
def test_whether_and_whence_the_first_run_brings_torch(owner_of, text, files, variables, sources):
    owner = owner_of(BY_UV | files | {"p/pyproject.toml": text}, "p/.venv", packages=INSTALLED, **variables)
    assert [synced.source for synced in (owner.syncs("torch") if owner else [])] == sources


def test_a_repair_is_not_done_until_it_survives_the_first_uv_run(project):
    own = project(pyproject("peft"))
    own.run("venv", "--python", sys.executable)
    own.env.add("torch==2.16.0", *GOOD_STACK)
    run = own.env.fix("--yes")
    assert run.status == 1 and f"fix {FIX} --yes" in run.out and not own.lock.exists()
    run = own.env.fix(FIX, "--yes")
    assert run.status == 0, run.out + run.err
    own.run("run", "python", "-c", "pass")
    assert own.imported_torch() == ROCM


def test_a_project_that_does_not_need_torch_raises_no_alarm(project):
    own = project(pyproject("transformers"))
    own.run("venv", "--python", sys.executable)
    own.env.add(*ROCM_TORCH, *GOOD_STACK)
    assert own.finding() is None
    own.run("run", "python", "-c", "pass")
    assert own.imported_torch() == ROCM
