"""Matrix products: projections, LoRA's thin ones, experts and 4-bit layers."""

from __future__ import annotations

import math
from typing import Any

import torch

from .bench import TILE_SCALES, Bench, NotHere, Tiled, exact_linear


def projection(bench: Bench, inputs: int, outputs: int, tokens: int, bias: bool = False) -> dict[str, Any]:
    """Try a linear layer. One token is a generation step, with no backward pass; a bias takes hipBLASLt."""

    def tested(x: Any, weight: Any, bias: Any = None) -> Any:
        return torch.nn.functional.linear(x, weight, bias)

    def exact(x: Any, weight: Tiled, bias: Any = 0) -> Any:
        return weight.exact_product(x) + bias

    x = {"x": bench.random(1, tokens, inputs)}
    frozen = {"weight": bench.huge_weight(outputs, inputs), **({"bias": bench.random(outputs)} if bias else {})}
    trained, frozen = ({}, {**x, **frozen}) if tokens == 1 else (x, frozen)
    return bench.compare(tested, exact, trained, frozen, terms=max(inputs, outputs if trained else 0), products=True)


def _before_nan(weight: Any) -> Any:
    """Copy a weight with NaN behind it in memory, which shows a kernel that reads past a thin operand."""
    return torch.cat([weight.flatten(), weight.new_full((4096,), math.nan)])[: weight.numel()].view_as(weight)


def lora(bench: Bench, inputs: int, outputs: int, rank: int, tokens: int) -> dict[str, Any]:
    def tested(x: Any, A: Any, B: Any) -> Any:
        return torch.nn.functional.linear(torch.nn.functional.linear(x, _before_nan(A)), _before_nan(B))

    def exact(x: Any, A: Any, B: Any) -> Any:
        return exact_linear(exact_linear(x, A), B)

    given = {"x": bench.random(1, tokens, inputs), "A": bench.weight(rank, inputs), "B": bench.weight(outputs, rank)}
    trained, frozen = ({}, given) if tokens == 1 else (given, {})
    return bench.compare(tested, exact, trained, frozen, terms=max(inputs, outputs), products=True)


def experts(bench: Bench, inputs: int, outputs: int, count: int, tokens: int) -> dict[str, Any]:
    """The groups are uneven, and some are empty."""
    grouped = getattr(torch.nn.functional, "grouped_mm", None) or getattr(torch, "_grouped_mm", None)
    too_old = torch.cuda.get_device_capability(bench.device) < (8, 0) if bench.device.type == "cuda" else False
    if not grouped or too_old or torch.__version__ < "2.9":
        raise NotHere("transformers loops over the experts here")
    chosen = torch.randint(count, (tokens,), generator=bench.generator).sort().values
    ends = torch.bincount(chosen, minlength=count).cumsum(0).int()

    def tested(x: Any, weights: Any, ends: Any) -> Any:
        return grouped(x, weights.view(count, outputs, inputs).transpose(1, 2), offs=ends)

    def exact(x: Any, weights: Tiled, ends: Any) -> Any:
        return exact_linear(x, weights.tile.double()) * torch.tensor(TILE_SCALES)[chosen % len(TILE_SCALES), None]

    frozen = {"weights": Tiled(bench.weight(outputs, inputs), count * outputs), "ends": ends}
    return bench.compare(
        tested, exact, {"x": bench.random(tokens, inputs)}, frozen, terms=max(inputs, outputs), products=True
    )


def four_bit(bench: Bench, inputs: int, outputs: int) -> dict[str, Any]:
    import bitsandbytes

    original = bench.weight(outputs, inputs)
    layer = bitsandbytes.nn.Linear4bit(inputs, outputs, bias=False, compute_dtype=bench.dtype, quant_type="nf4")
    layer.weight = bitsandbytes.nn.Params4bit(original, requires_grad=False, quant_type="nf4")
    bench.on_device()
    layer = layer.to(bench.device)
    weight = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state).cpu().double()
    # NF4 keeps a weight to about a tenth. A broken quantizer would agree with itself below.
    error = float((weight - original).norm() / original.double().norm())
    if not error <= 0.2:
        return {"result": "wrong" if math.isfinite(error) else "nan", "part": "quantized weight"}

    def exact(x: Any) -> Any:
        return exact_linear(x, weight)

    verdicts = [  # The known faults depend on the number of rows, and one row without gradients has its own kernel.
        bench.compare(lambda x: layer(x), exact, {}, {"x": bench.random(1, inputs)}, terms=inputs, products=True),
        *(
            bench.compare(lambda x: layer(x), exact, {"x": bench.random(rows, inputs)}, terms=outputs, products=True)
            for rows in (7, 64)
        ),
    ]
    return next((verdict for verdict in verdicts if verdict["result"] != "ok"), verdicts[-1])


def precision_speed(bench: Bench, inputs: int, outputs: int, tokens: int) -> dict[str, Any]:
    """Measure how many times slower this precision is than the faster of fp16 and fp32. An emulated one loses."""
    bench.on_device()
    seconds = {}
    for dtype in (bench.dtype, torch.float32, *([torch.float16] if bench.device.type == "cuda" else [])):
        x, weight = (torch.ones(rows, inputs, dtype=dtype, device=bench.device) for rows in (tokens, outputs))
        seconds[dtype] = min(bench.timed(lambda: torch.nn.functional.linear(x, weight))[1] for _ in range(4))  # noqa: B023
    fastest = min(seconds, key=seconds.__getitem__)
    name = {torch.float32: "fp32", torch.float16: "fp16"}.get(fastest, "bf16")
    return {"kernel_seconds": seconds[bench.dtype], "slowdown": seconds[bench.dtype] / seconds[fastest], "part": name}
