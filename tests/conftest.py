import compileall
import gc
import itertools
import os
import random
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings
from msgspec.structs import replace

from rocm_doctor.core.i18n import set_language

ROOT = Path(__file__).parent.parent
_NUMBERS = itertools.count()

pytest_plugins = ["tests.support.indexes", "tests.support.vendors"]

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")

# In a background job SIGINT is ignored, and every command that a test interrupts would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
# The workers fill the cores already, and OpenMP's threads spin while they wait for one.
os.environ.setdefault("OMP_NUM_THREADS", "1")


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Keep the bytecode of the doctor and the tests, also under PYTHONDONTWRITEBYTECODE: every child needs it."""
    for folder in ("rocm_doctor", "rules", "recipes"):
        compileall.compile_dir(ROOT / folder, quiet=2)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "dont_write_bytecode", False)
        return (yield)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    sweeps = {}
    for item in items:
        if mark := item.get_closest_marker("sweep"):
            sweeps.setdefault((item.originalname, mark.kwargs["quick"]), []).append(item)
    for (name, quick), cases in sweeps.items():
        for case in random.Random(name).sample(cases, max(0, len(cases) - quick)):
            case.add_marker("slow")
    # The longest start first, so that no core waits for one of them at the end.
    items.sort(key=lambda item: "broken" not in item.fixturenames)


def pytest_collection_finish():
    gc.freeze()  # All that is imported stays to the end, so the collector need not search it.


@pytest.fixture(scope="session")
def state_folders(tmp_path_factory):
    """Their parent. pytest lists all its folders to number a new one, which adds up over thousands."""
    return tmp_path_factory.mktemp("states")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, state_folders):
    """English messages, and a state folder that is not the developer's."""
    (state := state_folders / str(next(_NUMBERS))).mkdir()
    monkeypatch.setenv("LANGUAGE", "en")
    monkeypatch.setenv("XDG_STATE_HOME", str(state))
    set_language("en")


@pytest.fixture
def one_trial(monkeypatch):
    """`heal` makes only its first kernel trial, and seeks no cure: a stand-in torch fails them all, under each."""
    from rocm_doctor.kernel_trials.plan import plan_kernels

    def plan(*given, **named):
        whole = plan_kernels(*given, **named)
        return replace(whole, requests=whole.requests[:1])

    monkeypatch.setattr("rocm_doctor.workflows.kernels.plan_kernels", plan)
    monkeypatch.setattr("rocm_doctor.kernel_trials.candidates.table", dict)


@pytest.fixture(scope="session")
def training_python():
    """An interpreter with torch and the newest training stack. Tests must not change it."""
    python = Path(os.environ.get("TRAINING_PYTHON") or ROOT / ".venv-train/bin/python")
    assert python.exists(), f"{python} is missing: run scripts/test.sh, which builds it"
    return python


@pytest.fixture
def deepspeed_python(monkeypatch):
    """The training interpreter with DeepSpeed, set to run on the CPU. Only slow tests have it."""
    python = ROOT / ".venv-deepspeed/bin/python"
    assert python.exists(), f"{python} is missing: run scripts/test.sh -m slow, which builds it"
    monkeypatch.setenv("DS_ACCELERATOR", "cpu")
    return python


@pytest.fixture
def broken(training_python, tmp_path, monkeypatch):
    """The training environment, hard-linked, with a torchvision for another torch and a transformers 4."""
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)  # Else each child compiles transformers anew.
    folder = tmp_path / "broken"
    subprocess.run([training_python, "-m", "venv", "--without-pip", folder], check=True)
    source, site = (
        next(Path(prefix).glob("lib/*/site-packages")) for prefix in (training_python.parent.parent, folder)
    )
    if subprocess.run(["cp", "-al", f"{source}/.", site], capture_output=True).returncode:  # Another file system.
        subprocess.run(["cp", "-a", f"{source}/.", site], check=True)
    python = folder / "bin/python"
    cpu_build = "+cpu" in (site / "torch/version.py").read_text()

    def pip(*words):
        subprocess.run(
            [python, "-m", "pip", "install", "--quiet", "--no-compile", *words], check=True, capture_output=True
        )

    pip("transformers==4.57.6", "datasets", "pillow")
    pip("--no-deps", "torchvision==0.28.0" if cpu_build else "torchvision==0.26.0")
    return python
