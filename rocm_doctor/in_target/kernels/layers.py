"""The small operations between the products, written as the models of transformers write them."""

from __future__ import annotations

import math
from typing import Any

import torch

from .bench import Bench

EPSILON = 1e-6
EXACT_ACTIVATIONS = {
    "gelu_tanh": lambda x: x / (1 + (-2 * math.sqrt(2 / math.pi) * (x + 0.044715 * x * x * x)).exp()),
    "gelu": lambda x: x * (1 + torch.erf(x / math.sqrt(2))) / 2,
    "silu": lambda x: x / (1 + (-x).exp()),
    "relu": lambda x: x * (x > 0),
}


def norm(bench: Bench, width: int, tokens: int, form: str) -> dict[str, Any]:
    def tested(x: Any, weight: Any) -> Any:
        if form == "layer":
            return torch.nn.functional.layer_norm(x, (width,), weight, None, EPSILON)
        square = x.float().pow(2).mean(-1, keepdim=True) + EPSILON
        inverse = torch.pow(square, -0.5) if form == "pow" else torch.rsqrt(square)
        return (x.float() * inverse * weight.float()).type_as(x)

    def exact(x: Any, weight: Any) -> Any:
        x = x - x.sum(-1, keepdim=True) / width if form == "layer" else x
        return x / ((x * x).sum(-1, keepdim=True) / width + EPSILON).sqrt() * weight

    return bench.compare(
        tested, exact, {"x": bench.random(2, tokens, width, scale=4)}, {"weight": bench.random(width)}, width
    )


def rotary(bench: Bench, heads: int, head: int, tokens: int) -> dict[str, Any]:
    def tested(x: Any, frequencies: Any, positions: Any) -> Any:
        angles = (frequencies[None, :, None] @ positions[None, None, :].float()).transpose(1, 2)
        angles = torch.cat((angles, angles), dim=-1)[:, :, None]
        turned = torch.cat((-x[..., head // 2 :], x[..., : head // 2]), dim=-1)
        return x * angles.cos().to(x.dtype) + turned * angles.sin().to(x.dtype)

    def exact(x: Any, frequencies: Any, positions: Any) -> Any:
        angles = (positions[:, None] * frequencies)[:, None]
        pairs = torch.complex(*x.chunk(2, -1)) * (1j * angles).exp()
        return torch.cat((pairs.real, pairs.imag), dim=-1)

    frozen = {"frequencies": 1e4 ** -(torch.arange(head // 2) / (head // 2)), "positions": torch.arange(tokens)}
    return bench.compare(tested, exact, {"x": bench.random(2, tokens, heads, head // 2 * 2)}, frozen, terms=tokens**2)


def activation(bench: Bench, width: int, tokens: int, form: str) -> dict[str, Any]:
    def tested(gate: Any, up: Any) -> Any:
        if form == "gelu_tanh":
            return torch.nn.functional.gelu(gate, approximate="tanh") * up
        return getattr(torch.nn.functional, form)(gate) * up

    given = {"gate": bench.random(1, tokens, width, scale=2), "up": bench.random(1, tokens, width)}
    return bench.compare(tested, lambda gate, up: EXACT_ACTIVATIONS[form](gate) * up, given)


def embedding(bench: Bench, vocabulary: int, width: int, tokens: int) -> dict[str, Any]:
    """The table has its real size, where offsets pass 32 bits. Only the rows that are looked up are written."""
    ids = [0, vocabulary - 1, *torch.randint(vocabulary, (tokens - 2,), generator=bench.generator).tolist()]
    rows = {number: bench.random(width) for number in ids}
    bench.on_device()
    table = torch.empty(vocabulary, width, dtype=bench.dtype, device=bench.device)
    for number, row in rows.items():
        table[number].copy_(row)
    looked_up = torch.tensor([ids], device=bench.device)
    found, seconds = bench.timed(lambda: torch.nn.functional.embedding(looked_up, table))
    exact = torch.stack([rows[number] for number in ids])[None].double()
    return {**bench.judge({"output": found}, {"output": exact}, 0), "kernel_seconds": seconds}


def embedding_gradient(bench: Bench, width: int, tokens: int) -> dict[str, Any]:
    """Try an embedding's gradient, with ids that repeat so that its rows are summed."""
    ids = {"ids": torch.randint(tokens, (2, tokens), generator=bench.generator)}

    def tested(table: Any, ids: Any) -> Any:
        return torch.nn.functional.embedding(ids, table)

    return bench.compare(tested, lambda table, ids: table[ids], {"table": bench.random(tokens, width)}, ids)
