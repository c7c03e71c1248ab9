"""Compare the training's gradients with those of plain fp32 on the CPU. A wrong one still lowers the loss."""

import dataclasses
import random
import tempfile
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, TrainerCallback

from ...in_target.channel import Stop
from . import ranks, tiny
from .lora_training import Training, adapter_weights, add_adapters, load_model, train
from .protocol import TEXT_PROJECTIONS, Agreement
from .row_format import Example

# Of prompts and answers. Unequal, so that there is padding; one is longer than the sliding window. The two batches have
# 9 and 23 answer tokens, so that a mean over batches differs from the mean over tokens.
LENGTHS = ((9, 3), (17, 6), (40, 13), (26, 10))
LORA: dict[str, Any] = {"targets": TEXT_PROJECTIONS, "rank": 8, "alpha": 16, "dropout": 0.0, "seed": 0}
STEP: dict[str, Any] = {"batch": 2, "accumulation": 2, "checkpointing": True, "learning_rate": 0.0}
GEMMA4_HEADS = (256, 512)
SCALER_STEPS = 20  # fp16 overflows until its loss scale has come down.


class Capture(TrainerCallback):  # type: ignore[misc]
    """Keeps the gradients of the first step that a loss scaler does not skip, and ends the training there."""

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


def _reference(tested: Any, examples: list[Example], training: Training) -> dict[str, Any]:
    """Compute the gradients row by row, with eager attention, the cache and no trainer, so as to share no fault."""
    model = AutoModelForCausalLM.from_pretrained(training.model, dtype=torch.float32, attn_implementation="eager")
    model = add_adapters(model, training)
    theirs = dict(tested.named_parameters(remove_duplicate=False))  # A tied weight may come first by either name.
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
    return {name: weight.grad for name, weight in adapter_weights(model).items() if weight.grad is not None}


def check(real: Training, config: dict[str, Any], processes: int) -> Agreement:
    """Check one step of a small model whose attention heads have the real size, since a kernel is chosen by that."""
    is_gemma4 = config.get("model_type", "").startswith("gemma4")
    head = config.get("head_dim") or config.get("hidden_size", 64) // config.get("num_attention_heads", 1)
    heads = GEMMA4_HEADS if is_gemma4 else (head // 2 * 2,) * 2
    with tempfile.TemporaryDirectory(dir=real.output.parent) as scratch:
        if ranks.is_first():  # transformers saves nothing on the others.
            tiny.save_checkpoint(Path(scratch), [], 0, is_gemma4=is_gemma4, heads=heads)
        folder, steps = Path(ranks.of_each(scratch)[0]), SCALER_STEPS if real.dtype == "fp16" else 1
        training = dataclasses.replace(real, model=folder, output=Path(scratch), steps=steps, **LORA, **STEP)
        tokenizer = AutoTokenizer.from_pretrained(folder)
        words, draw = range(len(tiny.SPECIAL), len(tokenizer)), random.Random(0)
        examples = [Example(draw.choices(words, k=asked), draw.choices(words, k=said)) for asked, said in LENGTHS]
        model = add_adapters(load_model(training)[0], training)
        for name, weight in adapter_weights(model).items():
            if ".lora_B." in name:  # While B is zero, as it starts, A has no gradient to get wrong.
                weight.data.copy_(torch.randn(weight.shape) * 0.02)
        expected = _reference(model, examples, training)
        capture = Capture(adapter_weights(model))
        # Clipping is what undoes fp16's loss scale, so it stays on, out of reach.
        train(model, tokenizer, examples * processes, training, capture, max_grad_norm=1e30, disable_tqdm=True)
    if not capture.gradients or not all(gradient.isfinite().all() for gradient in expected.values()):
        raise Stop("nan", "gradient")
    errors = {
        name: float((capture.gradients[name] - gradient).norm() / gradient.norm().clamp(min=1e-12))
        for name, gradient in expected.items()
    }
    worst = max(errors, key=errors.__getitem__)
    return Agreement(errors[worst], worst)
