"""How reliable, fast and well estimated the smoke run is.

    python -m benchmarks.smoke tiny PYTHON [--oldest]
    python -m benchmarks.smoke smollm2 PYTHON DATA-FOLDER
    python -m benchmarks.smoke full-size PYTHON

PYTHON has the training stack. --oldest lays the oldest stack that trains Gemma 4 over it, in a scratch folder.
full-size writes a random checkpoint of 10 GB there. Exits with 1 when a target is missed.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import psutil

from rocm_doctor.core.models.memory_estimate import estimate
from rocm_doctor.core.models.recipe import DEFAULT
from rocm_doctor.core.text import size
from rocm_doctor.rows.sentences import built_in
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.tables.recipes import BUILT_IN, load_recipe

SEEDS = 10
OLDEST = (
    "transformers==5.5.2", "peft==0.19.0", "trl==1.0.0", "huggingface_hub==1.5.0", "tokenizers==0.22.2",
    "datasets==4.7.0", "httpx", "httpcore", "certifi", "requests", "urllib3", "charset_normalizer",
)  # fmt: skip
BUILD_E2B = """
import sys, torch, transformers
sys.path.append(sys.argv[2])
from trainer.tiny import make_tokenizer

text = dict(
    hidden_size=1536, intermediate_size=6144, num_hidden_layers=35, num_kv_shared_layers=20, use_double_wide_mlp=True,
    layer_types=(["sliding_attention"] * 4 + ["full_attention"]) * 7,
    num_key_value_heads=1, final_logit_softcapping=30.0,
)
config = transformers.Gemma4Config(text_config=text, vision_config={"use_clipped_linears": True}, audio_config={})
model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
model.save_pretrained(sys.argv[1], max_shard_size="2GB")
make_tokenizer(sys.stdin).save_pretrained(sys.argv[1])
"""


def timed(*command: str | Path) -> tuple[float, str]:
    start = time.perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode in (0, 1), done.stderr
    return time.perf_counter() - start, done.stdout


def smoke(python: str, output: Path, *options: str | Path) -> tuple[float, dict]:
    command = (sys.executable, "-m", "rocm_doctor", "smoke", "--json", "--python", python, "--output", output)
    seconds, document = timed(*command, *options)
    return seconds, json.loads(document)


def load() -> str:
    return f"load {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores"


def tiny(arguments: argparse.Namespace, scratch: Path) -> bool:
    python, importing = arguments.python, ("-c", "from trl import SFTTrainer")
    if arguments.oldest:
        pip = (python, "-m", "pip", "install", "--quiet", "--no-deps", "--target", scratch / "oldest")
        subprocess.run([*pip, *OLDEST], check=True)
        os.environ["PYTHONPATH"] = str(scratch / "oldest")
    timed(python, *importing)  # Warms the disk cache.
    ratios, passed = [], 0
    for seed in range(SEEDS):
        baseline, _ = timed(python, *importing)
        seconds, result = smoke(python, scratch / str(seed), "--recipe", "gemma4-tiny", "--seed", str(seed))
        ratios.append(seconds / baseline)
        passed += result["verdict"] == "pass" and result["after"]["accuracy"] >= 0.9
        print(
            f"seed {seed}: {result['verdict']}, accuracy {result['after']['accuracy']}, "
            f"{seconds:.1f} s = {ratios[-1]:.1f} imports of {baseline:.1f} s, {load()}",
            flush=True,
        )
    print(result["versions"])
    print(f"{passed} of {SEEDS} passed; median {statistics.median(ratios):.1f}, worst {max(ratios):.1f} (at most 6)")
    return passed == SEEDS and max(ratios) <= 6


def smollm2(arguments: argparse.Namespace, scratch: Path) -> bool:
    _, result = smoke(arguments.python, scratch, "--recipe", "smollm2-emotion", "--data", arguments.data, "--download")
    print(f"{result['verdict']} in {result['seconds']} s (at most 300), {size(result['peak_ram_bytes'])}, {load()}")
    for name in ("before", "after", "training"):
        print(f"{name}: {result[name]}")
    return result["verdict"] == "pass" and result["seconds"] <= 300 and result["after"]["accuracy"] >= 0.75


def largest_allocation() -> int:
    """Among our descendants: the resident memory that no file backs."""
    with contextlib.suppress(psutil.Error):
        uses = [child.memory_info() for child in psutil.Process().children(recursive=True)]
        return max((use.rss - use.shared for use in uses), default=0)
    return 0


def full_size(arguments: argparse.Namespace, scratch: Path) -> bool:
    """gemma4-emotion with one short row a step: without bf16 hardware a CPU takes seconds for each token."""
    needs = estimate(load_tables().models[load_recipe(DEFAULT).model], "bf16")
    texts = "\n".join(f"{row.prompt}\n{row.completion}" for row in built_in(1, 0, free_form=False).train)
    build = [arguments.python, "-B", "-c", BUILD_E2B, scratch / "model", str(BUILT_IN)]
    subprocess.run(build, input=texts, text=True, check=True)
    general = (BUILT_IN / f"{DEFAULT}.toml").read_text().partition("[data]")[0]
    recipe = scratch / "one-row.toml"
    recipe.write_text(f"{general}[data]\ntest_rows = 4\n[training]\nbatch = 1\ncheckpointing = true\n")
    options = ("--recipe", recipe, "--model", scratch / "model", "--dtype", "bf16", "--steps", "3", "--budget", "3600")
    with ThreadPoolExecutor(1) as pool:
        running, allocated = pool.submit(smoke, arguments.python, scratch / "run", *options), 0
        while not wait([running], 0.05).done:
            allocated = max(allocated, largest_allocation())
    _, result = running.result()
    for gate in result["gates"]:
        print(f"{gate['id']}: {gate['status']}, {gate['detail']}")
    weights = sum(file.stat().st_size for file in (scratch / "model").glob("*.safetensors"))
    if result["peak_vram_bytes"]:
        pairs = {"VRAM": (needs.vram_bytes, result["peak_vram_bytes"])}
    else:  # A GPU would hold all the weights, where the CPU maps only those that it reads.
        pairs = {
            "RAM": (needs.cpu_ram_bytes, result["peak_ram_bytes"]),
            "VRAM, against all the weights plus the CPU's allocations": (needs.vram_bytes, weights + allocated),
        }
    print(f"{result['outcome']} in {result['seconds']} s on {result['device']}, {load()}")
    for name, (expected, peak) in pairs.items():
        print(f"{name}: peak {size(peak)}, estimate {size(expected)}, {expected / peak - 1:+.0%} (at most 20%)")
    return result["outcome"] != "failed" and all(abs(expected / peak - 1) <= 0.2 for expected, peak in pairs.values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    commands = parser.add_subparsers(required=True)
    parsers = {}
    for measure in (tiny, smollm2, full_size):
        parsers[measure] = commands.add_parser(measure.__name__.replace("_", "-"))
        parsers[measure].add_argument("python")
        parsers[measure].set_defaults(measure=measure)
    parsers[tiny].add_argument("--oldest", action="store_true")
    parsers[smollm2].add_argument("data")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not arguments.measure(arguments, Path(scratch)))


if __name__ == "__main__":
    main()
