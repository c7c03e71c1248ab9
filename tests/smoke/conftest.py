import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from rocm_doctor.core.machine.hub_settings import OFFLINE
from rocm_doctor.core.text import shell
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from rocm_doctor.smoke_run.run import run_smoke
from rocm_doctor.smoke_run.trainer_task import QUIET
from tests.smoke.support import rows_of, write_files
from tests.support.machines import diagnosis_of, machine, package

HERE = Path(__file__).parent
QUICK_RECIPE = """
version = 1
requirements = []
model = "gemma4-tiny"
{top}
[data]
test_rows = {test_rows}
[lora]
{lora}
[training]
learning_rate = 4e-3
batch = 8
steps = 6
min_steps = 100
{training}
"""


@pytest.fixture(autouse=True)
def empty_caches(monkeypatch, tmp_path):
    """Nothing has been downloaded."""
    for name in ("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_HUB_OFFLINE", "HF_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "hf"))
    monkeypatch.setenv("MODELSCOPE_CACHE", str(tmp_path / "ms"))
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="session")
def warm_python(training_python):
    """The training interpreter without its seconds of imports. $FAULTS names functions of faults.py to call first."""
    with tempfile.TemporaryDirectory() as folder:
        address, python = f"{folder}/socket", Path(folder, "python")
        client = shell(sys.executable, "-S", str(HERE / "warm_client.py"), address, str(training_python))
        # torchrun starts its workers with $PYTHON_EXEC.
        python.write_text(f'#!/bin/sh\nPYTHON_EXEC={python} exec {client} "$@"\n')
        python.chmod(0o755)
        env = os.environ | QUIET | OFFLINE | {"OMP_NUM_THREADS": "1"}
        command = [training_python, HERE / "warm_server.py", address]
        with subprocess.Popen(command, env=env, stdout=subprocess.PIPE, text=True) as server:
            try:
                assert "ready\n" in server.stdout
                yield python
            finally:
                server.kill()


@pytest.fixture
def cpu_machine(warm_python):
    add = [package("bitsandbytes", "0.50.2")]
    return diagnosis_of(machine(gpus=(), driver={"kfd": "missing"}, add=add, python={"executable": str(warm_python)}))


@pytest.fixture
def quick_recipe(tmp_path):
    """Writes a user's recipe of a few steps; the arguments are more lines for its sections."""

    def write(top="", lora="", training="", test_rows=12):
        text = QUICK_RECIPE.format(top=top, lora=lora, training=training, test_rows=test_rows)
        (file := tmp_path / "quick.toml").write_text(text)
        return str(file)

    return write


@pytest.fixture
def smoke(cpu_machine, quick_recipe, monkeypatch):
    def run(*faults, diagnosis=cpu_machine, download=False, on_event=lambda event: None, cancel=None, **options):
        if "recipe" not in options:
            options["recipe"] = quick_recipe()
        plan = plan_smoke(diagnosis, SmokeOptions(**options))
        monkeypatch.setenv("FAULTS", " ".join(faults))
        return run_smoke(plan, diagnosis, lambda run: download, on_event, cancel)

    return run


@pytest.fixture
def load(tmp_path):
    return lambda name, content, **options: rows_of(write_files(tmp_path, {name: content}) / name, **options)
