"""What surrounds the model in a training step: loading, the loss, the exchange between GPUs and the optimizer."""

from __future__ import annotations

import inspect
import math
import os
import statistics
import tempfile
from typing import Any, Callable

import torch

from .bench import Bench, NotHere, Tiled

STALL_SECONDS = 0.3  # For a copy that takes milliseconds. The known stall is a second.
TRL_CHUNK = 32768
LOSS_SCALE = 8192  # As in fp16 training. Without one, the gradient of most logits is a denormal, which a GPU may flush.


def _compare_loss(
    bench: Bench, losses: Callable[..., Any], width: int, vocabulary: int, tokens: int, cap: float | None
) -> dict[str, Any]:
    """Compare two losses, each less the loss of guessing, which would otherwise hide an error."""

    def scaled(loss: Any) -> Any:  # On its way back the gradient is multiplied by the cap, and must not overflow.
        return (loss - math.log(vocabulary)) * (LOSS_SCALE / max(cap or 1, 1) if bench.dtype == torch.float16 else 1)

    def exact(hidden: Any, weight: Tiled, targets: Any) -> Any:
        logits = weight.exact_product(hidden)
        logits = cap * (1 - 2 / (1 + (2 * logits / cap).exp())) if cap else logits
        return scaled(logits.exp().sum(-1).log() - logits[range(tokens), targets])

    targets = torch.randint(vocabulary, (tokens,), generator=bench.generator)
    targets[-1] = vocabulary - 1
    frozen = {"weight": bench.huge_weight(vocabulary, width), "targets": targets}
    hidden = {"hidden": bench.random(tokens, width)}
    return bench.compare(lambda **given: scaled(losses(**given)), exact, hidden, frozen, vocabulary, products=True)


def loss(bench: Bench, width: int, vocabulary: int, tokens: int, cap: float | None) -> dict[str, Any]:
    """Try the loss as the model computes it for `Trainer`, for a plain loop and for trl before its own kernel."""

    def losses(hidden: Any, weight: Any, targets: Any) -> Any:
        logits = torch.nn.functional.linear(hidden, weight)
        logits = (torch.tanh(logits / cap) * cap if cap else logits).float()
        ignored = targets.new_full((1,), -100)  # Each row's loss is the mean over it and one ignored row.
        pairs = ((row.expand(2, -1), torch.cat([target[None], ignored])) for row, target in zip(logits, targets))
        return torch.stack([torch.nn.functional.cross_entropy(*pair, ignore_index=-100) for pair in pairs])

    return _compare_loss(bench, losses, width, vocabulary, tokens, cap)


def trl_losses(cap: float | None) -> Callable[..., Any]:
    """Return trl's own loss, which on a GPU is a Triton kernel and a product with an fp32 result."""
    try:
        from trl.kernels import ChunkedLogProbFunction
    except ModuleNotFoundError as error:
        if error.name not in ("trl", "trl.kernels"):
            raise
        raise NotHere("this trl has no loss kernel of its own") from error
    except ImportError as error:
        raise NotHere("this trl's loss kernel is not one that is known") from error

    def losses(hidden: Any, weight: Any, targets: Any) -> Any:
        known = {
            "hidden": hidden, "weight": weight, "bias": None, "targets": targets, "temperature": 1.0,
            "chunk_size": TRL_CHUNK, "final_logit_softcapping": cap, "outputs": ("log_probs", "entropy", "is_top1"),
        }  # fmt: skip
        parameters = list(inspect.signature(ChunkedLogProbFunction.forward).parameters.values())[1:]
        arguments = [known.get(parameter.name, parameter.default) for parameter in parameters]
        if any(a is inspect.Parameter.empty for a in arguments) or not known.keys() <= {p.name for p in parameters}:
            raise NotHere("this trl's loss kernel is not one that is known")
        return -ChunkedLogProbFunction.apply(*arguments)[0]

    return losses


def trl_loss(bench: Bench, width: int, vocabulary: int, tokens: int, cap: float | None) -> dict[str, Any]:
    return _compare_loss(bench, trl_losses(cap), width, vocabulary, tokens, cap)


def optimizer(bench: Bench, shapes: list[list[int]], fused: bool) -> dict[str, Any]:
    """Try three clipped steps of AdamW on adapters, comparing how far they move and not where they are."""
    if fused and torch.__version__ < "2.8":
        raise NotHere("transformers does not choose the fused optimizer for this torch")
    rate, decay, first, second = 1e-2, 0.1, 0.9, 0.999
    start = [bench.random(*shape, scale=0.02) for shape in shapes]
    steps = [[bench.random(*shape) for shape in shapes] for _step in range(3)]
    before = torch.cat([weight.flatten() for weight in start]).double()
    after, mean, square = before, 0.0, 0.0
    for step, gradients in enumerate(steps, 1):
        flat = torch.cat([gradient.flatten() for gradient in gradients]).double()
        flat = flat / ((flat * flat).sum().sqrt() + 1e-6)
        mean, square = first * mean + (1 - first) * flat, second * square + (1 - second) * flat * flat
        scale = (square / (1 - second**step)) ** 0.5 + 1e-8
        after = after * (1 - rate * decay) - rate * mean / (1 - first**step) / scale
    torch.optim.SGD([torch.zeros(1)], lr=1)  # Any optimizer imports torch's compiler, which takes seconds.
    bench.on_device()
    weights = [torch.nn.Parameter(weight.to(bench.device, copy=True)) for weight in start]
    adamw = torch.optim.AdamW(weights, rate, (first, second), weight_decay=decay, **({"fused": True} if fused else {}))
    for gradients in steps:
        for weight, gradient in zip(weights, gradients):
            weight.grad = gradient.to(bench.device, copy=True)
        torch.nn.utils.clip_grad_norm_(weights, 1.0)
        clipped = torch.cat([weight.grad.flatten() for weight in weights])
        seconds = bench.timed(adamw.step)[1]
    moved = torch.cat([weight.detach().cpu().flatten() for weight in weights]).double() - before
    found, exact = {"clipped gradient": clipped, "update": moved}, {"clipped gradient": flat, "update": after - before}
    return {**bench.judge(found, exact, len(before)), "kernel_seconds": seconds}


def loading(bench: Bench, inputs: int, outputs: int) -> dict[str, Any]:
    """Try the way from a memory-mapped file to the device, as transformers loads a checkpoint."""
    try:
        import safetensors.torch
    except ModuleNotFoundError as error:
        raise NotHere("safetensors is not installed") from error
    weights = {f"weight {number}": bench.weight(outputs, inputs) for number in range(3)}
    with tempfile.TemporaryDirectory() as folder:
        safetensors.torch.save_file(weights, path := os.path.join(folder, "model.safetensors"))
        bench.on_device()
        from_memory = min(bench.timed(lambda: w.clone().to(bench.device))[1] for w in weights.values())  # noqa: B023
        with safetensors.safe_open(path, framework="pt") as file:
            loaded = {name: bench.timed(lambda: file.get_slice(name)[...].to(bench.device)) for name in weights}  # noqa: B023
            exact = {name: weight.double() for name, weight in weights.items()}
            verdict = bench.judge({name: tensor for name, (tensor, _) in loaded.items()}, exact, 0)
    seconds = statistics.median(seconds for _, seconds in loaded.values())
    stalled = verdict["result"] == "ok" and seconds > max(STALL_SECONDS, 10 * from_memory)
    slow = {"result": "slow", "slowdown": seconds / from_memory} if stalled else {}
    return {**verdict, **slow, "kernel_seconds": seconds}


def _reduce_on(rank: int, devices: list[str], store: str) -> None:
    distributed, on_gpu = torch.distributed, devices[rank] != "cpu"
    if on_gpu:
        torch.cuda.set_device(devices[rank])
    distributed.init_process_group("nccl" if on_gpu else "gloo", f"file://{store}", rank=rank, world_size=len(devices))
    for count in (1, 1 << 22):  # A loss, and a bucket of gradients. They take different protocols.
        values = torch.full((count,), rank + 1.0, device=devices[rank])
        distributed.all_reduce(values)
        expected = len(devices) * (len(devices) + 1) / 2
        if not bool((values == expected).all()):
            raise ArithmeticError(f"all-reduce gave {values[values != expected][0].item()} in place of {expected}")
    distributed.destroy_process_group()


def all_reduce(bench: Bench, devices: list[str]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        bench.on_device()
        torch.multiprocessing.spawn(_reduce_on, (devices, os.path.join(folder, "store")), len(devices))
    return {}
