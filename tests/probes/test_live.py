"""The probe code that runs on GPUs, run here on the CPU, with faults injected through sitecustomize."""

import os
import sys

import pytest

from rocm_doctor.core.facts.snapshot import Live, ToolGpu, Trial
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.probes import live
from rocm_doctor.probes.live import compute_steps, run_steps
from tests.support.machines import HEALTHY
from tests.support.trees import write

FAULTS = """
import ctypes, torch, bitsandbytes
from torch.nn import functional as F
linear, attention, gelu, forward = F.linear, F.scaled_dot_product_attention, F.gelu, bitsandbytes.nn.Linear4bit.forward
F.linear = lambda x, *a: linear(x, *a) * (1.2 if x.dtype == torch.float16 else 1)
F.scaled_dot_product_attention = lambda q, *a, **k: attention(q, *a, **k) / (q.dtype != torch.bfloat16)
def right_forward_wrong_backward(x):
    return gelu(x) + (x - x.detach()) * (x.dtype == torch.float32)
F.gelu = right_forward_wrong_backward
bitsandbytes.nn.Linear4bit.forward = lambda self, x: forward(self, x) * (0.5 if len(x) == 1 else 1)
"""


def results(python, steps, folder, **options):
    runner = TaskRunner(str(python), {**os.environ, "PYTHONPATH": str(folder)})
    return {(trial.kind, trial.subject): trial for trial in run_steps(runner, steps, **options).trials}


@pytest.mark.slow
def test_healthy_kernels_pass_well_inside_the_tolerance(training_python, tmp_path):
    steps = [*compute_steps("cpu"), ("4bit", "fp32", "cpu"), ("all-reduce", "", "cpu,cpu"), ("devices", "torch", "")]
    found = results(training_python, steps, tmp_path)
    assert [answer.result for answer in found.values()] == ["ok"] * len(steps)
    assert max(answer.error for (_kind, dtype), answer in found.items() if dtype == "bf16") < 0.01


@pytest.mark.slow
def test_each_injected_fault_fails_its_own_trial(training_python, tmp_path):
    write(tmp_path, {"sitecustomize.py": FAULTS})
    found = results(training_python, [*compute_steps("cpu"), ("4bit", "fp32", "cpu")], tmp_path)
    assert {step: answer.result for step, answer in found.items() if answer.result != "ok"} == {
        ("matmul", "fp16"): "wrong",
        ("attention", "bf16"): "nan",
        ("backward", "bf16"): "nan",
        ("backward", "fp32"): "wrong",
        ("4bit", "fp32"): "wrong",
    }


def test_a_crash_is_a_result_and_the_other_steps_still_run(tmp_path):
    write(tmp_path, {"crashes.py": "import ctypes; ctypes.string_at(0)", "hangs.py": "import time; time.sleep(60)"})
    found = results(sys.executable, [("import", name, "") for name in ("crashes", "os", "hangs")], tmp_path, timeout=2)
    assert [answer.result for answer in found.values()] == ["crashed", "ok", "hung"]
    assert found["import", "crashes"].detail == "SIGSEGV"


def test_the_root_of_the_exception_chain_is_reported(tmp_path):
    site = tmp_path / "site-packages"
    outer = "try:\n import inner\nexcept Exception as e:\n raise ImportError('Could not import') from e"
    write(site, {"outer/__init__.py": outer, "inner/__init__.py": "raise RuntimeError('nms does not exist')"})
    answer = results(sys.executable, [("import", "outer", "")], site)["import", "outer"]
    assert (answer.detail, answer.culprit) == ("RuntimeError: nms does not exist", "inner")


def test_every_gpu_is_tried_and_an_igpu_stays_out_of_the_all_reduce(monkeypatch):
    seen = tuple(ToolGpu(gfx=gfx) for gfx in ("gfx942", "gfx1036", "gfx942"))

    def answer(_runner, steps):
        return Live(devices=seen, trials=tuple(Trial(kind=k, subject=s, device=d) for k, s, d in steps))

    monkeypatch.setattr(live, "run_steps", answer)
    trials = live.with_live_probes(Host({}), HEALTHY).live.trials
    assert {trial.device for trial in trials if trial.kind == "backward"} == {"cuda:0", "cuda:1", "cuda:2"}
    assert [trial.device for trial in trials if trial.kind == "all-reduce"] == ["cuda:0,cuda:2"]
