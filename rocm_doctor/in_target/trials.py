"""The live probes. Each step, [kind, subject, device], is reported as it ends.

The first step without a report is the one that crashed or hung.
"""

from __future__ import annotations

import importlib
import os
import traceback
from collections.abc import Callable
from typing import Any

from . import channel
from .task_entry import root_cause

DTYPES = {"fp32": "float32", "fp16": "float16", "bf16": "bfloat16"}
# Relative error against float64 on the same rounded inputs. Healthy kernels stay ten times below these.
TOLERANCES = {"fp32": 5e-3, "fp16": 2e-2, "bf16": 8e-2}


def verdict(results: list[Any], references: list[Any], tolerance: float) -> dict[str, Any]:
    results = [result.detach().cpu().double() for result in results]
    if not all(result.isfinite().all() for result in results):
        return {"result": "nan"}
    error = max(float((a - b.detach()).norm() / b.detach().norm()) for a, b in zip(results, references))
    return {"result": "ok" if error <= tolerance else "wrong", "error": error}


def compare(
    dtype: str, device: str, shapes: list[tuple[int, ...]], compute: Callable[..., list[Any]]
) -> dict[str, Any]:
    import torch

    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).to(getattr(torch, DTYPES[dtype])) for shape in shapes]
    results = compute(*(tensor.clone().to(device).requires_grad_() for tensor in inputs))
    references = compute(*(tensor.double().requires_grad_() for tensor in inputs))
    return verdict(results, references, TOLERANCES[dtype])


def matmul(dtype: str, device: str) -> dict[str, Any]:
    from torch.nn import functional

    # One row and many take different kernels, and a bias takes hipBLASLt.
    def products(x: Any, weight: Any, bias: Any) -> list[Any]:
        return [x @ weight.T, x[:1] @ weight.T, functional.linear(x, weight, bias)]

    return compare(dtype, device, [(96, 512), (384, 512), (384,)], products)


def attend(query: Any, key: Any, value: Any) -> Any:
    from torch.nn import functional

    return functional.scaled_dot_product_attention(query, key, value, is_causal=True)


def attention(dtype: str, device: str) -> dict[str, Any]:
    return compare(dtype, device, [(2, 2, 96, 256)] * 3, lambda *qkv: [attend(*qkv)])  # Gemma's head size.


def backward(dtype: str, device: str) -> dict[str, Any]:
    import torch

    def gradients(x: Any, weight: Any, direction: Any) -> list[Any]:
        hidden = torch.nn.functional.gelu(x @ weight / 16)
        loss = (attend(hidden, x, x) * direction).sum()
        return list(torch.autograd.grad(loss, [x, weight]))

    return compare(dtype, device, [(2, 2, 96, 256), (256, 256), (2, 2, 96, 256)], gradients)


def four_bit(dtype: str, device: str) -> dict[str, Any]:
    import bitsandbytes
    import torch

    torch.manual_seed(0)
    precision = getattr(torch, DTYPES[dtype])
    original = torch.randn(256, 512) / 16
    layer = bitsandbytes.nn.Linear4bit(512, 256, bias=False, compute_dtype=precision, quant_type="nf4")
    layer.weight = bitsandbytes.nn.Params4bit(original.to(precision), requires_grad=False, quant_type="nf4")
    layer = layer.to(device)
    weight = bitsandbytes.functional.dequantize_4bit(layer.weight.data, layer.weight.quant_state).cpu().double()
    # NF4 keeps a weight to about a tenth; a broken quantizer would agree with itself below.
    quantized = verdict([weight], [original.double()], 0.2)
    if quantized["result"] != "ok":
        return quantized
    batches = [torch.randn(rows, 512).to(precision) for rows in (1, 7, 64)]  # The known bugs depend on the shape.
    return verdict([layer(x.to(device)) for x in batches], [x.double() @ weight.T for x in batches], TOLERANCES[dtype])


def reduce_on(rank: int, devices: list[str], store: str) -> None:
    import torch
    from torch import distributed

    on_gpu = devices[rank] != "cpu"
    if on_gpu:
        torch.cuda.set_device(devices[rank])
    distributed.init_process_group("nccl" if on_gpu else "gloo", f"file://{store}", rank=rank, world_size=len(devices))
    values = torch.full((1 << 16,), rank + 1.0, device=devices[rank])
    distributed.all_reduce(values)
    expected = len(devices) * (len(devices) + 1) / 2
    if not bool((values == expected).all()):
        raise ArithmeticError(f"all-reduce gave {values[0].item()} in place of {expected}")
    distributed.destroy_process_group()


def all_reduce(_subject: str, devices: str) -> dict[str, Any]:
    import tempfile

    import torch

    ranks = devices.split(",")
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(reduce_on, (ranks, os.path.join(folder, "store")), len(ranks))
    return {}


def import_module(subject: str, _device: str) -> dict[str, Any]:
    module, _colon, attributes = subject.partition(":")
    imported = importlib.import_module(module)
    for attribute in filter(None, attributes.split(",")):
        getattr(imported, attribute)  # transformers and trl import lazily.
    return {}


def list_devices(_subject: str, _device: str) -> dict[str, Any]:
    import torch

    if not torch.cuda.is_available():
        channel.send(gpus={"devices": []})
        return {}
    found = [torch.cuda.get_device_properties(index) for index in range(torch.cuda.device_count())]
    devices = [{"name": gpu.name, "gfx": getattr(gpu, "gcnArchName", "").split(":")[0] or None} for gpu in found]
    targets = [name.split(":")[0] for name in torch.cuda.get_arch_list()]
    channel.send(gpus={"devices": devices, "compiled_targets": targets})
    return {}


def described(error: BaseException) -> dict[str, Any]:
    error = root_cause(error)
    files = [frame.filename for frame in traceback.extract_tb(error.__traceback__)]
    owners = [file.split("-packages/")[-1].split("/")[0] for file in files if "-packages/" in file]
    # An extension's failure surfaces inside torch, which only loaded it.
    culprit = next((owner for owner in reversed(owners) if owner != "torch"), "torch" if owners else "")
    lines = str(error).strip().splitlines() or [""]
    message = lines[-1] if "Traceback" in str(error) else lines[0]
    return {"result": "raised", "detail": f"{type(error).__name__}: {message}"[:500], "culprit": culprit}


STEPS: dict[str, Callable[[str, str], dict[str, Any]]] = {
    "import": import_module,
    "devices": list_devices,
    "matmul": matmul,
    "attention": attention,
    "backward": backward,
    "4bit": four_bit,
    "all-reduce": all_reduce,
}


def run(steps: list[list[str]]) -> None:
    for kind, subject, device in steps:
        try:
            outcome = STEPS[kind](subject, device)
        except Exception as error:
            outcome = described(error)
        channel.send(trial={"kind": kind, "subject": subject, "device": device, **outcome})
