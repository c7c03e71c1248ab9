"""The probe code that runs on GPUs, run here on the CPU."""

import os
import sys

import pytest

from rocm_doctor.core.machine.snapshot import Live, ToolGpu, Trial
from rocm_doctor.core.models.architecture import architecture_of
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.models.goals import load_goal
from rocm_doctor.probes import live
from rocm_doctor.probes.trial_plan import TrialRequest, all_reduce_trial, model_trials, on
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.tables.matrix import load_tables
from tests.support.kernels import NARROW
from tests.support.machines import HEALTHY, machine
from tests.support.trees import write


def results(python, modules, folder, **options):
    runner = TrialRunner(TaskRunner(str(python), {**os.environ, "PYTHONPATH": str(folder)}), **options)
    return {trial.subject: trial for trial in runner.run([TrialRequest("import", name) for name in modules]).trials}


@pytest.mark.slow
@pytest.mark.parametrize("dtype", ["bf16", "fp16", "fp32"])
def test_healthy_kernels_pass_well_inside_the_tolerance(training_python, dtype):
    requests = on(model_trials(architecture_of(NARROW), ["trl", "bitsandbytes"]), dtype, "cpu")
    trials = TrialRunner(TaskRunner(str(training_python), os.environ)).run(requests, seed=7).trials
    assert [trial.result for trial in trials] == ["ok"] * len(requests)
    assert all(trial.error < 0.7 * trial.tolerance for trial in trials)


@pytest.mark.slow
def test_an_all_reduce_between_two_processes_passes(training_python):
    (trial,) = TrialRunner(TaskRunner(str(training_python), os.environ)).run([all_reduce_trial(["cpu", "cpu"])]).trials
    assert trial.result == "ok", trial.detail


@pytest.mark.parametrize("name", [name for name, model in load_tables().models.items()])
def test_every_known_model_has_trials_with_ids_of_their_own(name):
    model = load_goal(None, name, load_tables()).architecture
    ids = [request.id for request in model_trials(model, [])]
    assert len(ids) == len(set(ids))
    assert ("attention-512-causal-93" in ids) == name.startswith("google/gemma-4")


def test_a_crash_is_a_result_and_the_other_steps_still_run(tmp_path):
    write(tmp_path, {"crashes.py": "import ctypes; ctypes.string_at(0)", "hangs.py": "import time; time.sleep(60)"})
    found = results(sys.executable, ["crashes", "os", "hangs"], tmp_path, silence=2)
    assert [answer.result for answer in found.values()] == ["crashed", "ok", "hung"]
    assert found["crashes"].detail == "SIGSEGV"


def test_the_root_of_the_exception_chain_is_reported(tmp_path):
    site = tmp_path / "site-packages"
    outer = "try:\n import inner\nexcept Exception as e:\n raise ImportError('Could not import') from e"
    write(site, {"outer/__init__.py": outer, "inner/__init__.py": "raise RuntimeError('nms does not exist')"})
    answer = results(sys.executable, ["outer"], site)["outer"]
    assert (answer.detail, answer.culprit) == ("RuntimeError: nms does not exist", "inner")


def test_every_gpu_is_tried_and_an_igpu_stays_out_of_the_all_reduce(monkeypatch):
    seen = tuple(ToolGpu(gfx=gfx) for gfx in ("gfx942", "gfx1036", "gfx942"))

    def answer(_runner, requests, **_options):
        return Live(devices=seen, trials=tuple(Trial(kind=r.kind, device=r.device) for r in requests))

    monkeypatch.setattr(TrialRunner, "run", answer)
    trials = live.with_live_probes(Host({}), HEALTHY, architecture_of(NARROW)).live.trials
    assert {trial.device for trial in trials if trial.kind == "attention"} == {"cuda:0", "cuda:1", "cuda:2"}
    assert [trial.device for trial in trials if trial.kind == "all-reduce"] == ["cuda:0,cuda:2"]


@pytest.mark.parametrize(
    ("torch", "results"),
    [("", ["ok", "crashed", "ok"]), ("raise OSError", ["raised"]), ("import os; os.abort()", ["crashed"])],
)
def test_a_cpu_build_shares_its_child_with_the_libraries_and_each_is_blamed_for_its_own_fault(tmp_path, torch, results):
    write(tmp_path, {"torch.py": torch, "datasets.py": "import os; os.abort()", "peft.py": "import torch"})
    snapshot = machine(
        hardware="declared",
        torch={"backend": "cpu"},
        python={"executable": sys.executable},
        without=["transformers", "accelerate", "trl"],
    )
    probed = live.with_live_probes(Host({"PYTHONPATH": str(tmp_path)}), snapshot, architecture_of(NARROW))
    assert [trial.result for trial in probed.live.trials] == results
