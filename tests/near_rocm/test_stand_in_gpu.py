"""The branches that only a GPU takes, run on the stand-in. With the CPU's kernels, that proves only our code."""

import json
import os
import re
import subprocess
from pathlib import Path

import msgspec
import pytest

from rocm_doctor.core.machine.snapshot import Snapshot
from rocm_doctor.core.models.recipe import TINY
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.kernel_trials.candidates import candidates
from rocm_doctor.models.goals import load_goal
from rocm_doctor.probes.trial_plan import TOKENS, adapter_trials, model_trials, on, speed_trial
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.smoke_run.outputs.saved_run import load_record
from rocm_doctor.smoke_run.outputs.training_script import training_script
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.tables.recipes import BUILT_IN
from tests.support import stand_in_gpu
from tests.support.command import doctor, document
from tests.support.jobs import SFT, written
from tests.support.machines import diagnosis_of, gpu, machine

pytestmark = pytest.mark.slow

MIB = 1 << 20
MIXED, NO_NUMPY = "RuntimeError: Expected all tensors", "TypeError: can't convert cuda:0"
BEHAVIOUR = {
    "(x @ x).tolist(), (x @ x).device": "(4.0, device(type='cuda', index=0))",
    "x.is_cuda, x.is_cpu, x.cpu().is_cuda, host.is_cuda": "(True, False, False, False)",
    "[t.get_device() for t in (x[1:], x.to(1), torch.ones_like(x), x.new_ones(1, device='cpu'))]": "[0, 1, 0, -1]",
    "host.cuda().zero_().sum().item(), x.cpu().zero_().sum().item(), (host.sum() + x.sum()).item()": "(0.0, 0.0, 8.0)",
    "x + host": MIXED,
    "x + x.to('cuda:1')": MIXED,
    "torch.cat([x, host])": MIXED,
    "torch.add(x, x, out=host)": MIXED,
    "torch.nn.Linear(4, 4).cuda()(host)": MIXED,
    "torch.tensor(1.0).add_(x.sum())": MIXED,
    "host[x.long()]": MIXED,
    "in_thread(lambda: x + host)": MIXED,
    "(x * torch.tensor(2.0)).is_cuda, x[host.long()].is_cuda, host.copy_(x).is_cuda": "(True, True, False)",
    "x.numpy()": NO_NUMPY,
    "numpy.asarray(x)": NO_NUMPY,
    "x.cpu().numpy().shape": "(4,)",
    "torch.randn(1, device='cuda', generator=torch.Generator())": "RuntimeError: Expected a 'cuda' device type",
    "torch.ones(1, device='cuda:2')": "RuntimeError: HIP error: invalid device ordinal",
    "gradient(x, lambda w: w * w).is_cuda, gradient(host, lambda w: w.cuda()).is_cuda": "(True, False)",
    "gradient(x, ForgetsTheDevice.apply)": MIXED,
    "autocast(x), autocast(host)": "(torch.float16, torch.float32)",
    "memory(lambda: torch.ones(1000, device='cuda')[:1])": "(4000, 4000, 0)",
    "memory(lambda: (torch.ones(1000, device='cuda') + 1).cpu())": "(0, 8000, 0)",
    "memory(lambda: torch.ones(1000, device='cuda', requires_grad=True).exp().sum())": "(8004, 8004, 0)",
    "torch.ones(1 << 19, device='cuda')": "OutOfMemoryError: HIP out of memory",
}
EVALUATE = """
import concurrent.futures, json, sys, numpy, torch

class ForgetsTheDevice(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, incoming: incoming * torch.ones(4))

def gradient(of, function):
    function(leaf := of.clone().requires_grad_()).sum().backward()
    return leaf.grad

def in_thread(work):
    return concurrent.futures.ThreadPoolExecutor().submit(work).result()

def autocast(x):
    with torch.autocast("cuda"):
        return (x[None] @ x[:, None]).dtype

def memory(work):  # While the result is held, at the peak, and afterwards.
    torch.cuda.reset_peak_memory_stats()
    before, result = torch.cuda.memory_allocated(), work()
    held = torch.cuda.memory_allocated()
    del result
    return tuple(size - before for size in (held, torch.cuda.max_memory_allocated(), torch.cuda.memory_allocated()))

def outcome(code):
    try:
        return repr(eval(code, {**globals(), "x": torch.ones(4, device="cuda"), "host": torch.ones(4)}))
    except Exception as error:
        return f"{type(error).__name__}: {error}"

print(json.dumps({code: outcome(code) for code in sys.argv[1:]}))
"""
RECIPE = """
version = 1
requirements = []
model = "gemma4-tiny"
four_bit = {four_bit}
[data]
test_rows = 28
system = "{system}"
[lora]
rank = {rank}
[training]
learning_rate = 4e-3
batch = {batch}
steps = 3
min_steps = 100
max_length = 2048
"""


@pytest.fixture(scope="module")
def stand_in(tmp_path_factory):
    return stand_in_gpu.variables(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="module")
def model():
    return load_goal(None, TINY, load_tables()).architecture


@pytest.fixture(scope="module")
def outcomes(training_python, stand_in):
    env = os.environ | stand_in | {"STAND_IN_GPUS": "gfx942,gfx942", "STAND_IN_LIMIT": str(MIB)}
    return json.loads(subprocess.check_output([training_python, "-c", EVALUATE, *BEHAVIOUR], env=env))


@pytest.mark.parametrize("code", BEHAVIOUR)
def test_the_stand_in_is_as_strict_as_a_gpu(outcomes, code):
    assert outcomes[code].startswith(BEHAVIOUR[code])


@pytest.fixture
def trials(training_python, stand_in):
    def run(requests, cures=(), **variables):
        return (
            TrialRunner(TaskRunner(str(training_python), os.environ | stand_in | variables)).run(requests, cures).trials
        )

    return run


def not_ok(trials):
    return [(trial.id, trial.subject, trial.result, trial.detail) for trial in trials if trial.result != "ok"]


def test_every_trial_passes_on_the_second_gpu(trials, model):
    """What a trial leaves on the host, or puts on the first GPU, raises there."""
    with_experts = msgspec.structs.replace(model, num_experts=4)
    every = [*model_trials(with_experts, ["trl", "bitsandbytes"]), speed_trial(model, TOKENS)]
    requests = on(every, "bf16", "cuda:1") + on(adapter_trials(model), "fp32", "cuda:1")
    found = trials(requests, STAND_IN_GPUS="gfx1036,gfx942")
    assert (len(found), not_ok(found)) == (len(requests), [])


def test_the_trials_pass_under_every_cure_that_patches(trials, model):
    with_experts = msgspec.structs.replace(model, num_experts=4)
    every = [*model_trials(with_experts, ["trl"]), *adapter_trials(model)]
    requests = [
        on([request], "fp32" if request.kind == "optimizer" else "bf16", "cuda:0")[0]
        for request in every
        if request.quick or request.kind in ("experts", "loading", "loss", "optimizer")
    ]
    cures = {cure.name: cure for request in requests for cure in candidates(request, {}, 0) if cure.patch}
    # It would take every head from the other cures of attention, so it leaves them the small ones.
    attention = next(request for request in requests if request.kind == "attention")
    cures |= {cure.name: cure for cure in candidates(attention, {}, 16) if cure.name == "eager-attention"}
    assert not_ok(trials(requests, list(cures.values()))) == []


def test_trials_go_on_after_an_error_and_after_one_that_does_not_fit(trials, model):
    named = {request.id: request for request in model_trials(model, [])}
    large, small = named["projection-64x64-long"], named["norm-16"]
    found = trials(on([small], "fp32", "cuda:1") + on([large, small], "fp32", "cuda:0"), STAND_IN_LIMIT="400000")
    assert [trial.result for trial in found] == ["raised", "skipped", "ok"]
    assert "out of memory" in found[1].detail


def test_the_live_probes_try_every_gpu_and_find_no_fault(training_python, stand_in):
    env = stand_in | {"STAND_IN_GPUS": "gfx942,gfx942"}
    live = msgspec.json.decode(doctor("snapshot", "--python", training_python, env=env).stdout, type=Snapshot).live
    assert [device.gfx for device in live.devices] == ["gfx942", "gfx942"]
    assert live.compiled_targets == ("gfx942",)
    assert not_ok(live.trials) == []
    assert {t.device for t in live.trials if t.kind == "attention"} == {"cuda:0", "cuda:1"}
    assert {t.device for t in live.trials if t.kind == "4bit"} == {"cuda:0"}
    assert [t.device for t in live.trials if t.kind == "all-reduce"] == ["cuda:0,cuda:1"]
    gpus = tuple(gpu(device.gfx, node=node) for node, device in enumerate(live.devices, 1))
    assert diagnosis_of(machine(gpus=gpus, live=live)).report.errors == ()


@pytest.fixture
def smoke(training_python, stand_in, tmp_path):
    def run(*options, batch, four_bit=False, system="", rank=16, **variables):
        recipe = tmp_path / "short.toml"
        recipe.write_text(RECIPE.format(batch=batch, four_bit=json.dumps(four_bit), system=system, rank=rank))
        words = ["--recipe", recipe, "--device", "cuda", "--python", training_python, "--output", tmp_path / "run"]
        env = stand_in | {"HF_HOME": str(tmp_path / "hf")} | {name: str(value) for name, value in variables.items()}
        return document("smoke", *words, *options, env=env)

    return run


def assert_it_trained(result):
    unmet = [gate["id"] for gate in result["gates"] if gate["status"] not in ("passed", "undecided")]
    assert (result["outcome"], unmet) == ("undecided", []), result["summary"]


def findings(result):
    return {(finding["id"], finding["severity"]) for finding in result["findings"]} - {("smoke-too-short", "warning")}


def test_smoke_trains_four_bit_weights_with_a_loss_scale_in_a_batch_that_fits(smoke):
    result = smoke("--dtype", "fp16", four_bit=True, batch=2, STAND_IN_FREE=MIB, STAND_IN_LIMIT=1000 * MIB)
    assert_it_trained(result)
    assert (result["dtype"], result["four_bit"], findings(result)) == ("fp16", True, set())
    assert (result["training"]["batch"], result["training"]["checkpointing"]) == (1, True)
    assert 3 < result["training"]["steps"] < 15  # The first steps overflow, and are made up for.


def test_smoke_starts_again_with_less_when_memory_runs_out(smoke):
    """With an empty cache too, which fails if transformers is left to fetch its GPU kernels from the Hub."""
    result = smoke(batch=32, system="so " * 200, STAND_IN_LIMIT=40 * MIB)
    assert_it_trained(result)
    assert (result["device"], result["device_name"], result["dtype"]) == ("cuda", "Stand-in gfx1100", "bf16")
    assert findings(result) == {("gpu-oom", "warning")}
    assert result["training"]["batch"] < result["training"]["batch"] * result["training"]["accumulation"] == 32
    assert 10 * MIB < result["peak_vram_bytes"] <= 40 * MIB


def test_smoke_gives_up_only_after_one_row_with_checkpointing(smoke):
    result = smoke(batch=2, system="so " * 1000, rank=1024, STAND_IN_LIMIT=40 * MIB)  # Adam's state never fits.
    *retries, evaluation, last = (finding for finding in result["findings"] if finding["id"] == "gpu-oom")
    assert [retry["evidence"] for retry in retries] == [
        [f"batch=1 accumulation=2 checkpointing={checkpointing}"] for checkpointing in (False, True)
    ]
    assert "while evaluating" in evaluation["message"]
    assert (result["outcome"], last["severity"]) == ("failed", "error")


LARGE_TABLE = """
import sys, tiny, torch, transformers
tiny.save_checkpoint(sys.argv[1], ["some words"], 0)
config = transformers.AutoConfig.from_pretrained(sys.argv[1])
config.text_config.vocab_size_per_layer_input = 1 << 19
transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).save_pretrained(sys.argv[1])
"""


def test_smoke_goes_on_with_parts_in_ram_when_loading_fills_the_gpu(smoke, training_python, stand_in, tmp_path):
    trainer, limit = {"PYTHONPATH": str(BUILT_IN / "trainer")}, {"STAND_IN_LIMIT": str(50 * MIB)}
    subprocess.run([training_python, "-c", LARGE_TABLE, tmp_path / "model"], env=os.environ | trainer, check=True)
    result = smoke("--model", tmp_path / "model", batch=2, **limit)
    assert_it_trained(result)
    assert findings(result) == {("gpu-oom", "info")} and result["device"] == "cuda"
    saved, folder = result["savings"], Path(result["folder"])
    assert 64 * MIB < saved["weights_in_ram_bytes"] < 65 * MIB and 0 < saved["positions_left_out"] < saved["positions"]
    assert "Weights kept in RAM: 64" in (folder / "report.html").read_text()

    # The card's code asks the model on the same small GPU, and then merges the adapter into the stock model.
    code = "".join(re.findall(r"```python\n(.*?)```", (folder / "adapter/README.md").read_text(), re.DOTALL))
    env = os.environ | stand_in | limit | {"HF_HUB_OFFLINE": "1"}
    subprocess.run([training_python, "-c", code], env=env, cwd=folder, check=True)
    assert "partly_in_ram=True" in training_script(load_record(folder))


def test_a_rehearsal_on_the_gpu_reports_its_memory_and_tries_its_kernels_there(training_python, stand_in, tmp_path):
    script = written(tmp_path, SFT, ("bf16=False", "fp16=True, bf16=False, dataloader_pin_memory=False"))
    env = stand_in | {"HF_HUB_OFFLINE": "1"}
    ran = doctor("rehearse", "--json", "--steps", 6, "--", training_python, script, env=env, cwd=tmp_path)
    result = json.loads(ran.stdout)
    assert (result["verdict"], result["findings"], result["device"]) == ("pass", [], "cuda"), ran.stderr
    assert 0 < result["forecast"]["peak_memory_bytes"] < 100 * MIB and result["trials"]
    assert result["forecast"]["vram_bytes"] == stand_in_gpu.TOTAL_BYTES
