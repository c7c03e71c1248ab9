"""The samples are model-written in the tools' formats. Real captures are read where a folder of them is at hand."""

import csv
import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_doctor.core.machine.snapshot import ToolGpu, ToolReading
from rocm_doctor.core.text import GIB, MIB
from rocm_doctor.probes.hardware import parse_kfd_node
from rocm_doctor.probes.tool_output import parse_amd_smi, parse_rocm_smi, parse_rocminfo

PARSERS = {"rocminfo": parse_rocminfo, "rocm-smi": parse_rocm_smi, "amd-smi": parse_amd_smi}
CAPTURES = Path(__file__).parents[3] / "shared/bench/captures"


def agent(number, name, kind):
    return (
        f"*******\nAgent {number}   \n*******\n  Name:   {name}  \n  Marketing Name:   Radeon thing  \n"
        f"  Device Type:   {kind}  \n  Cacheline Size:  64(0x40)\n  Pool Info:\n    Pool 1\n"
        "      Segment:   GLOBAL; FLAGS: COARSE GRAINED\n      Size:   16777216(0x1000000) KB\n"
    )


CARD = {"Card Series": "Radeon thing", "GFX Version": "gfx11001", "VIS_VRAM Total Memory (B)": "1"}
ASIC = {"market_name": "Radeon thing", "target_graphics_version": "gfx1101"}
SAMPLES = [
    ("rocminfo", "\x1b[37mROCk module is loaded\x1b[0m\n" + agent(1, "Ryzen", "CPU") + agent(2, "gfx1101", "GPU") + agent(3, "aie2", "DSP")),
    ("rocm-smi", "WARNING: low power\n" + json.dumps({"card0": CARD | {"VRAM Total Memory (B)": str(16 * GIB)}, "system": {}})),
    ("rocm-smi", f"GPU[0]\t: Card series: Radeon thing\nGPU[0]\t: GFX Version: gfx1101\nGPU[0] : VRAM Total Memory (B): {16 * GIB}"),
    ("amd-smi", "CPU: 0\nGPU: 0\n  MARKET_NAME: Radeon thing\n  TARGET_GRAPHICS_VERSION: gfx1101\n  VRAM:\n    SIZE: 16384 MB\n"),
    ("amd-smi", json.dumps({"gpu_data": [{"gpu": 0, "asic": ASIC, "vram": {"size": {"value": 16384, "unit": "MB"}}}]})),
]  # fmt: skip


@pytest.mark.parametrize(("tool", "text"), SAMPLES)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_each_format_gives_the_same_gpu(tool, text, newline):
    expected = ToolReading(gpus=(ToolGpu(gfx="gfx1101", name="Radeon thing", vram_bytes=16 * GIB),))
    assert PARSERS[tool](text.replace("\n", newline)) == expected


@pytest.mark.parametrize(("printed", "gfx"), [("gfx9010", "gfx90a"), ("gfx942", "gfx942"), ("gfx1030", "gfx1030")])
def test_rocm_smis_spelling_of_a_target(printed, gfx):
    assert parse_rocm_smi(json.dumps({"card0": {"GFX Version": printed}})).gpus[0].gfx == gfx


def test_a_failure_is_read_whatever_the_exit_status():
    assert parse_rocm_smi("cat: no file\nERROR:root:Driver not initialized\n").error.endswith("not initialized")


@given(st.sampled_from(SAMPLES), st.integers(0, 600), st.text(max_size=30), st.integers(0, 600))
def test_damaged_output_invents_no_gpus(sample, start, noise, end):
    for parse in PARSERS.values():
        assert len(parse(sample[1][:start] + noise + sample[1][max(start, end) :]).gpus) <= 1


def captures():
    rows = csv.DictReader((CAPTURES / "INDEX.csv").read_text().splitlines()) if CAPTURES.exists() else []
    return [pytest.param(row, id=row["file"]) for row in rows if row["tool"] != "collect_env"]


@pytest.mark.parametrize("row", captures())
def test_real_captures(row):
    text = (CAPTURES / row["file"]).read_text()
    if row["tool"] == "kfd":
        gpus = list(filter(None, [parse_kfd_node(text)]))
    else:
        reading = PARSERS[row["tool"]](text)
        gpus = reading.gpus
        assert bool(reading.error) == ("/fail-" in row["file"])
        assert not row["command"].startswith("amd-smi version") or f"rocm{reading.rocm}" in row["file"]
    assert len(gpus) == int(row["expected_gpu_count"] or 0)
    assert ";".join(dict.fromkeys(gpu.gfx for gpu in gpus if gpu.gfx)) == row["expected_gfx"]
    assert ";".join(str(gpu.vram_bytes // MIB) for gpu in gpus if gpu.vram_bytes) == row["expected_vram_mib"]
