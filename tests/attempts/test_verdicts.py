"""Passed, failed or not proven, for real jobs and their ways of ending."""

import json
import subprocess

import pytest

import rocm_doctor
from tests.smoke.support import write_files
from tests.support.command import DOCTOR
from tests.support.containment import MACHINES
from tests.support.jobs import written

pytestmark = pytest.mark.slow
LOOP = """\
import os, signal, torch, traceback

model, late = torch.nn.Linear(2, 1), []
optimizer = torch.optim.SGD(model.parameters(), 0.01)
for step, x in enumerate(torch.utils.data.DataLoader(torch.randn(ROWS, 2))):
    model(x).square().sum().backward()
    optimizer.step()
    optimizer.zero_grad()
    late.append(step)
"""
TRAINER = """\
import sys, torch, transformers

sizes = dict(hidden_size=8, intermediate_size=8, num_hidden_layers=1, num_attention_heads=1)
model = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=16, **sizes))
rows = [{"input_ids": row, "labels": row} for row in torch.randint(3, 16, (40, 8))]
arguments = transformers.TrainingArguments(OUT, max_steps=int(sys.argv[1]), save_steps=2, save_total_limit=1)
transformers.Trainer(model, arguments, train_dataset=rows).train(resume_from_checkpoint=len(sys.argv) > 2)
"""


@pytest.fixture
def rehearse(training_python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(ending, line="python train.py", rows=200, edits=(), **options):
        written(tmp_path, LOOP + ending, *edits, ("ROWS", str(rows)))
        return rocm_doctor.rehearse(["bash", "-c", line], python=training_python, steps=6, **options)

    return run


def test_a_crash_that_the_cut_may_have_caused_is_settled_by_a_whole_run_or_not_proven(rehearse):
    sound, broken, long = rehearse("late[150]"), rehearse("late[250]"), rehearse("late[150]", rows=20_000_000)
    assert [(result.outcome, result.attempts) for result in (sound, broken, long)] == [
        ("passed", 2),
        ("failed", 2),
        ("not-proven", 1),
    ]
    assert "IndexError" in long.findings[0].evidence[0] and long.findings[0].location.line == 10


@pytest.mark.parametrize(
    ("ending", "line", "outcome", "said"),
    [
        ("os.kill(os.getpid(), signal.SIGSEGV)", "python train.py; true", "failed", "Segmentation fault"),
        (
            "open('up', 'w'); signal.pause()",
            "python train.py & until [ -e up ]; do sleep 1; done",
            "not-proven",
            "background",
        ),
        ("", "nvidia-smi; python train.py; quantise out; true", "not-proven", "quantise: command not found"),
    ],
)
def test_what_a_shell_hides_is_no_pass(rehearse, ending, line, outcome, said):
    result = rehearse(ending, line)
    assert result.outcome == outcome and said in rocm_doctor.render(result)


SCHEDULED = "schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=TOTAL)\nfor step"
LONG = 10_000_001


@pytest.mark.parametrize(
    ("edits", "rows", "outcome", "said"),
    [
        (
            [("2))):", "2), 2)):"), ("model(x)", "torch.nn.BatchNorm1d(1)(model(x))")],
            LONG,
            "failed",
            "more than 1 value",
        ),
        (
            [("for step", SCHEDULED.replace("TOTAL", "999")), ("late.append(step)", "schedule.step()")],
            LONG,
            "failed",
            "999",
        ),
        (
            [("for step", SCHEDULED.replace("TOTAL", "ROWS")), ("late.append(step)", "schedule.step()")],
            LONG,
            "passed",
            "",
        ),
        (
            [("late.append(step)", "late.append(step)\nif len(late) < ROWS:\n    exit('lost rows')")],
            200,
            "passed",
            "uncut",
        ),
        ([("late.append(step)", "late.append(step)\n    len(late) > 150 and late.never")], 200, "failed", "never"),
        (
            [("late.append(step)", "pass\ntry: open('no/x')\nexcept OSError: traceback.print_exc()")],
            9,
            "not-proven",
            "caught",
        ),
        ([("Linear(2, 1)", "Linear(2, 1, dtype=torch.cfloat)"), ("model(x)", "model(x + 0j).abs()")], 9, "passed", ""),
    ],
)
def test_what_only_a_whole_run_would_meet(rehearse, edits, rows, outcome, said):
    result = rehearse("", rows=rows, edits=edits)
    assert result.outcome == outcome and said in (text := rocm_doctor.render(result, verbose=result.passed)), text


BAD_ROW = """\
class Rows(list):
    def __len__(self): return ROWS
    def __getitem__(self, n): return torch.randn(2) if n != 900 else {}["text"]
batches = iter(torch.utils.data.DataLoader(Rows()))
for step in range(ROWS):
    try: x = next(batches)
    except CAUGHT: continue
"""
FROM_THE_LOADER = "for step, x in enumerate(torch.utils.data.DataLoader(torch.randn(ROWS, 2))):\n"
FROM_A_GENERATOR = """\
def each(loader):
    for batch in loader:
        yield batch
batches = each(torch.utils.data.DataLoader(torch.randn(ROWS, 2)))
for step in range(STEPS):
    x = next(batches)
"""
STOPPING = "loss = model(x).sum()\n    if loss < -1e9:\n        torch.save(model.state_dict(), 'PATH')\n        break"


@pytest.mark.parametrize(
    ("edit", "outcome", "said"),
    [
        ((FROM_THE_LOADER, BAD_ROW.replace("CAUGHT", "KeyError")), "passed", ""),
        ((FROM_THE_LOADER, BAD_ROW.replace("CAUGHT", "OSError")), "failed", "row 900"),
        ((FROM_THE_LOADER, FROM_A_GENERATOR.replace("STEPS", "ROWS")), "passed", ""),
        ((FROM_THE_LOADER, FROM_A_GENERATOR.replace("STEPS", "ROWS + 1")), "failed", "StopIteration"),
        (("late.append(step)", STOPPING.replace("PATH", "best.pt")), "passed", "best.pt"),
        (("late.append(step)", STOPPING.replace("PATH", "no/best.pt")), "not-proven", "line 11: torch.save"),
    ],
)
def test_what_a_long_loop_meets_late(rehearse, edit, outcome, said):
    result = rehearse("", rows=LONG, edits=[edit])
    assert result.outcome == outcome and said in (text := rocm_doctor.render(result, verbose=result.passed)), text


def test_stopping_early_proves_nothing_and_the_next_step_goes_on(rehearse):
    result = rehearse("", "python train.py", rows=9, to_end=False, patience=99)
    twice = rehearse(LOOP.replace("ROWS", "200"), to_end=False, patience=99)
    assert result.passed and twice.outcome == "not-proven" and "not reached" in twice.findings[0].message
    assert "--steps 6 --patience 99 --" in twice.next_command and "to-end" not in twice.next_command


def test_in_a_mere_copy_a_trainer_resumes_from_its_real_checkpoint_and_keeps_it(training_python, tmp_path):
    out = tmp_path / "out"
    job = write_files(tmp_path / "job", {"train.py": TRAINER.replace("OUT", repr(str(out)))})
    subprocess.run([training_python, "train.py", "2"], cwd=job, check=True, capture_output=True)
    words = ["rehearse", "--json", "--uncontained", "--steps=4", "--", training_python, "train.py", "900", "resume"]
    result = json.loads(subprocess.run([*MACHINES["copy"], *DOCTOR, *words], cwd=job, stdout=subprocess.PIPE).stdout)
    assert (result["outcome"], result["saved"], result["forecast"]["steps"]) == ("passed", True, 898)
    assert [folder.name for folder in out.iterdir()] == ["checkpoint-2"]


def test_a_warm_up_from_zero_by_epoch_is_no_fault(rehearse):
    by_epoch = "for epoch in range(9000):\n  optimizer.param_groups[0]['lr'] = min(epoch, 3) / 300\n  for step"
    assert rehearse("", edits=[("for step", by_epoch)]).passed
