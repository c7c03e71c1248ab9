"""Compare the memory estimate with published measurements. Run: python benchmarks/memory.py"""

import statistics
from collections.abc import Iterator
from pathlib import Path

import msgspec

from rocm_doctor.core.models.architecture import architecture_of
from rocm_doctor.core.models.memory_estimate import GPU_RUNTIME_BYTES, estimate
from rocm_doctor.core.text import GIB
from rocm_doctor.models.sizes import counted

PUBLISHED = msgspec.toml.decode(Path(__file__).with_name("published_memory.toml").read_bytes())


def ratios() -> Iterator[tuple[str, float]]:
    """The estimate over the measurement."""
    for run in PUBLISHED["runs"]:
        config = PUBLISHED["models"][run["model"]]
        model = counted(architecture_of(config), tied=config["tie_word_embeddings"])
        model = msgspec.structs.replace(model, expert_parameters=0)  # transformers 4 still quantized the experts.
        settings = {name: run[name] for name in ("method", "batch", "length", "rank")}
        needed = estimate(model, "bf16", four_bit=run["bits"] == 4, **settings).vram_bytes
        title = "{model}, {method}, {bits} bits, {batch} x {length}".format(**run)
        yield title, (needed - GPU_RUNTIME_BYTES * (not run["with_runtime"])) / (run["gib"] * GIB)


if __name__ == "__main__":
    found = list(ratios())
    for title, ratio in found:
        print(f"{ratio - 1:+5.0%}  {title}")
    print(f"{len(found)} runs; median error {statistics.median(abs(ratio - 1) for _title, ratio in found):.0%}")
