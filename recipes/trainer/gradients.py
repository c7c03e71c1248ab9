"""Do the gradients of the training set-up agree with plain fp32 on the CPU? A wrong one still lowers the loss."""

import dataclasses
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from ...in_target.channel import Stop
from . import ranks, stack, tiny
from .protocol import TEXT_PROJECTIONS, Agreement, Job, Settings
from .row_format import Example

# Of prompts and answers. Unequal, so that there is padding; one is longer than the sliding window. Both batches have
# 16 answer tokens: trainers differ in whether they average over tokens or over batches, and either is right.
LENGTHS = ((9, 3), (40, 13), (17, 6), (26, 10))
SETTINGS = Settings(batch=2, accumulation=2, checkpointing=True)
GEMMA4_HEADS = (256, 512)
SCALER_STEPS = 20  # fp16 overflows until its loss scale has come down.


class Capture(TrainerCallback):  # type: ignore[misc]
    def __init__(self, weights: dict[str, Any]) -> None:
        self.weights = weights
        self.gradients: dict[str, Any] = {}

    def on_pre_optimizer_step(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        found = {
            name: (torch.zeros_like(weight) if weight.grad is None else weight.grad).to("cpu", torch.float32, copy=True)
            for name, weight in self.weights.items()
        }
        if all(gradient.isfinite().all() for gradient in found.values()):
            self.gradients = found
            control.should_training_stop = True


def _reference(folder: Path, tested: Any, examples: list[Example], job: Job) -> dict[str, Any]:
    """Row by row, with eager attention and the cache on, and none of the trainer: it must not share their faults."""
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32, attn_implementation="eager")
    model = stack.add_adapters(model, job)
    theirs = dict(tested.named_parameters())
    for name, weight in model.named_parameters():
        source = theirs[name]
        if getattr(source, "quant_state", None):
            from bitsandbytes.functional import dequantize_4bit

            source = dequantize_4bit(source.data, source.quant_state)
        weight.data.copy_(source.detach())
    tokens = sum(len(example.answer) for example in examples)
    for prompt, answer, *_cuts in examples:
        logits = model(input_ids=torch.tensor([prompt + answer]), use_cache=True).logits[0, len(prompt) - 1 : -1]
        (torch.nn.functional.cross_entropy(logits, torch.tensor(answer), reduction="sum") / tokens).backward()
    return {name: weight.grad for name, weight in stack.adapter_weights(model).items() if weight.grad is not None}


def check(job: Job, *, is_gemma4: bool, head: int = 64) -> Agreement:
    """On a small model with the real one's size of attention heads, since a kernel is chosen by that."""
    heads = GEMMA4_HEADS if is_gemma4 else (head, head)
    steps = SCALER_STEPS if job.dtype == "fp16" else 1
    job = dataclasses.replace(
        job, targets=TEXT_PROJECTIONS, rank=8, alpha=16, dropout=0.0, learning_rate=0.0, steps=steps, seed=0
    )
    with tempfile.TemporaryDirectory(dir=job.folder) as scratch:
        if ranks.is_first():  # transformers saves nothing on the others.
            tiny.save_checkpoint(Path(scratch), [], job.seed, is_gemma4=is_gemma4, heads=heads)
        folder = Path(ranks.of_each(scratch)[0])
        tokenizer = AutoTokenizer.from_pretrained(folder)
        words, draw = range(len(tiny.SPECIAL), len(tokenizer)), random.Random(job.seed)
        examples = [Example(draw.choices(words, k=asked), draw.choices(words, k=said)) for asked, said in LENGTHS]
        model = stack.add_adapters(stack.load_model(folder, job)[0], job)
        for name, weight in stack.adapter_weights(model).items():
            if ".lora_B." in name:  # While B is zero, as it starts, A has no gradient to get wrong.
                weight.data.copy_(torch.randn(weight.shape) * 0.02)
        expected = _reference(folder, model, examples, job)
        dealt = examples[:2] * job.ranks + examples[2:] * job.ranks  # Each rank gets both batches.
        # Clipping is what undoes fp16's loss scale, so it stays on, out of reach.
        trainer = stack.make_trainer(model, tokenizer, dealt, job, SETTINGS, max_grad_norm=1e30)
        capture = Capture(stack.adapter_weights(model))
        trainer.add_callback(capture)
        trainer.train()
    if not capture.gradients or not all(gradient.isfinite().all() for gradient in expected.values()):
        raise Stop("nan", "gradient")
    errors = {
        name: float((capture.gradients[name] - gradient).norm() / gradient.norm().clamp(min=1e-12))
        for name, gradient in expected.items()
    }
    worst = max(errors, key=errors.__getitem__)
    return Agreement(errors[worst], worst)
