"""How long `heal --yes` takes on a real broken environment, in imports of the stack measured side by side.

    python -m benchmarks.heal FOLDER [--rounds 3]

Unless FOLDER exists, the environment is built there (1.5 GB): a torchvision for another torch, and a transformers that
predates Gemma 4. Each round heals it, times `from trl import SFTTrainer` in it, and undoes the repair. A first round,
which is not counted, fills uv's cache and compiles the bytecode; what heal installs is compiled within heal's time.

A CPU with bf16 instructions is measured twice, the second time without them. The target is for the time that the user
waits, so it wants an idle machine; CPU time, children included, is shown beside it. Exits with 1 when it is missed.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path
from typing import NamedTuple

from benchmarks.smoke import load

MOST_IMPORTS = 6
STACK = ("torch==2.13.0", "transformers==4.57.6", "peft", "trl", "datasets", "accelerate", "pillow")
FAULTS = {"torchvision-mismatch", "transformers-too-old"}
WITHOUT_BF16 = {"ONEDNN_MAX_CPU_ISA": "AVX2", "ATEN_CPU_CAPABILITY": "avx2"}
DOCTOR = (sys.executable, "-m", "rocm_doctor")


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    output: str


def timed(variables: dict[str, str], *command: str | Path) -> Run:
    began, used = time.perf_counter(), sum(os.times()[2:4])
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return Run(time.perf_counter() - began, sum(os.times()[2:4]) - used, done.stdout)


def build(folder: Path) -> None:
    venv.create(folder, symlinks=True, with_pip=True)
    for words in (STACK, ("--no-deps", "torchvision==0.28.0")):
        subprocess.run([folder / "bin/python", "-m", "pip", "install", "--quiet", *words], check=True)


def one_round(python: Path, variables: dict[str, str]) -> tuple[Run, Run]:
    """Return the heal, and the quicker of two imports in the healed environment."""
    try:
        heal = timed(variables, *DOCTOR, "heal", "--yes", "--json", "--device", "cpu", "--python", python)
        imports = [timed(variables, python, "-c", "from trl import SFTTrainer") for _ in range(2)]
    finally:
        subprocess.run([*DOCTOR, "undo", "--yes", "--python", python], capture_output=True)
    result = json.loads(heal.output)
    assert {fix["id"] for fix in result["fix"]["applied"]} == FAULTS and result["kernels"]["trials"], result["fix"]
    return heal, min(imports)


def meets_target(python: Path, cpu: str, variables: dict[str, str], rounds: int) -> bool:
    ratios = []
    for _ in range(rounds):
        heal, imported = one_round(python, variables)
        ratios.append(heal.seconds / imported.seconds)
        cpu_ratio = heal.cpu_seconds / imported.cpu_seconds
        print(
            f"{cpu}: heal {heal.seconds:.1f} s = {ratios[-1]:.1f} imports of {imported.seconds:.1f} s; "
            f"CPU time {heal.cpu_seconds:.1f} s = {cpu_ratio:.1f} of {imported.cpu_seconds:.1f} s; {load()}",
            flush=True,
        )
    print(f"{cpu}: median {statistics.median(ratios):.1f} imports (at most {MOST_IMPORTS})")
    return statistics.median(ratios) <= MOST_IMPORTS


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    if not arguments.folder.exists():
        build(arguments.folder)
    python, cpus = arguments.folder.absolute() / "bin/python", {"without bf16": WITHOUT_BF16}
    if {"avx512_bf16", "amx_bf16"} & set(Path("/proc/cpuinfo").read_text().split()):
        cpus["with bf16"] = {}
    else:
        print("with bf16: not measured, since this CPU has no such instructions")
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    with tempfile.TemporaryDirectory() as scratch:
        # A model that was downloaded earlier would be trained too.
        os.environ.update(dict.fromkeys(("XDG_STATE_HOME", "HF_HOME", "HF_HUB_CACHE", "MODELSCOPE_CACHE"), scratch))
        one_round(python, {})
        met = [meets_target(python, cpu, variables, arguments.rounds) for cpu, variables in cpus.items()]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
