"""Run the live probes in children of the target interpreter. A crash or a hang is a result."""

import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from rocm_doctor.core.facts.snapshot import Live, Snapshot, Trial
from rocm_doctor.core.text import last_line
from rocm_doctor.environment.host import Host
from rocm_doctor.probes.child.trials import DTYPES, MARK

TIMEOUT_SECONDS = 180  # The first import from a cloud image's cold disk can take minutes.
PARALLEL_CHILDREN = 4
TRIALS = os.path.join(os.path.dirname(__file__), "child", "trials.py")
IMPORTS = {
    "torchvision": "torchvision",
    "torchaudio": "torchaudio",
    "transformers": "transformers:AutoModelForCausalLM",
    "datasets": "datasets",
    "accelerate": "accelerate",
    "peft": "peft",
    "trl": "trl:SFTTrainer",
}
_OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

TrialRequest = tuple[str, str, str]


def run_steps(
    host: Host, python: str, steps: Sequence[TrialRequest], timeout: float = TIMEOUT_SECONDS
) -> list[dict[str, Any]]:
    """Each step's answer. After a crash a new child takes the steps on other subjects; a hang ends them all."""
    answers: list[dict[str, Any]] = []
    while steps:
        outcome = host.run([python, TRIALS, json.dumps(steps)], timeout, _OFFLINE)
        said = [json.loads(line[len(MARK) :]) for line in outcome.stdout.splitlines() if line.startswith(MARK)]
        if len(said) < len(steps):
            detail = ": ".join(filter(None, [outcome.signal, last_line(outcome.stderr)]))
            said.append({"result": "hung" if outcome.state == "timeout" else "crashed", "detail": detail})
        answers += [
            {"kind": kind, "subject": subject, "device": device, **answer}
            for (kind, subject, device), answer in zip(steps, said, strict=False)
        ]
        last = answers[-1]["subject"]
        steps = [] if outcome.state == "timeout" else [step for step in steps[len(said) :] if step[1] != last]
    return answers


def compute_steps(device: str) -> list[TrialRequest]:
    return [(kind, dtype, device) for dtype in DTYPES for kind in ("matmul", "attention", "backward")]


def _on_gpus(
    host: Host, ask: Callable[[Sequence[TrialRequest]], list[dict[str, Any]]], gpus: list[Any], four_bit: bool
) -> list[Any]:
    devices = [f"cuda:{index}" for index in range(len(gpus))]
    jobs = [compute_steps(device) for device in devices]
    # One 4-bit trial for each kind of GPU; all-reduce among those of the commonest kind, so never with an iGPU.
    kinds = {
        gpu["gfx"]: [d for d, other in zip(devices, gpus, strict=True) if other["gfx"] == gpu["gfx"]] for gpu in gpus
    }
    if four_bit:
        jobs += [[("4bit", "fp16", alike[0])] for alike in kinds.values()]
    with host.threads(PARALLEL_CHILDREN) as pool:
        answers = [answer for job in pool.map(ask, jobs) for answer in job]
    peers = max(kinds.values(), key=len, default=[])[:8]
    return answers + (ask([("all-reduce", "", ",".join(peers))]) if len(peers) > 1 else [])


def with_live_probes(host: Host, snapshot: Snapshot) -> Snapshot:
    if snapshot.torch is None:
        return snapshot

    def ask(steps: Sequence[TrialRequest]) -> list[dict[str, Any]]:
        return run_steps(host, snapshot.python.executable, steps)

    installed = {package.name for package in snapshot.packages}
    imports = [("import", subject, "") for name, subject in IMPORTS.items() if name in installed]
    with host.threads(1) as pool:
        libraries = pool.submit(ask, imports)
        answers = ask([("import", "torch", ""), *([("devices", "torch", "")] if snapshot.hardware == "probed" else [])])
        seen = answers[-1]
        answers += _on_gpus(host, ask, seen.get("devices", []), "bitsandbytes" in installed)
        # Where torch itself fails, the libraries' failures add nothing.
        answers += libraries.result() if answers[0].get("result", "ok") == "ok" else []
    trials = msgspec.convert(answers, tuple[Trial, ...])
    return msgspec.structs.replace(snapshot, live=msgspec.structs.replace(msgspec.convert(seen, Live), trials=trials))
