"""How fast `check --static` is, as ratios measured side by side.

    python -m benchmarks.check .venv-train/bin/python

The second comparison needs bubblewrap. Exits with 1 when a target is missed.
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
import venv
from pathlib import Path

from tests.support.trees import HARDWARE, card, distribution, stack, write

ROUNDS = 7
CHECK = [sys.executable, "-m", "rocm_doctor", "check", "--static", "--json", "--python"]
SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
REQUIREMENTS = "".join(f'Requires-Dist: other{n}>=1.0\nRequires-Dist: dev{n}; extra == "dev"\n' for n in range(5))


def measure(command: list[str]) -> tuple[float, float]:
    """Seconds, and peak MiB."""
    start = time.perf_counter()
    child = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _pid, status, usage = os.wait4(child.pid, 0)
    assert os.waitstatus_to_exitcode(status) in (0, 1), command
    return time.perf_counter() - start, usage.ru_maxrss / 1024


def side_by_side(*commands: list[str]) -> list[list[float]]:
    """The medians of each command, taken in turns after one round to warm the caches."""
    rounds = [[measure(command) for command in commands] for _ in range(ROUNDS + 1)][1:]
    return [[statistics.median(values) for values in zip(*runs, strict=True)] for runs in zip(*rounds, strict=True)]


def simulated(root: Path, packages: int, partitions: int, tool: str = "") -> list[str]:
    venv.create(root / "venv", symlinks=True)
    files = HARDWARE | stack(f"venv/{SITE}")
    for index in range(packages):
        files |= distribution(f"package{index}", "1.0", f"venv/{SITE}", REQUIREMENTS + "\n" + "Prose. " * 1500)
    for index in range(partitions):
        files |= card(index + 1, bus=3 + index // 8, function=index % 8, target=90402, device=0x74A1)
    write(root, files | {"bin/rocminfo": f"#!/bin/sh\n{tool}"})
    (root / "bin/rocminfo").chmod(0o755)
    mounts = ["--dev-bind", "/", "/", "--bind", f"{root}/sys", "/sys", "--dev", "/dev"]
    mounts += ["--bind", f"{root}/dev/dri", "/dev/dri", "--dev-bind", "/dev/null", "/dev/kfd"]
    return ["bwrap", *mounts, "--setenv", "PATH", f"{root}/bin", *CHECK, f"{root}/venv"]


def main(python: str) -> int:
    (ours, memory), (theirs, _memory) = side_by_side([*CHECK, python], [python, "-m", "torch.utils.collect_env"])
    print(f"check --static {ours:.3f} s, collect_env {theirs:.2f} s: {theirs / ours:.1f} times as fast (target 10)")
    print(f"peak memory {memory:.0f} MiB (target: under 60)")
    with tempfile.TemporaryDirectory() as folder:
        usual, huge = simulated(Path(folder, "a"), 200, 1), simulated(Path(folder, "b"), 2000, 64)
        (small, _memory), (large, _memory) = side_by_side(usual, huge)
        delay = measure(simulated(Path(folder, "c"), 200, 1, "/bin/sleep 600"))[0] - small
    print(f"200 packages, 1 GPU {small:.3f} s; 2,000 and 64 {large:.3f} s: {large / small:.1f} times (target 3)")
    print(f"a hung rocminfo adds {delay:.1f} s (target 5)")
    return int(theirs / ours < 10 or memory >= 60 or large / small > 3 or delay > 5)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1]))
