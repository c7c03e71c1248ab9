"""NaN and infinity in real loops: found at any step and in what is saved, and never where they belong."""

import json
import os
import subprocess
import textwrap

import pytest

from rocm_doctor.attempts.instruments import WATCHING
from rocm_doctor.attempts.observing import observing
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import JOB_RULES
from tests.support.command import doctor
from tests.support.jobs import LANGUAGE_MODEL, written

# Each case runs in a fork of one process, under a rank of its own, so that torch is imported once.
LOOP = """\
import math, multiprocessing, sys, torch, safetensors.torch
from torch import nn
from _rocm_doctor_task.in_target import channel

def train(loss=lambda value, step: value, *, steps=60, model=None, scaler=None, skip=False, cast=None):
    model = model or nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    for step in range(1, steps + 1):
        with torch.autocast("cpu", cast, enabled=bool(cast)):
            value = loss(model(torch.randn(4, 8, dtype=model[0].weight.dtype)).square().mean(), step)
        (scaler.scale(value) if scaler else value).backward()
        if scaler:
            scaler.step(optimizer), scaler.update()
        elif not skip or value.isfinite():
            optimizer.step()
        optimizer.zero_grad()
    return model

def nan_at(*steps):
    return lambda value, step: value * math.nan if step in steps else value

def run(rank, code):
    channel.rank = rank
    torch.manual_seed(0)
    exec(code, globals())

torch.optim.SGD(nn.Linear(1, 1).parameters(), lr=1).zero_grad()  # Which imports much of torch.
for case in enumerate(sys.argv[1:]):
    child = multiprocessing.get_context("fork").Process(target=run, args=case)
    child.start(), child.join()
    assert child.exitcode == 0, case
"""
# The code of a job, the severity that it deserves, and words of its finding.
CASES = {
    "between the steps that are looked at": ("train(nan_at(37))", "error", "nan at step 37", "0.weight", "logarithm"),
    "at the last step": ("train(nan_at(60))", "error", "nan at step 60"),
    "from a finite loss": ("train(lambda v, s: v + (v - v).sqrt() if s == 41 else v)", "error", "After step 41"),
    "long after a skipped batch": (
        "train(lambda v, s: v * math.nan if s == 20 else v + (v - v).sqrt() if s == 45 else v, skip=True)",
        "error",
        "After step 44",
    ),
    "outside the sample": (
        "m = train(model=nn.Sequential(nn.Linear(8, 9000))); m[0].weight.data[-1] = math.nan",
        "error",
        "After step 60, 0.weight",
    ),
    "under float16": ("train(nan_at(37), cast=torch.float16)", "error", "Train in bf16 or float32"),
    "under bfloat16": ("train(nan_at(37), cast=torch.bfloat16)", "error", "logarithm"),
    "every step skipped from then on": (
        "train(nan_at(*range(20, 99)), steps=80, scaler=torch.amp.GradScaler('cpu'))",
        "error",
        "nan at step 20",
    ),
    "saved in a type that is too narrow": (
        "m = train(); m[1].bias.data += 1e6\n"
        "torch.save({'model': {k: v.half() for k, v in m.state_dict().items()}}, 'a.pt')",
        "error",
        "a.pt, saved after step 60, holds NaN or infinity in model.1.bias",
        "65504",
    ),
    "saved by a job that only merges": (
        "safetensors.torch.save_file({'q.weight': torch.tensor([1, math.nan])}, 'b.safetensors')",
        "error",
        "b.safetensors",
    ),
    "statistics in a module that is saved whole": (
        "m = train(model=nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8))); m(torch.randn(4, 8) / 0)\n"
        "torch.save(m, open('c', 'wb'))",
        "error",
        "1.running_",
    ),
    "a skipped batch": ("train(nan_at(37), skip=True)", "warning", "nan at step 37"),
    "a skipped batch that is the last one looked at": ("train(nan_at(10), steps=10, skip=True)", "warning"),
    "a loss scaler's overflows": (
        "train(lambda v, s: v.half(), scaler=torch.amp.GradScaler('cpu', 2.0**30, growth_interval=3))",
        None,
    ),
    "masks, metrics and packed bits": (
        """
        m = nn.Sequential(nn.Linear(8, 8), nn.Identity())
        m[1].register_buffer("bias", torch.full((4, 4), -math.inf).triu(1))
        m[1].moves = nn.Parameter(torch.tensor([0, -math.inf]))
        train(model=m)
        nan, inf = torch.tensor([math.nan]), torch.tensor(math.inf)
        torch.save({"model": m.state_dict(), "best": math.inf, "best_loss": inf, "losses": nan}, "d.pt")
        safetensors.torch.save_file({"q.weight": nan.bfloat16(), "q.weight.absmax": torch.ones(1)}, "e.safetensors")
        """,
        None,
    ),
    "no wait for the device between the steps that are looked at": (
        """
        from _rocm_doctor_task.in_target.observer.measuring import finite_checks
        finite_checks.READ_SECONDS, reads = math.inf, []
        for name in ("item", "tolist", "cpu", "__bool__", "__float__"):
            setattr(torch.Tensor, name, lambda t, read=getattr(torch.Tensor, name): reads.append(1) or read(t))
        train(lambda value, step: (reads.clear() if step == 11 else 0, value)[1], steps=99)
        assert not reads
        """,
        None,
    ),
}


@pytest.fixture(scope="module")
def records(training_python, tmp_path_factory):
    command = [training_python, "-c", LOOP, *(textwrap.dedent(case[0]) for case in CASES.values())]
    with observing() as observation:
        variables = {**os.environ, **observation.variables(WATCHING), "OMP_NUM_THREADS": "1"}
        subprocess.run(command, env=variables, cwd=tmp_path_factory.mktemp("saved"), check=True, timeout=300)
    records = {name: JobRecord(over=True) for name in CASES}
    for kind, by_rank in observation.record.events.items():
        for rank, values in by_rank.items():
            for value in values:
                records[list(CASES)[rank]].add(0, kind, value)
    return records


@pytest.mark.parametrize("name", CASES)
def test_a_loop_gets_the_finding_that_it_deserves(records, name):
    _job, severity, *words = CASES[name]
    findings = [finding for finding in findings_of(JOB_RULES, records[name]) if finding.severity != "info"]
    assert [(finding.id, finding.severity) for finding in findings] == [("nan-precision", severity)] * bool(severity)
    text = " ".join(part for finding in findings for part in (finding.message, *finding.evidence, finding.fix.summary))
    assert [word for word in words if word not in text] == [] and not records[name].all("unseen")


TRAINER = """\
class Spoil(transformers.TrainerCallback):
    def on_pre_optimizer_step(self, args, state, control, **kwargs):
        if state.global_step + 1 == 33:
            next(weight for weight in model.parameters() if weight.requires_grad).grad.fill_(float("nan"))

rows = datasets.Dataset.from_list(rows[:40])
for steps, resume in ((15, False), (34, True)):
    settings = trl.SFTConfig("out", max_steps=steps, save_steps=17, bf16=False, per_device_train_batch_size=2)
    trainer = trl.SFTTrainer(model, settings, train_dataset=rows, processing_class=tokenizer, callbacks=[Spoil])
    trainer.train(resume_from_checkpoint=resume)
"""


@pytest.mark.slow
def test_a_resumed_trainer_is_told_its_own_step_and_the_ruined_checkpoint(training_python, tmp_path):
    script = written(tmp_path, LANGUAGE_MODEL + TRAINER)
    done = doctor("run", "--watch", "--json", "--", training_python, script, cwd=tmp_path)
    document = json.loads(done.stdout)
    (finding,) = document["findings"]
    assert (done.returncode, finding["id"], finding["severity"], document["unseen"]) == (
        0,
        "nan-precision",
        "error",
        [],
    )
    assert "step 33" in json.dumps(finding) and "checkpoint-34/adapter_model.safetensors" in done.stderr
