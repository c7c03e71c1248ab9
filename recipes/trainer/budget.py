"""Fit the smoke run's training into the time and the memory that it has."""

import itertools
import math
import statistics
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from transformers import TrainerCallback

from ...in_target import channel
from . import memory, ranks
from .lora_training import Training, adapter_weights, train
from .protocol import Job, Savings, Step
from .row_format import Example

FEWEST_STEPS = 3  # LoRA's A has no gradient until B has moved.
TIMED_STEPS = 30
MOST_SKIPPED = 20  # fp16 skips steps until its loss scale has come down.


class TimeBudget(TrainerCallback):  # type: ignore[misc]
    """Plans the number of steps again after each, from their pace so far."""

    def __init__(self, steps: int, deadline: float) -> None:
        self.steps, self.deadline = steps, deadline
        self.ends = [time.monotonic()]
        self.counted = self.skipped_in_a_row = 0

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.max_steps = self.steps

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        self.ends.append(time.monotonic())
        done, skipped = state.global_step, args.fp16 and not math.isfinite(float(logs.get("grad_norm", 0)))
        self.skipped_in_a_row = self.skipped_in_a_row + 1 if skipped else 0
        if self.skipped_in_a_row > MOST_SKIPPED:
            raise channel.Stop("nan", "gradient")
        self.counted += not skipped
        if self.counted >= FEWEST_STEPS:
            recent = self.ends[1:][-TIMED_STEPS:]  # The first step also compiles kernels.
            pace = statistics.fmean(later - earlier for earlier, later in itertools.pairwise(recent))
            planned = min(self.steps, done + max(0, int((self.deadline - self.ends[-1]) / pace)))
            state.max_steps = ranks.of_each(planned)[0]
        control.should_training_stop = self.counted >= FEWEST_STEPS and done >= state.max_steps
        channel.send(step=Step(done, max(done, state.max_steps), float(logs["loss"])))


def _bytes_beside_the_gpu(model: Any) -> int:
    weights = list(model.parameters())
    return sum(weight.nbytes for weight in weights if weight.is_cpu) if any(one.is_cuda for one in weights) else 0


def train_until(
    deadline: float, model: Any, tokenizer: Any, examples: list[Example], training: Training, job: Job
) -> list[float]:
    """Train, starting again with less each time that memory runs out. Return when it began, and each step ended."""
    initial = {name: weight.detach().to("cpu", copy=True) for name, weight in adapter_weights(model).items()}
    memory.release()
    share = replace(job, batch=job.batch // job.ranks)
    fitting = memory.fitting(model, share, max(example.length for example in examples))
    settings = min(ranks.of_each(fitting), key=lambda fits: (fits.batch, not fits.checkpointing))
    most = job.steps + FEWEST_STEPS * MOST_SKIPPED  # Skipped steps must not use up a short run.
    while True:
        channel.send(settings=settings)
        budget = TimeBudget(job.steps, deadline)
        sized = replace(training, steps=most, output=Path(job.folder), **asdict(settings))
        try:
            positions = train(model, tokenizer, examples, sized, budget, logging_steps=1, disable_tqdm=True)
            channel.send(savings=Savings(_bytes_beside_the_gpu(model), positions.total, positions.left_out))
            return budget.ends
        except (RuntimeError, MemoryError) as error:
            # With several ranks, the others are by now waiting in a collective.
            if job.ranks > 1 or not memory.ran_out(error) or not (reduced := memory.smaller(settings, job)):
                raise
        channel.send(too_large=settings)
        settings = reduced
        for name, weight in adapter_weights(model).items():
            weight.data.copy_(initial[name])
        memory.release()
