"""How much memory and disk a run needs. docs/proof.md compares the estimate with measured runs."""

from typing import Literal

import msgspec

from rocm_doctor.core.tables import Model, Tables
from rocm_doctor.core.text import GIB, MIB

WIDTH = {"bf16": 2, "fp16": 2, "fp32": 4}
FOUR_BIT_WIDTH = 0.53  # With the constants of double quantization.
LIBRARIES_BYTES = 600 * MIB  # torch, transformers, peft and trl, imported.
GPU_RUNTIME_BYTES = 600 * MIB  # In VRAM: the context, kernels and BLAS workspaces.
HOST_RUNTIME_BYTES = GIB  # In RAM: the ROCm libraries.


class Estimate(msgspec.Struct, frozen=True):
    vram_bytes: int
    ram_bytes: int  # Beside a GPU that holds the weights.
    cpu_ram_bytes: int  # For a run on the CPU.
    disk_bytes: int


def token_bytes(model: Model, dtype: str, *, checkpointing: bool, fused_loss: bool = False) -> int:
    """Estimate the bytes that each token of a batch keeps for the backward pass."""
    width = WIDTH[dtype]
    # A layer keeps about 40 hidden sizes in the model's precision and 16 in the adapters' fp32.
    layer = model.hidden * (40 * width + 16 * 4)
    kept = model.layers * model.hidden * width + layer if checkpointing else model.layers * layer
    return kept + (0 if fused_loss else model.vocabulary * (2 * width + 2 * 4))


def estimate(
    model: Model,
    dtype: str,
    *,
    four_bit: bool = False,
    eight_bit: bool = False,
    partly_in_ram: bool = False,
    method: Literal["load", "lora", "full"] = "lora",
    batch: int = 1,
    length: int = 128,
    rank: int = 16,
    checkpointing: bool = True,
    fused_loss: bool = False,
    small_optimizer: bool = False,
) -> Estimate:
    """The defaults are the least that trains: one short row at a time, with checkpointing."""
    width = WIDTH[dtype]
    table, towers = (model.per_layer_parameters, model.tower_parameters) if partly_in_ram else (0, 0)
    in_ram = (table + towers) * width  # These are never quantized.
    plain = model.embedding_parameters + model.expert_parameters + towers if four_bit or eight_bit else model.parameters
    weights = plain * width + (model.parameters - plain) * (FOUR_BIT_WIDTH if four_bit else 1)
    # The seven projections of a layer have about 24 hidden sizes of inputs and outputs between them.
    adapter = 24 * model.hidden * model.layers * rank * 4 * (method == "lora")
    trained = weights if method == "full" else adapter
    optimizer = trained * (1 if small_optimizer else 3)  # Gradients, and Adam's two moments.
    tokens = batch * length * (method != "load")
    activations = tokens * token_bytes(model, dtype, checkpointing=checkpointing, fused_loss=fused_loss)
    run = weights + adapter + optimizer + activations
    # On the CPU, bf16 weights stay mapped from their file, where the per-layer embeddings are hardly read.
    unread = max(0, model.embedding_parameters - model.vocabulary * model.hidden) * width if dtype == "bf16" else 0
    return Estimate(
        vram_bytes=int(run - in_ram + GPU_RUNTIME_BYTES),
        # Weights are mapped from their file and copied to the GPU one tensor at a time.
        ram_bytes=LIBRARIES_BYTES + HOST_RUNTIME_BYTES + adapter + in_ram,
        cpu_ram_bytes=int(run - unread + LIBRARIES_BYTES),
        disk_bytes=2 * model.parameters + adapter,
    )


def fitting_partly_in_ram(model: Model, vram_bytes: int, ram_bytes: int, dtype: str, four_bit: bool) -> Estimate | None:
    """Estimate a run that keeps the per-layer embeddings and the towers in RAM, if it has to and then fits."""
    whole, split = (estimate(model, dtype, four_bit=four_bit, partly_in_ram=wanted) for wanted in (False, True))
    fits = model.per_layer_parameters and split.vram_bytes <= vram_bytes and split.ram_bytes <= ram_bytes
    return split if fits and whole.vram_bytes > vram_bytes else None


def largest_fitting(
    tables: Tables, memory_bytes: int, dtype: str, four_bit: bool = False, ram_bytes: int = 0
) -> str | None:
    """Name the largest Gemma 4 that trains in this much VRAM, with parts of it in `ram_bytes` if need be."""
    fitting = [
        (model.parameters, name)
        for name, model in tables.models.items()
        if name.startswith("google/gemma-4")
        if estimate(model, dtype, four_bit=four_bit).vram_bytes <= memory_bytes
        or fitting_partly_in_ram(model, memory_bytes, ram_bytes, dtype, four_bit)
    ]
    return max(fitting)[1] if fitting else None
