"""Real DeepSpeed and FSDP2, on two ranks over gloo: sound jobs raise nothing, and faults are still found."""

import json

import pytest

import rocm_doctor
from tests.support.command import doctor
from tests.support.jobs import written

pytestmark = pytest.mark.slow
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--standalone", "--local-addr=127.0.0.1"]
MODEL = """\
import torch
from torch import nn

torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
rows = torch.utils.data.TensorDataset(torch.randn(480, 8), torch.randn(480, 1))
loader = torch.utils.data.DataLoader(rows, batch_size=4, sampler=torch.utils.data.DistributedSampler(rows))
model = nn.Sequential(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, 1))
"""
# With no compatible operation, it does not spend a minute of each rehearsal on compiling a faster all-reduce.
DEEPSPEED = (
    "import deepspeed\ndeepspeed.ops.__compatible_ops__ = {}\n"
    + MODEL
    + """\
groups = [{"params": [p for p in model.parameters() if p.dim() == dim], "weight_decay": dim / 100} for dim in (1, 2)]
config = {"train_micro_batch_size_per_gpu": 4, "gradient_accumulation_steps": 2, "zero_optimization": {"stage": 2}}
engine, *_ = deepspeed.initialize(model=model, optimizer=torch.optim.AdamW(groups, lr=0.01), config=config)
for epoch in range(2):
    for step, (x, y) in enumerate(loader):
        engine.backward((engine(x) - y).square().mean())
        engine.step()
"""
)
FSDP2 = (
    MODEL
    + """\
from torch.distributed.fsdp import fully_shard

mesh = torch.distributed.device_mesh.init_device_mesh("cpu", (2,))
for part in (model[0], model):
    fully_shard(part, mesh=mesh)
optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
for epoch in range(2):
    for step, (x, y) in enumerate(loader):
        (model(x) - y).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    torch.save(model.state_dict(), f"shard-{torch.distributed.get_rank()}.pt")
"""
)
NAN = (".square().mean()", ".square().mean().div(step != 41)")


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")


def watched(python, script):
    done = doctor("run", "--watch", "--json", "--log-only", "--", python, *TORCHRUN, script)
    document = json.loads(done.stdout)
    assert (document["status"], document["unseen"]) == (0, []), done.stderr
    return {finding["id"]: finding["message"] for finding in document["findings"]}


def rehearsed(python, script):
    result = rocm_doctor.rehearse([python, *TORCHRUN, script.name], steps=6)
    assert result.passed and not [f for f in result.findings if f.severity != "info"], rocm_doctor.render(result)
    return result.ranks, result.forecast.steps


@pytest.mark.parametrize("stage", [1, 3])
def test_deepspeed_passes_with_its_true_number_of_steps(deepspeed_python, tmp_path, stage):
    script = written(tmp_path, DEEPSPEED, ('"stage": 2', f'"stage": {stage}'))
    assert rehearsed(deepspeed_python, script) == (2, 60)


def test_nan_under_deepspeed_is_found_at_its_step(deepspeed_python, tmp_path):
    found = watched(deepspeed_python, written(tmp_path, DEEPSPEED, NAN))
    assert found == {"nan-precision": "The loss is inf at step 21."}


def test_fsdp2_passes(training_python, tmp_path):
    assert rehearsed(training_python, written(tmp_path, FSDP2)) == (2, 120)


def test_faults_under_fsdp2_are_found(training_python, tmp_path):
    found = watched(training_python, written(tmp_path, FSDP2, NAN, ("        optimizer.zero_grad()\n", "")))
    assert found.keys() == {"nan-precision", "gradients-not-cleared"} and "step 42" in found["nan-precision"]
