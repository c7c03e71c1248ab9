"""What a job needs that it will not find: a package, a newer release, an NVIDIA GPU, or more GPUs."""

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import NVIDIA_REQUIRED, ModelUse, Need, Setting, WrittenJob
from rocm_doctor.core.findings import Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.versions import is_below, series
from rocm_doctor.rules.base import Findings, Skip, found_at, rule
from rocm_doctor.rules.files.container_rules import nvidia_requests
from rocm_doctor.rules.files.needs import is_gemma4, is_gemma4_model, lacks, will_be_installed
from rocm_doctor.tables.recipes import gemma4_floor
from rocm_doctor.tables.tutorials import known_option, known_packages, on_rocm, reaches_a_trainer

WIDEST_FLASH_HEAD = 256
_FLASH = ("flash_attention_2", "flash_attn", "fa2")
_PROCESSES = ("nproc_per_node", "num_processes", "num_gpus")


def _instead(setting: Setting) -> Edits:
    option = known_option(setting)
    return setting.place.set_to(option.instead) if option and option.instead is not None else ()


def _with_too_wide_heads(job: WrittenJob) -> list[ModelUse]:
    flashing = (use for use in job.uses if use.attention in _FLASH and "attention" in use.stated)
    return [
        u for u in flashing if (u.architecture.largest_head > WIDEST_FLASH_HEAD if u.architecture else is_gemma4(u))
    ]


@rule("model")
def flash_attn_head_dim(job: WrittenJob, case: Case) -> Findings:
    """The model's attention heads are too wide for flash-attn.

    flash-attn takes heads of at most 256, and Gemma 4's full-attention layers have 512. The first step fails.

    Repair: Use torch's own attention, sdpa.

    Source: https://github.com/Dao-AILab/flash-attention
    """
    for use in _with_too_wide_heads(job):
        message = _("{model} has attention heads wider than {most}, which flash-attn refuses.")
        setting, words = use.stated["attention"], message.format(model=use.model, most=WIDEST_FLASH_HEAD)
        edits = setting.place.set_to("sdpa" if isinstance(setting.value, str) else False)
        yield found_at(setting.place, "error", words, _("Use sdpa."), edits=edits)


@rule("libraries")
def cuda_only_option(job: WrittenJob, case: Case) -> Findings:
    """The job asks for something that only NVIDIA's GPUs have.

    TF32, later generations of flash attention, and Docker's NVIDIA runtime stop the job before it trains.

    Repair: `rocm-doctor fix FILE` writes a copy without it.

    Source: rules/data/tutorials/options.toml
    """
    yield from nvidia_requests(job)
    for setting in job.settings:
        if (option := known_option(setting)) and not option.needs:
            message = _("{name}={value} needs an NVIDIA GPU.").format(name=setting.name, value=setting.value)
            advice = _("Set it to {value}.").format(value=option.instead)
            severity: Severity = "error" if option.certain else "warning"
            yield found_at(setting.place, severity, message, advice, edits=_instead(setting))
    for name, place in job.calls:
        if name == NVIDIA_REQUIRED:
            message = _("The script stops where there is no nvidia-smi.")
            yield found_at(place, "error", message, _("Use rocm-smi."), edits=place.set_to("rocm-smi"))
        elif name == "nvidia-smi" and place.context != "branch":
            message = _("nvidia-smi knows only NVIDIA GPUs.")
            yield found_at(place, "info", message, _("Use rocm-smi."), edits=place.set_to("rocm-smi"))


@rule("libraries")
def package_missing(job: WrittenJob, case: Case) -> Findings:
    if not job.here or any(setup.base != "machine" and (setup.image or setup.commands) for setup in job.setups):
        raise Skip(_("the files make an environment of their own"))
    if any(command.opaque for command in job.commands):
        raise Skip(_("the files install more than they show"))
    there = {*case.packages, *will_be_installed(job)}
    cured = [use.stated["attention"].place for use in _with_too_wide_heads(job)]
    found = [lack for lack in lacks(job) if lack.package not in there and lack.place not in cured]
    # Any package that the table does not know may depend on it.
    may_come = any(wanted.requirement.name not in known_packages() for _command, wanted in job.installed())
    for lack in {
        (lack.package, lack.place.location.file, lack.setting and lack.place): lack for lack in found[::-1]
    }.values():
        certain = not may_come and lack.place.context == "sure"
        severity = "warning" if lack.severity == "error" and not certain else lack.severity
        message = _("This needs {package}, which is not installed.").format(package=lack.package)
        edits = _instead(lack.setting) if lack.setting and _can_do_without(lack, found, job) else ()
        if on_rocm(lack.package) != "fine":
            advice = _("PyPI has no ROCm build of it. Do without it, or install its makers' build for ROCm.")
        else:
            advice = _("`rocm-doctor heal FILE` installs it, and keeps the ROCm torch.")
        yield found_at(lack.place, severity, message, advice, edits=edits)


def _can_do_without(lack: Need, found: list[Need], job: WrittenJob) -> bool:
    """A full fine-tune may fit only thanks to its optimizer."""
    if lack.setting and lack.setting.name.startswith("optim") and any(use.method == "full" for use in job.uses):
        return False
    return all(other.setting and _instead(other.setting) for other in found if other.package == lack.package)


@rule("libraries")
def transformers_too_old(job: WrittenJob, case: Case) -> Findings:
    floor, model = gemma4_floor(), next((use.model for use in job.uses if is_gemma4(use)), None)
    if not job.uses and case.goal.model_asked:  # A list of packages names no model, but an option may.
        model = case.goal.model_id if is_gemma4_model(case.goal.model_id, case.goal.architecture) else None
    last = [pair for pair in job.installed() if pair[1].requirement.name == "transformers"][-1:]
    for command, (wanted, place) in last if model else ():
        if model and is_below(wanted.specifier, floor):
            message = _("{names} is too old to train {model}.")
            message = message.format(names=f"transformers{wanted.specifier}", model=model)
            # The files were written for that series, and later ones remove arguments.
            needed = f"transformers{'==' if f'=={series(floor)}.' in str(wanted.specifier) else '>='}{floor}"
            edits = () if command.tool == "lock" else place.with_bounds(needed.removeprefix("transformers"))
            yield found_at(place, "error", message, _("Ask for {needed}.").format(needed=needed), edits=edits)


@rule("gpu")
def trains_on_cpu(job: WrittenJob, case: Case) -> Findings:
    """The job tells its trainer to leave the GPU idle.

    With use_cpu=True, or the older no_cuda=True, it trains on the CPU, many times slower. Some set these because an
    AMD GPU has no CUDA, but torch's "cuda" device is the AMD GPU on ROCm.

    Repair: Set it to False, unless the job is meant for the CPU.

    Source: transformers 5.27.1 training_args.py
    """
    for setting in job.settings if case.training_gpus or not job.here else ():
        is_on = setting.name in ("use_cpu", "no_cuda") and setting.value is True
        if is_on and reaches_a_trainer(setting) and setting.place.context != "branch":
            message = _("With {name} on, the job trains on the CPU and the GPU stays idle.").format(name=setting.name)
            yield found_at(setting.place, "warning", message, _("Switch it off, unless the job is meant for the CPU."))


@rule("gpu")
def too_few_gpus(job: WrittenJob, case: Case) -> Findings:
    """The job starts more processes than there are GPUs.

    Each process takes the GPU with its own number, so the surplus ones stop with "invalid device ordinal".

    Repair: Start one process for each GPU, and raise the gradient accumulation to keep the effective batch.

    Source: https://docs.pytorch.org/docs/stable/elastic/run.html
    """
    count = len(case.training_gpus) if job.here and case.snapshot.hardware != "declared" else 0
    if not count and any(setting.name in _PROCESSES and setting.value != 1 for setting in job.settings):
        raise Skip(_("the number of GPUs is not known"))
    for setting in job.settings if count else ():
        on_one_machine = setting.siblings.get("num_machines", 1) == 1 and not setting.siblings.get("use_cpu")
        if setting.name in _PROCESSES and isinstance(setting.value, int) and setting.value > count and on_one_machine:
            message = _("This starts {asked} processes, one for each GPU. GPUs here: {count}.")
            advice = _(
                "Set it to {value}. That makes the effective batch smaller, "
                "unless you raise the gradient accumulation as much."
            ).format(value=count)
            words = message.format(asked=setting.value, count=count)
            yield found_at(setting.place, "warning", words, advice, edits=setting.place.set_to(count))
