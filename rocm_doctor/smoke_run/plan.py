"""Plan a smoke run: its recipes, its device and precision, and what it would download."""

from pathlib import Path
from typing import Annotated, Literal

import msgspec

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.findings import Report
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.devices import Device, rocr_visible
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.core.models.memory_estimate import estimate
from rocm_doctor.core.models.recipe import DEFAULT, NOT_GEMMA, TINY, Recipe
from rocm_doctor.core.runs.smoke_record import Expected
from rocm_doctor.core.tables import Model
from rocm_doctor.core.text import size
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.models.goals import load_goal
from rocm_doctor.models.hub_caches import Kind, downloaded_model
from rocm_doctor.rows.sources import downloaded_data, find_sources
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

    @property
    def download_names(self) -> str:
        return ", ".join(f"{item.id} ({size(item.bytes)})" if item.bytes else item.id for item in self.downloads)


class SmokePlan(msgspec.Struct, frozen=True, kw_only=True):
    options: SmokeOptions
    expected: Expected
    gpu_mask: str | None  # Leaves only the GPUs to train on visible.
    ram_bytes: int | None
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


def _free_bytes(gpu: Device) -> int:
    return (gpu.memory_bytes or 0) - (gpu.facts.vram_used_bytes or 0)


def _best_gpu(case: Case) -> Device | None:
    if case.snapshot.torch and case.snapshot.torch.backend == "cuda":  # It would train on an NVIDIA GPU, if on any.
        return None
    return max((gpu for gpu in case.training_gpus if gpu in case.visible_gpus), key=_free_bytes, default=None)


def _gpu_mask(case: Case, count: int) -> str | None:
    """Name the GPUs to leave visible. The Trainer would spread over all, an integrated one included."""
    gpu, env = _best_gpu(case), case.snapshot.env
    if gpu:
        alike = [other for other in case.training_gpus if other in case.visible_gpus and other.gfx == gpu.gfx]
        if len(alike) < count:
            message = _("--gpus {count} needs that many GPUs of one kind, and {found} are in sight.")
            raise InputError(message.format(count=count, found=len(alike)))
        chosen = sorted(alike, key=_free_bytes, reverse=True)[:count]
        return ",".join(str(rocr_visible(case.reachable_gpus, env).index(one)) for one in chosen)
    given = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))))
    first = ",".join(given.split(",")[:count])
    return None if "GPU-" in first else first  # The snapshot does not keep a serial number.


def expected_device(report: Report, options: SmokeOptions) -> Expected:
    if options.device != "auto":
        return "cpu" if options.device == "cpu" else "any-gpu"
    # Not the list of GPUs: under WSL2 it may be empty, and beside an NVIDIA card it may hold a mere iGPU.
    return "cpu" if any(error.id == "no-amd-gpu" for error in report.errors) else "amd-gpu"


def _precisions(diagnosis: Diagnosis, plan: SmokePlan, recipe: Recipe, model: Model | None) -> tuple[str, ...]:
    if recipe.training.precision and not plan.options.dtype:
        return (recipe.training.precision,)
    usable: tuple[str, ...] = (diagnosis.report.precisions if _best_gpu(diagnosis.case) else ()) or PRECISIONS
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
    return PlannedRun(
        recipe=recipe,
        model_id=goal.model_id,
        size=goal.model,
        model_folder=folder,
        data_path=data.absolute() if data else None,
        downloads=tuple(downloads),
        precisions=_precisions(diagnosis, plan, recipe, goal.model),
        steps=plan.options.steps or recipe.training.steps,
    )


def shortage(run: PlannedRun, plan: SmokePlan, case: Case, share: float = 1.0) -> str | None:
    """Say why the run would not fit this machine, even if it took only `share` of its estimate."""
    if not run.size:
        return None
    needs, gpu = estimate(run.size, run.precisions[0], four_bit=run.recipe.four_bit), _best_gpu(case)
    on_cpu, to_fetch = plan.expected == "cpu", any(download.kind == "model" for download in run.downloads)
    limits = [
        (_("RAM"), plan.options.ranks * (needs.cpu_ram_bytes if on_cpu else needs.ram_bytes), plan.ram_bytes),
        (_("VRAM"), needs.vram_bytes, _free_bytes(gpu) if gpu and gpu.memory_bytes and not on_cpu else None),
        (_("disk space"), needs.disk_bytes, case.snapshot.system.model_cache_free_bytes if to_fetch else None),
    ]
    for resource, needed, free in limits:
        if free is not None and needed * share > free:
            message = _("{model} needs about {needed} of {resource}, and {free} is free.")
            return message.format(model=run.model_id, needed=size(needed), resource=resource, free=size(max(free, 0)))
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
    return next((run for run in runs if not shortage(run, plan, diagnosis.case)), runs[-1])


def plan_device(diagnosis: Diagnosis, options: SmokeOptions) -> SmokePlan:
    """Choose the device, and return a plan that has no runs yet."""
    expected = expected_device(diagnosis.report, options)
    return SmokePlan(
        options=options,
        expected=expected,
        gpu_mask=None if expected == "cpu" else _gpu_mask(diagnosis.case, options.ranks),
        ram_bytes=diagnosis.case.snapshot.system.usable_ram_bytes,
    )


def plan_smoke(diagnosis: Diagnosis, options: SmokeOptions) -> SmokePlan:
    """Plan the named recipe, or else the tiny one and then the largest that fits. It uses no network."""
    check_inputs(options)
    plan = plan_device(diagnosis, options)
    if options.recipe or options.model == TINY:
        runs = [_planned(diagnosis, plan, options.recipe or TINY, options.model, options.data)]
        if runs[0].recipe.four_bit and (obstacle := four_bit_obstacle(diagnosis)):
            raise DoctorError(_("4-bit training cannot run here: {reason}").format(reason=obstacle))
    else:
        tiny = _planned(diagnosis, plan, TINY, None, None)
        runs = [msgspec.structs.replace(tiny, steps=tiny.recipe.training.steps), _largest(diagnosis, plan)]
    return msgspec.structs.replace(plan, runs=tuple(runs))
