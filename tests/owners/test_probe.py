"""Which project owns an environment, and what its sync installs."""

import base64
import hashlib
import os

import pytest

from rocm_doctor.core.machine.snapshot import Interpreter, Package
from rocm_doctor.environment.host import Host
from rocm_doctor.probes.owner import probe_owner
from tests.support.projects import pyproject

MARKERS = {"sys_platform": "linux", "platform_machine": "x86_64"}
UV_LOCK = """version = 1
[[package]]
name = "dream"
version = "1"
source = { virtual = "." }
dependencies = [
    { name = "peft", extra = ["more"] },
    { name = "colorama", marker = "sys_platform == 'win32'" },
]
[package.optional-dependencies]
rocm = [{ name = "torch", version = "2.13.0+rocm7.2" }]
[[package]]
name = "peft"
version = "0.22.0"
dependencies = [
    { name = "torch", version = "2.16.0", marker = "extra != 'extra-5-dream-rocm'" },
    { name = "torch", version = "2.13.0+rocm7.2", marker = "extra == 'extra-5-dream-rocm'" },
]
wheels = [
    { url = "https://files.example/peft.whl", hash = "sha256:00" },
]
[package.optional-dependencies]
more = [{ name = "scipy" }]
[[package]]
name = "scipy"
version = "1"
[[package]]
name = "colorama"
version = "1"
[[package]]
name = "torch"
version = "2.16.0"
source = { registry = "https://pypi.org/simple" }
[[package]]
name = "torch"
version = "2.13.0+rocm7.2"
source = { registry = "https://me:secret@mirror.example/rocm7.2" }
"""
LISTED = """[[package]]
name = "torch"
version = "2.16.0"
groups = ["main"]
markers = 'sys_platform == "linux"'
[[package]]
name = "torch"
version = "2.15.0"
marker = 'sys_platform == "darwin"'
"""
UV = {"p/pyproject.toml": pyproject("peft"), "p/uv.lock": UV_LOCK}
POETRY = {"p/pyproject.toml": pyproject("torch"), "p/poetry.lock": LISTED}
PDM = {"p/pyproject.toml": pyproject("torch"), "p/pdm.lock": LISTED}
BY_UV = {"p/.venv/pyvenv.cfg": "uv = 0.14.0\n"}
CONDA = "name: dream\ndependencies:\n  - peft\n  - transformers=4.57\n"
MADE = "# cmd: conda env create -f ROOT/p/a.yml"


def signed(name, version):
    return Package(name=name, version=version, installer="Poetry 2.5.4")


@pytest.fixture
def owner_of(tmp_path, monkeypatch):
    def probe(files, prefix, cwd=".", paths=(), packages=(), **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.replace("ROOT", str(tmp_path)).encode())
        for folder in (prefix, cwd):
            (tmp_path / folder).mkdir(parents=True, exist_ok=True)
        monkeypatch.chdir(tmp_path / cwd)
        python = Interpreter(
            executable="",
            prefix=str(tmp_path / prefix),
            kind="conda" if "env" in prefix.split("/") or "envs" in prefix else "venv",
            markers=MARKERS,
            paths=tuple(str(tmp_path / path) for path in paths),
        )
        return probe_owner(Host({"HOME": str(tmp_path / "home"), **variables}), python, packages)

    return probe


@pytest.mark.parametrize(
    ("tool", "files", "prefix", "options"),
    [
        ("uv", UV, "p/.venv", {}),
        (None, UV, "other", {"cwd": "p"}),
        (None, UV, "p/second", {"cwd": "p"}),
        ("uv", UV, "other", {"cwd": "p/src", "UV_PROJECT_ENVIRONMENT": "../other"}),
        ("uv", UV, "other", {"paths": ["p/src"], "UV_PROJECT_ENVIRONMENT": "../other"}),
        (None, UV, "p/.venv", {"UV_PROJECT_ENVIRONMENT": "elsewhere"}),
        (None, UV | {"p/pyproject.toml": pyproject(more="[tool.uv]\nmanaged = false")}, "p/.venv", {}),
        (None, UV | {"p/uv.lock": "<<<<<<< HEAD\n"}, "p/.venv", {}),
        (None, UV | {"p/pyproject.toml": "tool = 3"}, "p/.venv", {}),
        ("uv", BY_UV | {"p/pyproject.toml": pyproject("torch")}, "p/.venv", {}),
        (None, BY_UV | {"p/pyproject.toml": pyproject("numpy")}, "p/.venv", {}),
        ("uv", BY_UV | {"p/pyproject.toml": pyproject("torch", more="[tool.uv]\npackage = false")}, "p/.venv", {}),
        ("uv", POETRY | UV | BY_UV, "p/.venv", {}),
        ("poetry", POETRY | UV, "p/.venv", {}),
        (None, POETRY | {"p/poetry.toml": "[virtualenvs]\nin-project = false"}, "p/.venv", {}),
        (None, POETRY, "cache/dream-AAAAAAAA-py3.11", {"cwd": "p"}),
        (None, POETRY, "other", {"cwd": "p"}),
        ("pdm", PDM, "p/.venv", {}),
        ("pdm", PDM | {"p/.pdm-python": "ROOT/other/bin/python"}, "other", {"cwd": "p"}),
        (None, PDM | {"p/.pdm-python": "ROOT/other/bin/python"}, "p/.venv", {}),
        ("conda", {"p/environment.yml": CONDA}, "conda/envs/dream", {"cwd": "p"}),
        (None, {"p/environment.yml": CONDA}, "conda/envs/other", {"cwd": "p"}),
        (None, {"p/environment.yml": CONDA}, "dream", {"cwd": "p"}),
        (None, {"p/environment.yml": "name: [dream"}, "conda/envs/dream", {"cwd": "p"}),
        ("conda", {"p/environment.yaml": f"{CONDA}prefix: ./env"}, "p/env", {}),
        ("conda", {"p/a.yml": CONDA, "env/conda-meta/history": MADE}, "env", {"cwd": "p"}),
        (None, {"p/a.yml": CONDA, "env/conda-meta/history": MADE}, "env", {}),
        ("conda", {"p/a.yml": CONDA, "envs/dream/conda-meta/history": MADE}, "envs/dream", {}),
        ("poetry", POETRY, "other", {"cwd": "p", "packages": [signed("torch", "2.16.0")]}),
        (None, POETRY, "other", {"cwd": "p", "packages": [signed("flask", "3")]}),
    ],
)
def test_who_owns_the_environment(owner_of, tool, files, prefix, options):
    owner = owner_of(files, prefix, **options)
    assert (owner and owner.tool) == tool


def test_poetrys_cached_environment_is_told_by_the_hash_of_the_projects_path(owner_of, tmp_path):
    digest = base64.urlsafe_b64encode(hashlib.sha256(os.fsencode(tmp_path / "p")).digest()).decode()
    owner = owner_of(POETRY, f"cache/dream-{digest[:8]}-py3.11")
    assert [(synced.name, synced.version) for synced in owner.installs] == [("torch", "2.16.0")]


@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")], ids=["plain", "Windows"])
def test_uvs_graph_is_walked_for_this_machine(owner_of, saved):
    owner = owner_of({name: saved(text) for name, text in UV.items()}, "p/.venv")
    assert {synced.name for synced in owner.installs} == {"dream", "peft", "scipy", "torch"} and owner.exact
    assert [(s.version, s.source, s.optional) for s in owner.syncs("torch")] == [
        ("2.16.0", "", False),
        ("2.13.0+rocm7.2", "https://****@mirror.example/rocm7.2", True),
    ]


def test_a_lock_that_lags_behind_its_file_does_not_count(owner_of):
    source = (
        '[tool.uv.sources]\ntorch = { index = "a" }\n[[tool.uv.index]]\nname = "a"\nurl = "https://a.example/rocm7"'
    )
    owner = owner_of(UV | {"p/pyproject.toml": pyproject("peft>=1", "torch", more=source)}, "p/.venv")
    found = [(s.version, s.specifier, s.source) for name in ("peft", "torch") for s in owner.syncs(name)]
    assert found == [("", ">=1", ""), ("", "", "https://a.example/rocm7")] and not owner.exact


def test_a_login_or_a_slash_does_not_make_the_files_index_another_than_the_locks(owner_of):
    url = "https://you:word@mirror.example/rocm7.2/"
    source = f'[tool.uv.sources]\ntorch = {{ index = "a" }}\n[[tool.uv.index]]\nname = "a"\nurl = "{url}"'
    files = {"p/pyproject.toml": pyproject("peft", more=source), "p/uv.lock": UV_LOCK.replace("me:secret@", "")}
    assert owner_of(files, "p/.venv").exact


def test_condas_peft_brings_condas_torch_unless_pip_installs_one_afterwards(owner_of):
    owner = owner_of({"environment.yml": CONDA}, "envs/dream")
    assert (owner.syncs("torch")[0].source, owner.syncs("transformers")[0].specifier) == ("conda", "==4.57.*")
    files = {"environment.yml": f"{CONDA}  - pip: [-r r.txt]", "r.txt": "-f https://a.example/rocm\ntorch==2+rocm7"}
    (torch,) = owner_of(files, "envs/dream").syncs("torch")
    assert (torch.specifier, torch.source) == ("==2+rocm7", "https://a.example/rocm")
