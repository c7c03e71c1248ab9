"""The live probes of `check`: import the stack, and make the quick trials on every GPU."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from msgspec.structs import replace

from rocm_doctor.core.machine.snapshot import Snapshot, ToolGpu, Trial
from rocm_doctor.core.models.architecture import Architecture
from rocm_doctor.core.tables import KnownIssue
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.probes.trial_plan import TrialRequest, all_reduce_trial, model_trials, on
from rocm_doctor.probes.trial_runs import TrialRunner

PARALLEL_CHILDREN = 4
MOST_PEERS = 8
IMPORTS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "transformers": "transformers:AutoModelForCausalLM,Trainer",
    "datasets": "datasets",
    "accelerate": "accelerate",
    "peft": "peft",
    "trl": "trl:SFTTrainer",
}


def gpus_by_kind(gpus: Sequence[ToolGpu]) -> list[list[str]]:
    """Group torch's names of the GPUs by their kind, the commonest first."""
    alike: dict[str | None, list[str]] = {}
    for index, gpu in enumerate(gpus):
        alike.setdefault(gpu.gfx, []).append(f"cuda:{index}")
    return sorted(alike.values(), key=len, reverse=True)


def _deciding(requests: Sequence[TrialRequest], doubts: Sequence[KnownIssue]) -> list[TrialRequest]:
    """List the trials that decide known issues, where none of those that are made anyway does."""
    chosen: dict[str, TrialRequest] = {}
    for issue in doubts:
        fitting = [r for r in requests if r.kind == issue.trial and fnmatchcase(r.id, issue.trial_ids)]
        if not any(request.quick or request.kind == "4bit" for request in fitting):
            chosen |= {request.id: request for request in fitting}
    return list(chosen.values())


def gpu_jobs(
    gpus: Sequence[ToolGpu],
    requests: Sequence[TrialRequest],
    deciding: Sequence[TrialRequest] = (),
    dtype: str = "bf16",
) -> list[list[TrialRequest]]:
    """List the trials that `check` makes on single GPUs, one list for each child."""
    kinds, quick = gpus_by_kind(gpus), [request for request in requests if request.quick]
    jobs = [
        [request for dtype in ("fp32", "fp16", "bf16") for request in on(quick, dtype, f"cuda:{index}")]
        for index in range(len(gpus))
    ]
    jobs += [on([request], "fp16", alike[0]) for alike in kinds for request in requests if request.kind == "4bit"]
    return jobs + [on(deciding, dtype, alike[0]) for alike in kinds if deciding]


def _on_gpus(
    host: Host, runner: TaskRunner, gpus: Sequence[ToolGpu], jobs: Sequence[list[TrialRequest]]
) -> list[Trial]:
    kinds = gpus_by_kind(gpus)
    with host.threads(PARALLEL_CHILDREN) as pool:
        trials = [trial for job in pool.map(lambda job: TrialRunner(runner).run(job), jobs) for trial in job.trials]
    if kinds and len(kinds[0]) > 1:  # So never with an iGPU.
        trials += TrialRunner(runner).run([all_reduce_trial(kinds[0][:MOST_PEERS])]).trials
    return trials


def with_live_probes(
    host: Host, snapshot: Snapshot, model: Architecture, doubts: Sequence[KnownIssue] = (), dtype: str = "bf16"
) -> Snapshot:
    """Add the live trials to a snapshot. The known issues in `doubts` get their own too, in the job's precision."""
    if snapshot.torch is None:
        return snapshot
    runner = TaskRunner(snapshot.python.executable, host.env, host.cancel)
    installed = [package.name for package in snapshot.packages if package.is_there]
    imports = [TrialRequest("import", subject) for name, subject in IMPORTS.items() if name in installed]
    listing = [TrialRequest("devices", "torch")] if snapshot.hardware == "probed" else []
    # A GPU's trials do not wait for the libraries. A torch that is built for none is imported only once.
    with_torch, apart = (imports, []) if snapshot.torch.backend == "cpu" else ([], imports)
    with host.threads(1) as pool:
        libraries = pool.submit(TrialRunner(runner).run, apart)
        first = [TrialRequest("import", "torch"), *listing, *with_torch]
        live = TrialRunner(runner).run(first, until_failure=not with_torch)
        gpus, requests = live.devices or (), model_trials(model, installed)
        on_gpus = _on_gpus(host, runner, gpus, gpu_jobs(gpus, requests, _deciding(requests, doubts), dtype))
        trials = (*live.trials, *on_gpus, *libraries.result().trials)
    # Where torch itself fails, the libraries' failures add nothing.
    return replace(snapshot, live=replace(live, trials=trials if trials[0].result == "ok" else trials[:1]))
