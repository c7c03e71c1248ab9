"""The main job: a real broken environment is diagnosed, repaired and proven, and the repair is undone."""

import json
import os
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from rocm_doctor.smoke_run.readiness import errors_left, sinking_errors
from tests.support.command import doctor, document
from tests.support.kernels import injected
from tests.support.machines import diagnosis_of, machine
from tests.support.trees import stack, write

COUNT_IMPORTS = """
import os, sys

def note(event, arguments):
    if event == "import" and arguments[0] == "torch._C":
        with open({file!r}, "a") as file:
            print(os.getpid(), file=file)

sys.addaudithook(note)
"""


@pytest.mark.slow
def test_heal_repairs_a_real_environment_and_proves_that_it_trains(broken, tmp_path):
    """Its attention is also wrong for heads above 256."""
    env = injected(tmp_path, "wide_heads_wrong")
    torch_files = {path: path.stat().st_ino for path in broken.parent.parent.glob("lib/*/site-packages/torch/**/*.so")}
    run = doctor("heal", "--yes", "--json", "--device", "cpu", "--python", broken, env=env)
    healed = json.loads(run.stdout)
    assert (run.returncode, healed.get("verdict")) == (0, "pass"), run.stderr

    found = {finding["id"]: finding for finding in healed["before"]["findings"] if finding["severity"] == "error"}
    assert found.keys() - {"no-amd-gpu"} == {"torchvision-mismatch", "transformers-too-old"}
    assert "operator torchvision::nms does not exist" in found["torchvision-mismatch"]["evidence"][-1]
    smoke = healed["smoke"]
    assert (smoke["model_type"], smoke["device"]) == ("gemma4", "cpu")
    assert smoke["before"]["accuracy"] < 0.35 < 0.9 <= smoke["after"]["accuracy"]
    assert subprocess.run([broken, "-m", "pip", "check"], capture_output=True).returncode == 0
    assert torch_files and torch_files == {path: path.stat().st_ino for path in torch_files}

    assert {way["setting"] for way in healed["kernels"]["workarounds"]} == {
        "the math attention kernel for heads above 256"
    }
    assert {"id": "gradients-correct", "passed": True}.items() <= smoke["gates"][2].items()
    assert "AutoProcessor" in run.stderr

    assert doctor("undo", "--yes", "--python", broken).returncode == 0
    # The hook is gone, and the exported script has its own copy of the cure.
    head = Path(smoke["folder"], "train.py").read_text().partition("\nfrom lora_training")[0]
    check = "import torch\nx = torch.ones(1, 1, 4, 512)\n"
    check += "assert torch.nn.functional.scaled_dot_product_attention(x, x, x).allclose(x)"
    codes = [
        subprocess.run([broken, "-c", f"{start}\n{check}"], env=os.environ | env, capture_output=True).returncode
        for start in (head, "")
    ]
    assert codes == [0, 1]

    assert doctor("undo", "--yes", "--python", broken).returncode == 0
    again = document("check", "--static", "--python", broken)["findings"]
    assert {finding["id"] for finding in again if finding["severity"] == "error"} == found.keys()


@pytest.mark.slow
def test_a_heal_imports_torch_once_for_each_diagnosis_once_for_the_trials_and_once_to_train(broken, tmp_path):
    write(tmp_path, {"counting/sitecustomize.py": COUNT_IMPORTS.format(file=str(tmp_path / "imports"))})
    env = {"PYTHONPATH": str(tmp_path / "counting")}
    run = doctor("heal", "--yes", "--json", "--device", "cpu", "--python", broken, env=env)
    healed = json.loads(run.stdout)
    assert (run.returncode, healed["kernels"]["dtype"], healed["smoke"]["dtype"]) == (0, "fp32", "fp32"), run.stderr
    assert len(set((tmp_path / "imports").read_text().split())) == 4


def test_heal_skips_the_smoke_run_while_an_error_would_sink_it(tmp_path):
    venv.create(tmp_path, symlinks=True)
    site = "lib/python{}.{}/site-packages".format(*sys.version_info)
    write(tmp_path, {name: text for name, text in stack(site).items() if "/torch" not in name})
    run = doctor("heal", "--static", "--json", "--python", tmp_path, "--torch-index", tmp_path)
    healed = json.loads(run.stdout)
    assert (run.returncode, healed["smoke"]) == (1, None)
    assert "torch-missing" in healed["smoke_skipped"]


def test_no_gpu_never_sinks_the_run_and_only_device_cpu_waives_it():
    report = diagnosis_of(machine(gpus=(), driver={"kfd": "missing"})).report
    assert not sinking_errors(report)
    assert [len(errors_left(report, device)) for device in ("auto", "cpu")] == [1, 0]


def test_a_fault_of_the_gpu_sinks_only_a_run_on_the_gpu():
    report = diagnosis_of(machine(driver={"kfd": "denied"})).report
    assert [len(sinking_errors(report, device)) for device in ("auto", "cpu")] == [1, 0]
    assert errors_left(report, "cpu")
