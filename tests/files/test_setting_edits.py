"""A setting that a run's finding wants changed becomes an edit where its place is certain."""

import json
import shlex

import pytest

from rocm_doctor.core.findings import Finding, Fix, Location, NewSetting
from rocm_doctor.files.setting_edits import edited_job, with_edits
from rocm_doctor.reports.lines import finding_lines

LONGER = NewSetting(("max_length", "cutoff_len"), 512, seen=30)
FEWER = NewSetting(("save_total_limit",), 3, beside=("save_steps", "output_dir"))
NO_BOS = NewSetting(("add_special_tokens",), False, beside=("padding",), on_its_line=True)
OPTION = "p.add_argument('--length', default=64)\nargs = p.parse_args()\nSFTConfig(max_length=args.length)\n"
YAML = "model_name_or_path: m\nstage: sft\nfinetuning_type: lora\ncutoff_len: 30  # short\n"


def notebook(source):
    return json.dumps({"nbformat": 4, "cells": [{"cell_type": "code", "source": source}]})


@pytest.fixture
def edit(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line, name, text, new):
        (tmp_path / name).write_text(text)
        (tmp_path / "go.sh").write_text("torchrun --nproc-per-node 2 t.py\n")
        words, fix = shlex.split(line), Fix("manual", "Change it.", settings=(new,))
        (found,) = with_edits([Finding("x", "error", "", fix=fix, location=Location(name, 2))], words, str(tmp_path))
        command, files = edited_job(words, str(tmp_path), found.fix.edits)
        assert (tmp_path / name).read_text() == text
        return found, shlex.join(command), files.get(str(tmp_path / name), text.encode()).decode()

    return run


@pytest.mark.parametrize(
    ("line", "name", "text", "new", "old", "written"),
    [
        ("python t.py", "t.py", "SFTConfig(max_length=30)\ngenerate(max_length=99)\n", LONGER, "30", "512"),
        ("bash go.sh", "t.py", "LIMIT = 30\nSFTConfig(max_length=LIMIT)\n", LONGER, "30", "512"),
        ("t.ipynb", "t.ipynb", notebook("SFTConfig(max_length=30)"), LONGER, "30", "512"),
        ("llamafactory-cli train t.yaml", "t.yaml", YAML, LONGER, "30", "512"),
        ("t.py", "t.py", "SFTConfig(output_dir='o', save_steps=2)\n", FEWER, "=2", "=2, save_total_limit=3"),
        ("t.py", "t.py", "Collator(padding=1)\ntok(x, padding=2)\n", NO_BOS, "=2", "=2, add_special_tokens=False"),
        ("t.py", "t.py", "SFTConfig(fp16=True, seed=1)\n", NewSetting(("fp16",)), "fp16=True, ", ""),
    ],
)
def test_a_setting_is_changed_added_or_dropped(edit, line, name, text, new, old, written):
    found, command, result = edit(line, name, text, new)
    assert (command, result) == (line, text.replace(old, written))
    assert [shown.text[4] for shown in list(finding_lines(found))[-2:]] == ["-", "+"]


@pytest.mark.parametrize("line", ["python t.py --length 30", "llamafactory-cli train t.yaml cutoff_len=30"])
def test_a_flag_is_changed_in_the_command_and_its_secrets_are_not_shown(edit, line):
    name, text = ("t.py", OPTION) if "t.py" in line else ("t.yaml", YAML.replace("30", "64"))
    found, command, result = edit(f"{line} --hf_token hunter2", name, text, LONGER)
    assert (command, result) == (f"{line} --hf_token hunter2".replace("30", "512"), text)
    assert "512" in found.fix.diff[-1] and "hunter2" not in repr(found)


@pytest.mark.parametrize(
    ("text", "new"),
    [
        ("SFTConfig(max_length=30)\ngenerate(max_length=30)\n", LONGER),
        ("SFTConfig(max_length=64)\n", LONGER),
        ("SFTConfig(max_length=limit())\n", LONGER),
        ("if small():\n    SFTConfig(max_length=30)\n", LONGER),
        ("SFTConfig(save_steps=2, **more())\n", FEWER),
        ("Collator(padding=True)\ntok(x)\n", NO_BOS),
        ("SFTConfig(max_length=30\n", LONGER),
    ],
)
def test_a_place_that_is_not_certain_is_left_alone(edit, text, new):
    found, _command, result = edit("python t.py", "t.py", text, new)
    assert (found.fix.edits, found.fix.diff, result) == ((), (), text)
