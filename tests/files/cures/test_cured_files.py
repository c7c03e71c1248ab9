"""A cure reaches the place where the fault is written: a module, a cell, a configuration or a flag."""

import json
import shlex

import pytest

from rocm_doctor.core.findings import NewSetting
from rocm_doctor.core.runs.job_record import Schedule, SourceLine
from rocm_doctor.core.runs.job_steps import TrainedModel, Update
from rocm_doctor.files.ipynb import cells_of
from tests.support.cures import marked, propose

PARSER = "args = HfArgumentParser(TrainingArguments).parse_args_into_dataclasses()\n"
YAML = "model_name_or_path: m  # base\nstage: sft\noutput_dir: out\n"
FACTS = {
    "answers-truncated": {"settings": [NewSetting(("max_length", "cutoff_len"), 128, seen=30)]},
    "nan-precision": {"model": TrainedModel("", precision="float16")},
    "gpu-oom": {"schedule": Schedule(9, trainer="llamafactory", settings={"per_device_train_batch_size": 2})},
    "user-code": {
        "error": "Some keys are not used by the HfArgumentParser: ['evaluation_strategy', '--save_safetensors']"
    },
}


def test_a_module_behind_a_shell_script_keeps_its_line_ends(tmp_path):
    before, after = marked("def fit(opt):\r\n    é = 1; opt.step()⟦→; opt.zero_grad()⟧\r\n    opt.é()\r\n")
    files = {"go.sh": "torchrun --nproc-per-node 2 t.py\n", "t.py": "from lib import loop\n", "lib/loop.py": before}
    (found,) = propose(tmp_path, "gradients-not-cleared", files, "bash go.sh", lines={"step": ".step("})
    assert found.contents == {str(tmp_path / "lib/loop.py"): after.encode()}


def test_a_cure_builds_on_the_edits_that_were_kept(tmp_path):
    held = {str(tmp_path / "t.py"): b"import data\nmodel.half()\n", str(tmp_path / "data.py"): b"LIMIT = 30\n"}
    files = {"t.py": "import data\n", "data.py": ""}
    (found,) = propose(tmp_path, "answers-truncated", files, held=held, **FACTS["answers-truncated"])
    assert found.contents == held | {str(tmp_path / "data.py"): b"LIMIT = 128\n"}


def test_a_statement_moves_to_another_cell(tmp_path):
    sources = ["!nvidia-smi\nopt = AdamW(m.parameters())\nx = 1", "%%time\nm = get_peft_model(m, c)"]
    text = json.dumps({"nbformat": 4, "cells": [{"cell_type": "code", "source": source} for source in sources]})
    line = SourceLine("optimizer", "t.ipynb, cell 1", 2, "opt = AdamW(m.parameters())")
    update = Update(1, "", 1, 1, 0, outside=["lora_A"])
    (found,) = propose(tmp_path, "nothing-learns", {"t.ipynb": text}, "t.ipynb", line=line, update=update)
    cells = cells_of(found.contents[str(tmp_path / "t.ipynb")].decode(), "t.ipynb")
    assert [cell.text for cell in cells] == ["!nvidia-smi\nx = 1", f"{sources[1]}\n{line.text}"]


@pytest.mark.parametrize(
    ("fault", "flags"),
    [
        ("answers-truncated", "--max_length ⟦30→128⟧ --seed 30"),
        ("nan-precision", "--⟦fp16→bf16⟧ --torch_dtype=⟦→b⟧float16"),
        ("user-code", "--⟦evaluation→eval⟧_strategy epoch⟦ --save_safetensors True→⟧ --seed 1"),
        ("gpu-oom", "--per_device_train_batch_size ⟦2→1 --gradient_accumulation_steps 2⟧"),
    ],
)
def test_flags_that_a_parser_of_dataclasses_reads(tmp_path, fault, flags):
    before, after = marked(f"python t.py {flags}")
    found = propose(tmp_path, fault, {"t.py": PARSER}, before, **FACTS[fault])
    assert (shlex.join(found[0].words), found[0].contents) == (after, {})


@pytest.mark.parametrize("command", ["llamafactory-cli train t.yaml", "python t.py --config t.yaml"])
@pytest.mark.parametrize(
    ("fault", "keys"),
    [
        ("answers-truncated", "cutoff_len: ⟦30→128⟧  # tokens\n"),
        ("nan-precision", "⟦fp16→bf16⟧: true\n"),
        ("user-code", "⟦evaluation→eval⟧_strategy: steps\n"),
        ("gpu-oom", "per_device_train_batch_size: ⟦2→1\ngradient_accumulation_steps: 2⟧\n"),
    ],
)
def test_a_configuration(tmp_path, command, fault, keys):
    before, after = marked(YAML + keys)
    found = propose(tmp_path, fault, {"t.py": PARSER, "t.yaml": before}, command, **FACTS[fault])
    assert found[0].contents == {str(tmp_path / "t.yaml"): after.encode()}
