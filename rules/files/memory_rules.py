"""Whether the job's own model, with its own settings, fits in the GPU; and the smallest change with which it does."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any, NamedTuple

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import ModelUse, WrittenJob
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.models.memory_estimate import FOUR_BIT_WIDTH, GPU_RUNTIME_BYTES, Estimate, estimate
from rocm_doctor.core.text import size
from rocm_doctor.rules.base import Findings, Irrelevant, Skip, found_at, rule
from rocm_doctor.rules.files.needs import is_gemma4, will_be_installed
from rocm_doctor.rules.machine.resource_rules import MARGIN, gpu_memory, ram_beside_gpu
from rocm_doctor.tables.tutorials import frameworks, text_of

SHORT_ROW = 128
SHORTEST_LIMIT = 512
_SMALL_OPTIMIZERS = ("8bit", "4bit", "paged", "adafactor", "sgd", "lomo", "galore", "apollo", "lion", "muon")
_BILLIONS = re.compile(r"(?<![a-z\d.])(\d{1,3}(?:\.\d+)?)b(?![a-z\d])")
# Such a name's count is that of another model, or its weights are stored in fewer bits.
_COUNT_MISLEADS = re.compile(
    r"tiny|random|dummy|test|draft|eagle|lora|adapter|tokenizer|awq|gptq|gguf|exl\d|bnb|bit|quant|aqlm|hqq|eetq"
    r"|(int|fp|nf|q|w)[1-8](?!\d)|\d+b[-_]?tok|fineweb"
)


class Saving(NamedTuple):
    fields: dict[str, Any]  # Of the ModelUse.
    advice: str
    edits: Edits


def vram_bytes(use: ModelUse, *, at_least: bool = False) -> int:
    """Estimate the VRAM, with what is not stated at its least. `at_least`: short rows, and a split loss."""
    return _estimate(use, at_least=at_least).vram_bytes


def _estimate(use: ModelUse, *, at_least: bool = False) -> Estimate:
    assert use.size
    length = use.length or SHORT_ROW
    return estimate(
        use.size,
        "fp32" if use.bits == 32 else "bf16",
        four_bit=(use.bits or 4) <= 4,
        eight_bit=use.bits == 8,
        partly_in_ram=use.partly_in_ram,
        method=use.method,
        batch=use.batch or 1,
        length=min(length, SHORT_ROW) if at_least and not use.padded else length,
        rank=use.rank or 8,
        checkpointing=use.checkpointing is not False,
        fused_loss=use.fused_loss or (at_least and use.framework in ("python", "trl")),
        small_optimizer=any(name in use.optimizer for name in _SMALL_OPTIMIZERS),
    )


@rule("model")
def gpu_oom(job: WrittenJob, case: Case) -> Findings:
    if not job.uses:
        raise Irrelevant
    if not (memory := gpu_memory(case)):
        raise Skip(_("the size of the GPU's memory is not known; state it in GiB, as in --gpu gfx1100:24"))
    for use in job.uses:
        available = memory * (len(case.training_gpus) if use.spread else 1)
        stays_in_ram = use.method == "load" and _placement(use) in ("cpu", "meta")
        if stays_in_ram or _stays_in_mxfp4(use, job, case):
            continue
        if use.size and vram_bytes(use) > available:
            yield _shortfall(use, available, case)
        elif not use.size and (weights := _weights_by_name(use)) > available and not _is_offloaded(use):
            message = _("By its name, {model} has about {needed} of weights, and the GPU has {available}.")
            message = message.format(model=use.model, needed=size(weights), available=size(available))
            yield found_at(use.place, "warning", message, _("Choose a smaller model."))


def _weights_by_name(use: ModelUse) -> int:
    """Estimate the bytes of a model's weights from the 70B in its name, or give 0."""
    name = use.model.rstrip("/").rpartition("/")[2].lower()
    counts = _BILLIONS.findall(name)
    if len(counts) != 1 or _COUNT_MISLEADS.search(name):
        return 0
    return int(float(counts[0]) * 1e9 * (use.bits / 8 if use.bits and use.bits > 4 else FOUR_BIT_WIDTH))


def _stays_in_mxfp4(use: ModelUse, job: WrittenJob, case: Case) -> bool:
    """Tell whether gpt-oss may keep its 4 bits. transformers widens them to train, and without `kernels`."""
    is_gpt_oss = use.size.model_type == "gpt_oss" if use.size else "gpt-oss" in use.model.lower()
    return is_gpt_oss and use.method == "load" and "kernels" in {*case.packages, *will_be_installed(job)}


def _placement(use: ModelUse) -> str:
    return text_of(use.stated["placement"].value) if "placement" in use.stated else ""


def _is_offloaded(use: ModelUse) -> bool:
    """Tell whether the job may run with weights outside the GPUs. What a device map puts there cannot be trained."""
    return use.spread and ("spread" in use.stated or _placement(use) not in ("auto", "balanced", "sequential"))


def _shortfall(use: ModelUse, memory: int, case: Case) -> Finding:
    least = vram_bytes(use, at_least=True)
    weights = vram_bytes(replace(use, method="load"))
    may_run = _is_offloaded(use) or (use.spread and use.method == "load")
    certain = max(least * MARGIN, weights - GPU_RUNTIME_BYTES) > memory and not may_run and use.place.context == "sure"
    if least > memory or not use.length:
        message = _("With these settings {model} needs about {needed} of VRAM, and the GPU has {available}.")
    else:
        message = _("With rows of {length} tokens {model} needs about {needed} of VRAM, and the GPU has {available}.")
    message = message.format(model=use.model, needed=size(vram_bytes(use)), available=size(memory), length=use.length)
    if not (savings := _smallest_change(use, memory, case)):
        advice = _("Choose a smaller model.") + _or_parts_in_ram(use, memory, case)
        return found_at(use.place, "error" if certain else "warning", message, advice)
    advice = _("The smallest change that fits, in about {needed}: {changes}.").format(
        needed=size(vram_bytes(_with(use, savings))), changes="; ".join(saving.advice for saving in savings)
    )
    # Where it may fit as it is, only what leaves the result alone is done for the user.
    harmless = all(saving.fields.keys() <= {"checkpointing", "batch"} for saving in savings)
    advice += "" if harmless else _or_parts_in_ram(use, memory, case)
    can_edit = (harmless or least > memory) and not may_run and all(saving.edits for saving in savings)
    edits = tuple(edit for saving in savings for edit in saving.edits) if can_edit else ()
    return found_at(use.place, "error" if certain else "warning", message, advice, edits=edits)


def _or_parts_in_ram(use: ModelUse, memory: int, case: Case) -> str:
    """Offer a script the saving of savings.py, where it fits with that and with what changes no result."""
    if not (use.size and use.size.per_layer_parameters and use.framework == "python") or use.method == "full":
        return ""
    as_it_is = replace(use, partly_in_ram=True)
    for changed in (as_it_is, replace(as_it_is, batch=1, checkpointing=True)):
        if (needs := _estimate(changed)).vram_bytes <= memory and needs.ram_bytes <= ram_beside_gpu(case):
            message = _(
                "Or keep the per-layer embeddings and the towers in RAM, for about {needed} with a batch of {batch}: "
                "load the model with load_partly_in_ram, of the savings.py that `smoke` leaves."
            )
            if changed is not as_it_is and use.checkpointing is False:
                message += " " + _("That needs gradient checkpointing.")
            return " " + message.format(needed=size(needs.vram_bytes), batch=changed.batch or 1)
    return ""


def _with(use: ModelUse, savings: tuple[Saving, ...]) -> ModelUse:
    return replace(use, **{name: value for saving in savings for name, value in saving.fields.items()})


def _smallest_change(use: ModelUse, memory: int, case: Case) -> tuple[Saving, ...]:
    """The gravest saving is as mild as can be, and then the others are as few."""
    savings = list(_savings(use, case))
    for index, gravest in enumerate(savings):
        milder = [saving for saving in savings[:index] if saving.fields.keys() != gravest.fields.keys()]
        for others in (some for count in range(5) for some in combinations(milder, count)):
            changed = _with(use, chosen := (*others, gravest))
            is_possible = changed.method != "full" or changed.bits == use.bits  # Quantized weights cannot be trained.
            if is_possible and len({tuple(s.fields) for s in chosen}) == len(chosen) and vram_bytes(changed) <= memory:
                return chosen
    return ()


def _savings(use: ModelUse, case: Case) -> Iterator[Saving]:
    """List the ways to save memory, from what changes the result least to what changes it most."""
    if use.method != "load" and use.checkpointing is False:
        yield Saving({"checkpointing": True}, _("gradient checkpointing"), _changed(use, "checkpointing"))
    batch = use.batch or 1
    for smaller in [each for each in (16, 8, 4, 2, 1) if each < batch and batch % each == 0 and use.method != "load"]:
        steps = (use.accumulation or 1) * batch // smaller
        edits = (_stated(use, "batch", smaller), _stated(use, "accumulation", steps))
        is_known = use.accumulation or "accumulation" not in use.stated
        files = {edit.file for each in edits for edit in each}
        if len(files) > 1 and any(file.endswith(".py") for file in files):
            is_known = False  # Half of the change would also reach a run of the script without this launcher.
        advice = _("a batch of {batch}, accumulated {steps} times").format(batch=smaller, steps=steps)
        yield Saving({"batch": smaller}, advice, sum(edits, ()) if all(edits) and is_known else ())
    if use.method == "full":
        yield Saving({"method": "lora"}, _("LoRA in place of training all the weights"), _changed(use, "lora"))
    if (use.bits or 4) > 4 and use.needs_floats:
        yield Saving({"bits": 4}, _("4-bit weights, which the script must then not cast or merge into"), ())
    elif (use.bits or 4) > 4:
        yield Saving({"bits": 4}, _("4-bit weights"), _changed(use, "four_bit") if use.bits != 8 else ())
    for length in [each for each in (8192, 4096, 2048, 1024, SHORTEST_LIMIT) if each < (use.length or 0)]:
        advice = _("rows cut to {length} tokens").format(length=length)
        yield Saving({"length": length}, advice, _stated(use, "length", length))
    family = [(name, row) for name, row in case.tables.models.items() if name.startswith("google/gemma-4")]
    for name, row in sorted(family, key=lambda pair: -pair[1].parameters) if is_gemma4(use) else ():
        if use.size and row.parameters < use.size.parameters:
            yield Saving({"size": row}, _("the smaller model {model}").format(model=name), use.place.set_to(name))


def _stated(use: ModelUse, field: str, value: object) -> Edits:
    if field in use.stated:
        return use.stated[field].place.set_to(value)
    spellings = frameworks()[use.framework].keys.get(field) or frameworks()["python"].keys[field]
    return _added(use, spellings[0], value)


def _changed(use: ModelUse, change: str) -> Edits:
    stated = {setting.name: setting for setting in use.stated.values()}
    wanted = frameworks()[use.framework].changes.get(change, {})
    edits = [stated[name].place.set_to(v) if name in stated else _added(use, name, v) for name, v in wanted.items()]
    return sum(edits, ()) if all(edits) else ()


def _added(use: ModelUse, name: str, value: object) -> Edits:
    """A script has one call for the model, and another for the trainer's arguments."""
    if use.framework != "python" or name == "quantization_config":
        return use.place.beside(name, value)
    return use.stated["batch"].place.beside(name, value) if "batch" in use.stated else ()
