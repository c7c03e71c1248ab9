"""Train for as many steps as the time allows, watching every adapter."""

import dataclasses
import itertools
import math
import statistics
import time
from typing import Any

import torch
from transformers import TrainerCallback

from ...in_target import channel
from ...in_target.channel import Stop
from . import memory, ranks, stack
from .protocol import Job, Settings, Step, Trained
from .row_format import Example, learning_rate_share

FEWEST_STEPS = 3  # LoRA's A has no gradient until B has moved.
TIMED_STEPS = 30
OVERFLOWS_IN_A_ROW = 20  # fp16 skips steps until its loss scale has come down.


class Watch(TrainerCallback):  # type: ignore[misc]
    """Sizes the run from the steps so far, and bends the learning rate to reach zero at that size."""

    def __init__(self, job: Job, weights: dict[str, Any], deadline: float) -> None:
        self.job = job
        self.deadline = deadline
        self.without_gradient = dict(weights)
        self.planned = job.steps
        self.ends = [time.monotonic()]
        self.overflows = 0
        self.updates = 0

    def on_step_begin(self, args: Any, state: Any, control: Any, optimizer: Any, **kwargs: Any) -> None:
        for group in optimizer.param_groups:
            group["lr"] = self.job.learning_rate * learning_rate_share(state.global_step, self.planned)

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        self.without_gradient = {
            name: weight
            for name, weight in self.without_gradient.items()
            if weight.grad is None or not weight.grad.any()
        }

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, Any], **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        loss, done = float(logs["loss"]), state.global_step
        self.overflows = 0 if math.isfinite(float(logs.get("grad_norm", 0))) else self.overflows + 1
        if not math.isfinite(loss):
            raise Stop("nan", "loss")
        if self.overflows > (OVERFLOWS_IN_A_ROW if args.fp16 else 0):
            raise Stop("nan", "gradient")
        self.updates += not self.overflows
        self.ends.append(time.monotonic())
        if self.updates >= FEWEST_STEPS:
            recent = self.ends[1:][-TIMED_STEPS:]  # The first step also compiles kernels.
            pace = statistics.fmean(later - earlier for earlier, later in itertools.pairwise(recent))
            planned = min(self.job.steps, done + max(0, int((self.deadline - self.ends[-1]) / pace)))
            self.planned = ranks.of_each(planned)[0]
            control.should_training_stop |= done >= self.planned
        channel.send(step=Step(done, max(done, self.planned), loss))


def _attempt(
    model: Any, tokenizer: Any, examples: list[Example], job: Job, settings: Settings, deadline: float
) -> Trained:
    # Steps that fp16 skips could use up a short run. Watch ends it as soon as enough of them have counted.
    most = job.steps + (OVERFLOWS_IN_A_ROW if job.dtype == "fp16" else 0)
    trainer = stack.make_trainer(model, tokenizer, examples, dataclasses.replace(job, steps=most), settings)
    weights = stack.adapter_weights(model)
    initial = {name: weight.detach().to("cpu", copy=True) for name, weight in weights.items()}
    watch = Watch(job, weights, deadline)
    trainer.add_callback(watch)
    try:
        trainer.train()
    finally:
        model.zero_grad()
        trainer.accelerator.unwrap_model(model, keep_fp32_wrapper=False)
    unchanged = [name for name, weight in weights.items() if torch.equal(weight.detach().cpu(), initial[name])]
    for weight in weights.values():
        weight.data = weight.data.float()  # As peft loads them; trl halves those of a 4-bit model.
        if not weight.isfinite().all():
            raise Stop("nan", "gradient")
    if len(set(ranks.of_each(stack.digest(model)))) > 1:
        raise Stop("diverged")
    steps = trainer.state.global_step
    return Trained(
        steps=steps,
        seconds=watch.ends[-1] - watch.ends[0],
        tokens=sum(example.length for example in itertools.islice(itertools.cycle(examples), steps * job.batch)),
        adapters=len(weights),
        without_gradient=list(watch.without_gradient),
        unchanged=unchanged,
        digest=stack.digest(model),
    )


def train(model: Any, tokenizer: Any, examples: list[Example], job: Job, deadline: float) -> Trained:
    """Starts again with less each time that memory runs out."""
    # Without this, adapters that the text never reaches end in an obscure error instead of being named.
    model.enable_input_require_grads()
    initial = {name: weight.detach().to("cpu", copy=True) for name, weight in stack.adapter_weights(model).items()}
    memory.release()
    share = dataclasses.replace(job, batch=job.batch // job.ranks)
    fitting = memory.fitting(model, share, max(example.length for example in examples))
    settings = min(ranks.of_each(fitting), key=lambda fits: (fits.batch, not fits.checkpointing))
    while True:
        channel.send(settings=settings)
        try:
            return _attempt(model, tokenizer, examples, job, settings, deadline)
        except (RuntimeError, MemoryError) as error:
            # With several ranks, the others are by now waiting in a collective.
            if job.ranks > 1 or not memory.ran_out(error) or not (reduced := memory.smaller(settings, job)):
                raise
        channel.send(too_large=settings)
        settings = reduced
        for name, weight in stack.adapter_weights(model).items():
            weight.data.copy_(initial[name])
        memory.release()
