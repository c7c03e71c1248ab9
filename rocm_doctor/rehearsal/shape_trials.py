"""Kernel trials at the shapes that a job really used."""

from collections import defaultdict
from typing import Any

from rocm_doctor.core.runs.job_record import JobRecord, UsedShape
from rocm_doctor.kernel_trials.plan import KernelPlan
from rocm_doctor.probes.trial_plan import TrialRequest

# float64 on the CPU must hold the same problem, and answer in seconds.
MOST_SCORES = 1 << 26
MOST_PRODUCTS = 1 << 33
LONGEST = 2048
MOST_KINDS = 24


def _attention(sizes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    length = min(sizes["length"], LONGEST)
    batch = max(1, min(sizes["batch"], MOST_SCORES // (sizes["heads"] * length**2)))
    mask = "padded" if sizes["masked"] else "causal"
    shape = {name: sizes[name] for name in ("heads", "kv_heads", "head", "scale")}
    name = f"attention-{sizes['head']}-kv{sizes['kv_heads']}-{mask}-{batch}x{length}"
    return name, shape | {"length": length, "batch": batch, "mask": mask, "grouped": True}


def _projection(sizes: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    tokens = max(1, min(sizes["tokens"], MOST_PRODUCTS // (sizes["inputs"] * sizes["outputs"])))
    return f"projection-{sizes['inputs']}x{sizes['outputs']}{'-bias' * sizes['bias']}-{tokens}", sizes | {
        "tokens": tokens
    }


def _request(used: UsedShape) -> TrialRequest:
    if used.operation == "attention":
        name, shape = _attention(used.sizes)
        return TrialRequest("attention", used.dtype, used.device, f"{name}-{used.dtype}", "attention.attention", shape)
    name, shape = _projection(used.sizes)
    return TrialRequest("matmul", used.dtype, used.device, f"{name}-{used.dtype}", "products.projection", shape)


def shape_plan(record: JobRecord) -> KernelPlan | None:
    """Attention at each length that it met, and each linear layer at the most tokens."""
    kinds: dict[tuple[object, ...], list[UsedShape]] = defaultdict(list)
    shapes = next(iter(record.events["shape"].values()), ())
    for used in [used for used in shapes if used.device != "cpu"] or shapes:  # A GPU's job may also use the CPU.
        widths = tuple(value for name, value in used.sizes.items() if name not in ("tokens", "length", "batch"))
        kinds[used.operation, used.dtype, widths].append(used)
    chosen = []
    for alike in sorted(kinds.values(), key=lambda alike: alike[0].operation)[:MOST_KINDS]:
        alike.sort(key=lambda used: used.sizes.get("tokens") or used.sizes["length"])
        chosen += [alike[0], alike[-1]] if alike[0].operation == "attention" else alike[-1:]
    if not (requests := tuple({request.id: request for request in map(_request, chosen)}.values())):
        return None
    return KernelPlan(
        record.model.name, "cpu" if requests[0].device == "cpu" else "cuda", requests[0].subject, requests
    )
