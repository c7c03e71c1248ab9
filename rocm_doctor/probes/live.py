"""Run the live probes in children of the target interpreter. A crash or a hang is a result."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from rocm_doctor.core.facts.snapshot import Live, Snapshot, ToolGpu, Trial
from rocm_doctor.core.text import last_line
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.tasks import Task, TaskEvent, TaskRunner
from rocm_doctor.in_target.trials import DTYPES

TIMEOUT_SECONDS = 180  # The first import from a cloud image's cold disk can take minutes.
PARALLEL_CHILDREN = 4
IMPORTS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "transformers": "transformers:AutoModelForCausalLM,Trainer",
    "datasets": "datasets",
    "accelerate": "accelerate",
    "peft": "peft",
    "trl": "trl:SFTTrainer",
}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

TrialRequest = tuple[str, str, str]


class _Events(msgspec.Struct):
    trial: Trial
    gpus: Live


def run_steps(runner: TaskRunner, steps: Sequence[TrialRequest], timeout: float = TIMEOUT_SECONDS) -> Live:
    """After a crash a new child takes the steps on other subjects; a hang ends them all."""
    trials: list[Trial] = []
    gpus = Live()
    while steps:
        events: list[TaskEvent] = []
        outcome = runner.run(Task("in_target.trials", {"steps": steps}, _Events, timeout, _OFFLINE), events.append)
        gpus = next((event.value for event in events if event.kind == "gpus"), gpus)
        done = [event.value for event in events if event.kind == "trial"]
        if len(done) < len(steps):
            kind, subject, device = steps[len(done)]
            ending = {
                "result": "hung" if outcome.state == "timeout" else "crashed",
                "detail": ": ".join(filter(None, [outcome.signal, last_line(outcome.stderr)])),
            }
            done.append(msgspec.convert({"kind": kind, "subject": subject, "device": device, **ending}, Trial))
        trials += done
        others = [step for step in steps[len(done) :] if step[1] != done[-1].subject]
        steps = [] if outcome.state == "timeout" else others
    return replace(gpus, trials=tuple(trials))


def compute_steps(device: str) -> list[TrialRequest]:
    return [(kind, dtype, device) for dtype in DTYPES for kind in ("matmul", "attention", "backward")]


def _on_gpus(host: Host, runner: TaskRunner, gpus: Sequence[ToolGpu], four_bit: bool) -> list[Trial]:
    alike: dict[str | None, list[str]] = {}
    for index, gpu in enumerate(gpus):
        alike.setdefault(gpu.gfx, []).append(f"cuda:{index}")
    jobs = [compute_steps(f"cuda:{index}") for index in range(len(gpus))]
    if four_bit:
        jobs += [[("4bit", "fp16", devices[0])] for devices in alike.values()]
    with host.threads(PARALLEL_CHILDREN) as pool:
        trials = [trial for job in pool.map(lambda steps: run_steps(runner, steps), jobs) for trial in job.trials]
    peers = max(alike.values(), key=len, default=[])[:8]  # Of the commonest kind, so never with an iGPU.
    if len(peers) > 1:
        trials += run_steps(runner, [("all-reduce", "", ",".join(peers))]).trials
    return trials


def with_live_probes(host: Host, snapshot: Snapshot) -> Snapshot:
    if snapshot.torch is None:
        return snapshot
    runner = TaskRunner(snapshot.python.executable, host.env, host.cancel)
    installed = {package.name for package in snapshot.packages}
    imports = [("import", subject, "") for name, subject in IMPORTS.items() if name in installed]
    listing = [("devices", "torch", "")] if snapshot.hardware == "probed" else []
    with host.threads(1) as pool:
        libraries = pool.submit(run_steps, runner, imports)
        live = run_steps(runner, [("import", "torch", ""), *listing])
        trials = [*live.trials, *_on_gpus(host, runner, live.devices or (), "bitsandbytes" in installed)]
        if trials[0].result == "ok":  # Where torch itself fails, the libraries' failures add nothing.
            trials += libraries.result().trials
    return replace(snapshot, live=replace(live, trials=tuple(trials)))
