"""Tiny torch jobs under the observer. Each script holds many trainings, since importing torch takes seconds."""

import json

import pytest

from rocm_doctor.attempts.variant import Variant
from rocm_doctor.core.runs.forecast import forecast
from rocm_doctor.rules.engine import findings_of
from rocm_doctor.rules.runs import JOB_RULES
from tests.support.observed import observed

PLAIN = """\
import itertools, json, random, numpy, torch
from torch.utils.data import DataLoader, Dataset, IterableDataset, SubsetRandomSampler, get_worker_info

notes = {"unseeded": torch.initial_seed()}
torch.manual_seed(100)
notes["seeded"] = torch.initial_seed()

class Rows(Dataset):
    def __init__(self, odd=lambda number: None):
        self.odd = odd
    def __len__(self):
        return 400
    def __getitem__(self, number):
        return torch.ones(self.odd(number) or 8)

class Stream(IterableDataset):
    def __iter__(self):
        return itertools.repeat(torch.ones(8))

def start(clear=True):
    model = torch.nn.Linear(8, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.01)
    def step(batch):
        model(batch).square().mean().backward()
        optimizer.step()
        clear and optimizer.zero_grad()
    return step

def train(loader, epochs=1, **options):
    step = start(**options)
    for epoch in range(epochs):
        for batch in loader:
            step(batch)
    return epoch

def by_hand(batches):
    step = start()
    for number in range(1, 100_001):
        batch = next(batches)
        step(batch)
        if number % 500 == 0:
            notes.setdefault("checkpoints", []).append(number)

def draw(number):
    drawn.append((random.random(), numpy.random.rand(), torch.rand(1).item()))

def needs_a_worker(number):
    get_worker_info().id

def lacks_a_key(number):
    number == 300 and {}["label"]

notes["last epoch"] = train(DataLoader(Rows(), 4), epochs=3000)
train(DataLoader(Rows(), 4), epochs=2, clear=False)
by_hand(iter(DataLoader(Stream(), 4)))
train(DataLoader(Rows(lacks_a_key), 4))
train(DataLoader(Rows(lambda number: number == 201 and 9), 4))
train(DataLoader(Rows(lacks_a_key), 4, sampler=SubsetRandomSampler(range(300))))
train(DataLoader(Rows(needs_a_worker), 4, num_workers=1))
drawn = []
train(DataLoader(Rows(draw), 4))
notes["drawn again"] = drawn[8] == drawn[-24]  # The search's first, and the job's first after it.
train(DataLoader(Rows(), 100))
saliency = torch.ones(8, requires_grad=True)
torch.nn.Linear(8, 1)(saliency).sum().backward()
print(json.dumps(notes))
"""

TRAINERS = """\
import json, torch, transformers
from dataclasses import dataclass

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(8, 1)
    def forward(self, x, labels):
        return {"loss": (self.layer(x) - labels).square().mean()}

class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(rows)

@dataclass
class Arguments(transformers.TrainingArguments):
    flavour: str = "written"
    def __post_init__(self):
        self.derived = self.flavour.upper()
        super().__post_init__()

def trainer(folder, data, callbacks=None, **settings):
    arguments = Arguments(folder, use_cpu=True, disable_tqdm=True, report_to=[], **settings)
    arguments.learning_rate = 1.0
    return transformers.Trainer(Model(), arguments, train_dataset=data, eval_dataset=rows, callbacks=callbacks)

rows = [{"x": torch.randn(8), "labels": torch.randn(1)} for _ in range(800)]
each_epoch = dict(eval_strategy="epoch", save_strategy="epoch")
stopping = [transformers.EarlyStoppingCallback()]
first = trainer("a", rows, stopping, num_train_epochs=5, load_best_model_at_end=True, eval_delay=2, **each_epoch)
first.train()
trainer("b", rows, max_steps=1000, save_steps=100).train()
resumed = trainer("b", rows, max_steps=1000, save_steps=100)
resumed.train(resume_from_checkpoint=True)
trainer("c", Stream(), max_steps=5000, **each_epoch).train()
trainer("d", rows, max_steps=6).train()
used = first.args
settings = [used.learning_rate, used.derived, used.seed, used.data_seed]
print(json.dumps([first.state.best_model_checkpoint, resumed.state.global_step, *settings]))
"""


def run_script(script, folder, python, variant):
    (folder / "train.py").write_text(script)
    run = observed([python, "train.py"], folder, variant=variant)
    assert (run.status, run.record.all("unseen")) == (0, []), run.output
    return run.record, json.loads(run.output.splitlines()[-1])


def errors(stage):
    return [finding.id for finding in findings_of(JOB_RULES, stage) if finding.severity == "error"]


def test_plain_loops_are_each_shortened_searched_and_judged(training_python, tmp_path):
    record, notes = run_script(PLAIN, tmp_path, training_python, Variant(seed=7))
    stages = record.stages
    assert notes == {
        "unseeded": 7,
        "seeded": 107,
        "last epoch": 2999,
        "checkpoints": [500, 100_000],
        "drawn again": True,
    }
    assert [errors(stage) for stage in stages] == [[], ["gradients-not-cleared"], *[[]] * 7]
    assert [stage.schedule.steps for stage in stages] == [300_000, 200, 100_000, 100, 100, 75, 100, 100, 4]
    assert [bool(stage.ranks_with("ended-early")) for stage in stages] == [True] * 8 + [False]
    assert (forecast(record).steps, record.steps, record.vanished) == (400_679, 52, False)
    missing, unlike = record.all("raised")
    assert (missing.row, unlike.row) == (300, 201) and "lacks_a_key" in missing.report and "equal size" in unlike.report


@pytest.mark.slow
def test_trainers_are_each_shortened_and_take_the_variant(training_python, tmp_path):
    variant = Variant(settings={"learning_rate": 0.01, "flavour": "varied"}, seed=7)
    record, notes = run_script(TRAINERS, tmp_path, training_python, variant)
    stages = record.stages
    assert notes == ["a/checkpoint-6", 12, 0.01, "VARIED", 7, 7]
    assert [(stage.steps, errors(stage), len(stage.all("checkpoint"))) for stage in stages] == [(6, [], 1)] * 5
    assert [stage.schedule.steps for stage in stages] == [500, 1000, 994, 5000, 6]
    assert [bool(stage.ranks_with("ended-early")) for stage in stages] == [True] * 4 + [False]
    streamed = forecast(stages[3])
    assert (streamed.evaluation_seconds, streamed.checkpoint_bytes) == (None, None) and streamed.seconds
    assert forecast(record).seconds == sum(forecast(stage).seconds for stage in stages)


CLEARING = """\
import torch
from torch.utils.data import DataLoader

def train(each_batch):
    nets = [torch.nn.Linear(8, 8), torch.nn.Linear(8, 8)]
    optimizers = [torch.optim.SGD(net.parameters(), 0.01) for net in nets]
    for number, batch in enumerate(DataLoader(torch.randn(4000, 8), batch_size=2)):
        each_batch(number, batch, lambda x, which=0: nets[which](x).square().mean().backward(), *optimizers)

def thrown_away(number, batch, backward, one, other):
    one.zero_grad(set_to_none=False); backward(batch)
    if number % 4 == 3: one.step()

def skipping(number, batch, backward, one, other):
    backward(batch)
    if number % 9 == 0: one.zero_grad()
    if number % 4 == 3: one.step(); one.zero_grad()

def sam(number, batch, backward, one, other):
    backward(batch); one.zero_grad(); backward(batch); one.step(); one.zero_grad()

def adversarial(number, batch, backward, one, other):
    backward(batch.requires_grad_()); one.zero_grad()
    backward((batch + batch.grad).detach()); one.step(); one.zero_grad()

def gan(number, batch, backward, one, other):
    for which, optimizer in enumerate((one, other)):
        one.zero_grad(); other.zero_grad(); backward(batch, which); backward(batch + 1, which); optimizer.step()

for each_batch in (thrown_away, skipping, sam, adversarial, gan):
    train(each_batch)
print("{}")
"""


def test_only_gradients_that_are_always_thrown_away_are_reported(training_python, tmp_path):
    record, _notes = run_script(CLEARING, tmp_path, training_python, Variant())
    found = [{finding.id for finding in findings_of(JOB_RULES, stage)} for stage in record.stages]
    assert ["gradients-discarded" in ids for ids in found] == [True, False, False, False, False]
