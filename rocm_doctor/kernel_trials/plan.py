"""Which model `kernels` tries, on which device and in which precision."""

from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.snapshot import Live
from rocm_doctor.core.models.architecture import Architecture
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.core.text import GIB
from rocm_doctor.models.goals import judged_goal
from rocm_doctor.models.hub_caches import cached_config
from rocm_doctor.models.sizes import read_architecture
from rocm_doctor.probes.live import MOST_PEERS, gpus_by_kind
from rocm_doctor.probes.trial_plan import (
    LONG,
    TOKENS,
    TrialRequest,
    adapter_trials,
    all_reduce_trial,
    compile_trial,
    hub_trials,
    model_trials,
    on,
    speed_trial,
)
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.rules.machine.live_rules import spare_gpus, wanted_precision
from rocm_doctor.rules.trial_rules import describe

SPARE_RAM_BYTES = 12 * GIB


class NothingToTry(DoctorError):
    """No trial can be made. `heal` goes on to the smoke run, which meets the same obstacle or removes it."""


class UnknownShapes(NothingToTry, InputError):
    pass


class KernelOptions(msgspec.Struct, frozen=True, kw_only=True):
    """The options of `kernels`, under their own names."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    dtype: Precision | None = None
    apply: bool = False


class KernelPlan(msgspec.Struct, frozen=True):
    model: str
    device: str  # "none" where kernels are only compiled.
    dtype: str
    requests: tuple[TrialRequest, ...]


def _judged_model(case: Case) -> tuple[str, Architecture]:
    goal = judged_goal(case.goal, case.tables)
    if goal.architecture:
        return goal.model_id, goal.architecture
    if folder := Path(goal.model_id) if goal.model_on_disk else cached_config(goal.model_id):
        return goal.model_id, read_architecture(folder)
    if real := case.tables.mistaken_ids.get(goal.model_id.lower()):
        message = _("There is no model called {model}, though tutorials print it. Use --model {real}.")
        raise InputError(message.format(model=goal.model_id, real=real))
    message = _("The shapes of {model} are not known here. Give --model a folder that holds its config.json.")
    raise UnknownShapes(message.format(model=goal.model_id))


def has_spare_ram(case: Case) -> bool:
    """Tell whether trials on the CPU may spend memory to save time."""
    return (case.snapshot.system.usable_ram_bytes or 0) >= SPARE_RAM_BYTES


def _torch_and_its_gpus(case: Case, options: KernelOptions, runner: TrialRunner) -> Live:
    """Import torch and list its GPUs, unless the diagnosis has just done so with success."""
    requests = [TrialRequest("import", "torch"), *[TrialRequest("devices", "torch")] * (options.device != "cpu")]
    live = case.snapshot.live or Live()
    passed = tuple(t for t in live.trials if t.result == "ok" and TrialRequest(t.kind, t.subject) in requests)
    if len(passed) < len(requests):
        return runner.run(requests, until_failure=True)
    return Live(trials=passed, devices=None if options.device == "cpu" else live.devices)


def _gpus(case: Case, options: KernelOptions, runner: TrialRunner) -> list[list[str]]:
    """Group the GPUs by kind. None at all means the CPU."""
    live = _torch_and_its_gpus(case, options, runner)
    if live.trials[-1].failed:
        message = _("torch does not work here, so no kernel can be tried ({reason}). Run: {command}")
        raise NothingToTry(message.format(reason=describe(live.trials[-1]), command=case.command("check")))
    expected = options.device == "cuda" or (options.device == "auto" and (case.gpus or case.snapshot.system.wsl))
    if expected and not live.devices:
        message = _("torch sees no GPU. `{command}` says why; --device cpu tries the CPU's kernels.")
        raise NothingToTry(message.format(command=case.command("check")))
    kinds = gpus_by_kind(live.devices or ())
    return [alike for alike in kinds if not spare_gpus(case).issuperset(alike)] or kinds


def plan_kernels(case: Case, options: KernelOptions, runner: TrialRunner, *, four_bit: bool = True) -> KernelPlan:
    name, model = _judged_model(case)
    dtype = options.dtype or wanted_precision(case)
    if case.snapshot.hardware == "declared":
        targets = dict.fromkeys(gpu.gfx for gpu in case.gpus if gpu.gfx)
        return KernelPlan(name, "none", dtype, tuple(on([compile_trial(model, gfx) for gfx in targets], dtype, "cpu")))
    kinds = _gpus(case, options, runner)
    trials = [request for request in model_trials(model, list(case.packages)) if four_bit or request.kind != "4bit"]
    trials += hub_trials(model) if kinds and {"transformers", "kernels"} <= case.packages.keys() else []
    requests = []
    for number, device in enumerate([alike[0] for alike in kinds] or ["cpu"]):
        ending = f"-{device}" if number else ""
        requests += on(trials, dtype, device, ending)
        if dtype != "fp32":
            # peft keeps the adapters in fp32, and a run on the CPU is in fp32 throughout.
            mixed = [request for request in trials if request.quick and (request.kind == "lora" or not kinds)]
            requests += on(mixed, "fp32", device, f"-fp32{ending}")
            requests += on([speed_trial(model, LONG if kinds else TOKENS)], dtype, device, ending)
        requests += on(adapter_trials(model), "fp32", device, ending)
    if kinds and len(kinds[0]) > 1:
        requests.append(all_reduce_trial(kinds[0][:MOST_PEERS]))
    return KernelPlan(name, "cuda" if kinds else "cpu", dtype, tuple(requests))
