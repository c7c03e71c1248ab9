"""Plan a smoke run: its recipes, its device and precision, and what it would download."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec
from msgspec.structs import replace

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.core.models.memory_estimate import Estimate, estimate
from rocm_doctor.core.models.recipe import DEFAULT, NOT_GEMMA, TINY, Recipe
from rocm_doctor.core.runs.smoke_record import Expected
from rocm_doctor.core.tables import Model
from rocm_doctor.core.text import size
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.models.goals import load_goal
from rocm_doctor.models.hub_caches import Kind, downloaded_model
from rocm_doctor.rows.sources import downloaded_data, find_sources
from rocm_doctor.smoke_run.gpu_choice import best_gpu, free_bytes, gpu_mask
from rocm_doctor.tables.recipes import load_recipe

PRECISIONS = ("bf16", "fp16", "fp32")
DEFAULT_BUDGET = 300
QLORA = "gemma4-qlora"
TUTORIAL_MODEL = "google/gemma-4-E4B-it"
FOUR_BIT_FAULTS = ("bnb-rocm-binary", "bnb-4bit-wrong")
MODEL_FILES = ("*.json", "model*.safetensors", "*.jinja", "*.model", "merges.txt")
Source = Literal["auto", "huggingface", "modelscope"]


class SmokeOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `smoke`, under their own names."""

    recipe: str | None = None
    model: str | None = None
    data: Path | None = None
    labels: str | None = None
    columns: str | None = None
    dataset: str | None = None
    encoding: str | None = None
    source: Source = "auto"
    device: Literal["auto", "cpu", "cuda"] = "auto"
    dtype: Precision | None = None
    budget: Annotated[int, msgspec.Meta(ge=1)] = DEFAULT_BUDGET
    steps: Annotated[int, msgspec.Meta(ge=3)] | None = None
    seed: Annotated[int, msgspec.Meta(ge=0, lt=2**32)] = 0
    ranks: Annotated[int, msgspec.Meta(ge=1, le=64)] = msgspec.field(default=1, name="gpus")
    output: Path | None = None


class Download(msgspec.Struct, frozen=True):
    kind: Kind
    id: str
    modelscope_id: str
    patterns: tuple[str, ...]
    bytes: int | None = None

    def id_on(self, hub: str) -> str:
        return self.modelscope_id if hub == "modelscope" else self.id


class PlannedRun(msgspec.Struct, frozen=True, kw_only=True):
    recipe: Recipe
    model_id: str
    size: Model | None
    model_folder: Path | None  # None: it is to be built or downloaded.
    data_path: Path | None  # None: the rows are built in, or are to be downloaded.
    downloads: tuple[Download, ...]
    precisions: tuple[str, ...]  # The first is tried first.
    steps: int
    partly_in_ram: bool = False
    random_weights: bool = False  # It is the run at real shapes.
    reasons: tuple[Finding, ...] = ()  # Why it saves memory.

    @property
    def download_names(self) -> str:
        return ", ".join(f"{item.id} ({size(item.bytes)})" if item.bytes else item.id for item in self.downloads)


class SmokePlan(msgspec.Struct, frozen=True, kw_only=True):
    options: SmokeOptions
    expected: Expected
    gpu_mask: str | None  # Leaves only the GPUs to train on visible.
    ram_bytes: int | None
    free_ram_bytes: int | None = None  # What other programs leave of it.
    runs: tuple[PlannedRun, ...] = ()


def check_inputs(options: SmokeOptions) -> None:
    """Refuse bad data or a bad encoding before anything is changed."""
    if options.data:
        find_sources(options.data, options.columns, options.dataset)
    try:
        "".encode(options.encoding or "utf-8")
    except LookupError as error:
        raise InputError(
            _("There is no encoding called {name}. Try cp1252, gbk or utf-16.").format(name=options.encoding)
        ) from error


def smoke_command(options: SmokeOptions, case: Case, *more: str) -> str:
    words = []
    for field in msgspec.structs.fields(options):
        if (value := getattr(options, field.name)) != field.default:
            words += [f"--{field.encode_name}", str(value)]
    return case.bare_command("smoke", *words, *more)


def expected_device(report: Report, options: SmokeOptions) -> Expected:
    if options.device != "auto":
        return "cpu" if options.device == "cpu" else "any-gpu"
    # Not the list of GPUs: under WSL2 it may be empty, and beside an NVIDIA card it may hold a mere iGPU.
    return "cpu" if any(error.id == "no-amd-gpu" for error in report.errors) else "amd-gpu"


def _precisions(diagnosis: Diagnosis, plan: SmokePlan, recipe: Recipe, model: Model | None) -> tuple[str, ...]:
    if recipe.training.precision and not plan.options.dtype:
        return (recipe.training.precision,)
    usable: tuple[str, ...] = (diagnosis.report.precisions if best_gpu(diagnosis.case) else ()) or PRECISIONS
    if plan.expected == "cpu":  # Half precision is slow there, and is for a model that does not fit otherwise.
        crowded = model and plan.ram_bytes and estimate(model, "fp32").cpu_ram_bytes > 0.8 * plan.ram_bytes
        usable = ("bf16", "fp32") if crowded else ("fp32",)
    if first := plan.options.dtype:
        return (first, *(later for later in usable if PRECISIONS.index(later) > PRECISIONS.index(first)))
    return usable


def _planned(diagnosis: Diagnosis, plan: SmokePlan, name: str, model: str | None, data: Path | None) -> PlannedRun:
    tables, recipe = diagnosis.case.tables, load_recipe(name)
    goal = load_goal(name, model, tables)
    downloads = []
    data = data or (Path(recipe.data.path) if recipe.data.path else None)
    if data:
        find_sources(data, plan.options.columns, plan.options.dataset)
    elif recipe.data.id and not (data := downloaded_data(recipe.data.id, recipe.data.modelscope_id)):
        mirror = recipe.data.modelscope_id or recipe.data.id
        downloads.append(Download("dataset", recipe.data.id, mirror, recipe.data.files))
    folder = None
    if goal.model_id != TINY:
        folder = Path(goal.model_id).absolute() if goal.model_on_disk else downloaded_model(goal.model_id)
        if not folder:
            if real := tables.mistaken_ids.get(goal.model_id.lower()):
                message = _("There is no model called {model}, though tutorials print it. Use --model {real}.")
                raise InputError(message.format(model=goal.model_id, real=real))
            weights = 2 * goal.model.parameters if goal.model else None
            downloads.append(Download("model", goal.model_id, goal.model_id, MODEL_FILES, weights))
    run = PlannedRun(
        recipe=recipe,
        model_id=goal.model_id,
        size=goal.model,
        model_folder=folder,
        data_path=data.absolute() if data else None,
        downloads=tuple(downloads),
        precisions=_precisions(diagnosis, plan, recipe, goal.model),
        steps=plan.options.steps or recipe.training.steps,
    )
    return placed(run, plan, diagnosis.case)


def _needs(run: PlannedRun, *, partly_in_ram: bool) -> Estimate:
    assert run.size
    return estimate(run.size, run.precisions[0], four_bit=run.recipe.four_bit, partly_in_ram=partly_in_ram)


def _free_vram(plan: SmokePlan, case: Case) -> int | None:
    gpu = best_gpu(case)
    return free_bytes(gpu) if gpu and gpu.memory_bytes and plan.expected != "cpu" else None


def gains_by_ram(run: PlannedRun, plan: SmokePlan, case: Case) -> bool:
    """Tell whether parts of the model in RAM would make room on the GPU. An integrated one has no other memory."""
    gpu = best_gpu(case)
    return bool(run.size and run.size.per_layer_parameters) and plan.expected != "cpu" and not (gpu and gpu.integrated)


def ram_obstacle(run: PlannedRun, plan: SmokePlan) -> str | None:
    """Say why the RAM cannot hold parts of the model. Each process has its own copy."""
    needed = plan.options.ranks * _needs(run, partly_in_ram=True).ram_bytes
    free = min((limit for limit in (plan.ram_bytes, plan.free_ram_bytes) if limit is not None), default=needed)
    message = _("Keeping its per-layer embeddings and towers in RAM would take about {needed}, and {free} is free.")
    return message.format(needed=size(needed), free=size(free)) if needed > free else None


def placed(run: PlannedRun, plan: SmokePlan, case: Case) -> PlannedRun:
    """Return the run with parts of its model in RAM, if the GPU is too small and the RAM has room."""
    run, free = replace(run, partly_in_ram=False, reasons=()), _free_vram(plan, case)
    if free is None or not gains_by_ram(run, plan, case) or ram_obstacle(run, plan):
        return run
    if (whole := _needs(run, partly_in_ram=False).vram_bytes) <= free:
        return run
    message = _(
        "{model} needs about {needed} of VRAM, and {free} is free. So its per-layer embeddings and towers stay in "
        "RAM, which leaves about {left} on the GPU and does not change the result."
    )
    left = _needs(run, partly_in_ram=True).vram_bytes
    reason = message.format(model=run.model_id, needed=size(whole), free=size(max(free, 0)), left=size(left))
    return replace(run, partly_in_ram=True, reasons=(Finding("gpu-oom", "info", reason, layer="model"),))


def shortage(run: PlannedRun, plan: SmokePlan, case: Case, share: float = 1.0) -> str | None:
    """Say why the run would not fit this machine, even if it took only `share` of its estimate."""
    if not run.size:
        return None
    needs = _needs(run, partly_in_ram=run.partly_in_ram)
    on_cpu, to_fetch = plan.expected == "cpu", any(download.kind == "model" for download in run.downloads)
    no_way_out = ram_obstacle(run, plan) if gains_by_ram(run, plan, case) else None
    limits = [
        (_("RAM"), plan.options.ranks * (needs.cpu_ram_bytes if on_cpu else needs.ram_bytes), plan.ram_bytes, None),
        (_("VRAM"), needs.vram_bytes, _free_vram(plan, case), no_way_out),
        (_("disk space"), needs.disk_bytes, case.snapshot.system.model_cache_free_bytes if to_fetch else None, None),
    ]
    for resource, needed, free, more in limits:
        if free is not None and needed * share > free:
            message = _("{model} needs about {needed} of {resource}, and {free} is free.")
            said = message.format(model=run.model_id, needed=size(needed), resource=resource, free=size(max(free, 0)))
            return f"{said} {more}" if more else said
    return None


def four_bit_obstacle(diagnosis: Diagnosis) -> str | None:
    if "bitsandbytes" not in diagnosis.case.packages:
        command = diagnosis.case.bare_command("fix", "--recipe", QLORA)
        return _("bitsandbytes is not installed. To add it: {command}").format(command=command)
    faults = (finding for finding in diagnosis.report.findings if finding.id in FOUR_BIT_FAULTS)
    return next((finding.message for finding in faults if finding.severity != "info"), None)


def _largest(diagnosis: Diagnosis, plan: SmokePlan) -> PlannedRun:
    """Choose Gemma 4 where it fits the GPU, else SmolLM2: on a CPU, only that one learns within the budget."""
    model, data = plan.options.model, plan.options.data
    names = [DEFAULT] if four_bit_obstacle(diagnosis) or plan.expected == "cpu" else [DEFAULT, QLORA]
    if model:
        known = load_goal(None, model, diagnosis.case.tables).model
        small = known and not known.model_type.startswith("gemma4") and known.parameters < 1e9
        choices: list[tuple[str, str | None]] = [(name, model) for name in ([NOT_GEMMA] if small else names)]
    elif plan.expected == "cpu":
        choices = [(NOT_GEMMA, None)]
    else:
        choices = [(DEFAULT, TUTORIAL_MODEL)] if downloaded_model(TUTORIAL_MODEL) else []
        choices += [(name, None) for name in (*names, NOT_GEMMA)]
    runs = [_planned(diagnosis, plan, name, chosen, data) for name, chosen in choices]
    run = next((run for run in runs if not shortage(run, plan, diagnosis.case)), runs[-1])
    if run.recipe.four_bit and (reason := shortage(runs[runs.index(run) - 1], plan, diagnosis.case)):
        message = _("{reason} So its weights are loaded in 4 bits.").format(reason=reason)
        return replace(run, reasons=(Finding("gpu-oom", "info", message, layer="model"), *run.reasons))
    return run


def plan_device(diagnosis: Diagnosis, options: SmokeOptions) -> SmokePlan:
    """Choose the device, and return a plan that has no runs yet."""
    expected = expected_device(diagnosis.report, options)
    return SmokePlan(
        options=options,
        expected=expected,
        gpu_mask=None if expected == "cpu" else gpu_mask(diagnosis.case, options.ranks),
        ram_bytes=diagnosis.case.snapshot.system.usable_ram_bytes,
    )


def plan_smoke(diagnosis: Diagnosis, options: SmokeOptions, free_ram_bytes: int | None = None) -> SmokePlan:
    """Plan the named recipe, or else the tiny one and then the largest that fits. It uses no network."""
    check_inputs(options)
    plan = replace(plan_device(diagnosis, options), free_ram_bytes=free_ram_bytes)
    if options.recipe or options.model == TINY:
        runs = [_planned(diagnosis, plan, options.recipe or TINY, options.model, options.data)]
        if runs[0].recipe.four_bit and (obstacle := four_bit_obstacle(diagnosis)):
            raise DoctorError(_("4-bit training cannot run here: {reason}").format(reason=obstacle))
    else:
        tiny = _planned(diagnosis, plan, TINY, None, None)
        runs = [replace(tiny, steps=tiny.recipe.training.steps), _largest(diagnosis, plan)]
    return replace(plan, runs=tuple(runs))
