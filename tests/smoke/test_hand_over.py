"""A real run on a user's rows: what it reports, and the folder that it leaves (D1, D4, D5)."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.smoke_run.outputs.text import result_lines
from rocm_doctor.smoke_run.plan import SmokeOptions
from rocm_doctor.smoke_run.saved_evaluation import evaluate_again
from tests.smoke.hub import Hub
from tests.smoke.support import finding_ids, gates_with, jsonl, write_files

pytestmark = pytest.mark.slow
TOPICS = {"billing": "invoice", "login": "password", "```\n$base": "parcel"}
ASK = """
import json
print(json.dumps([ask(one["text"], one["earlier"]) for one in json.loads({answers!r})]))
model = transformers.AutoModelForCausalLM.from_pretrained("merged", dtype=DTYPE)
model.generation_config = base.generation_config
print(json.dumps([ask(one["text"], one["earlier"]) for one in json.loads({answers!r})]))
"""


def tickets(folder):
    rows = (
        {"text": f"  ticket {n} is about my {word}", "label": label}
        for n in range(50)
        for label, word in TOPICS.items()
    )
    return write_files(folder, {"tickets.jsonl": jsonl(rows)}) / "tickets.jsonl"


def chats(folder):
    def turns(n):
        said = ["be brief", "hello", "hi", f"double {n}", f"that makes {2 * n} in all"]
        return [{"role": r, "content": c} for r, c in zip(["system", *["user", "assistant"] * 2], said, strict=True)]

    return write_files(folder, {"chats.jsonl": jsonl({"messages": turns(n)} for n in range(60))}) / "chats.jsonl"


def texts(folder):
    return (
        write_files(folder, {"notes.txt": "".join(f"note {n} says that all is well\n" for n in range(60))})
        / "notes.txt"
    )


def card_answers(folder, result, python, adapter="adapter"):
    """Those of the adapter, and those of the merged model."""
    card = (folder / adapter / "README.md").read_text()
    code = "\n".join(block for _fence, block in re.findall(r"(?ms)^(`{3,})python\n(.*?)^\1$", card))
    answers = json.dumps([{"text": one.text, "earlier": one.earlier} for one in result.answers])
    run = subprocess.run([python, "-c", code + ASK.format(answers=answers)], cwd=folder, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    return [json.loads(line) for line in run.stdout.splitlines()[-2:]]


def test_the_folder_works_on_another_machine(smoke, cpu_machine, training_python, warm_python, tmp_path, monkeypatch):
    built = Path(smoke(data=tickets(tmp_path), steps=3).folder, "model")
    recipe = 'version = 1\nrequirements = []\nmodel = "me/base"\n[data]\nsystem = "One of: {labels}"\n'
    write_files(tmp_path, {"mine.toml": recipe + "[training]\nlearning_rate = 4e-3\nsteps = 80"})
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        hub.repositories = {"me/base": {file.name: file.read_bytes() for file in built.iterdir()}}
        result = smoke(recipe="mine.toml", data=tickets(tmp_path), download=True, output=tmp_path / "out")
        assert result.passed and "One of: ```\n$base, billing, login" in result.prompt
        assert {one.after for one in result.answers} == set(TOPICS) != {one.before for one in result.answers}

        moved = Path(shutil.move(tmp_path / "out", tmp_path / "else where"))
        shutil.rmtree(tmp_path / "hf")
        monkeypatch.setenv("HF_HOME", str(tmp_path / "other-cache"))
        assert json.loads((moved / "adapter/adapter_config.json").read_text())["base_model_name_or_path"] == "me/base"
        assert not [f for f in (moved / "adapter").iterdir() if str(tmp_path).encode() in f.read_bytes()]
        with pytest.raises(DoctorError, match="me/base is not on this machine"):
            evaluate_again(moved, SmokeOptions(), cpu_machine)
        assert card_answers(moved, result, training_python) == [[one.after for one in result.answers]] * 2

        env = os.environ | {"OMP_NUM_THREADS": "1"}
        subprocess.run([training_python, moved / "train.py"], check=True, env=env, cwd="/")
        hub.shutdown()
    same = "from safetensors.torch import load_file as load; import torch; torch.testing.assert_close("
    same += "*(load(f'{name}/adapter_model.safetensors') for name in ('adapter', 'trained')), atol=1e-4, rtol=0)"
    subprocess.run([warm_python, "-c", same], check=True, cwd=moved)

    record = (moved / "run.json").read_bytes()
    scored = evaluate_again(moved / "trained", SmokeOptions(), cpu_machine)
    assert scored.passed and (scored.after.accuracy, scored.answers) == (result.after.accuracy, result.answers)
    assert {"gradients-correct", "finite", "adapters-trained"}.isdisjoint(gates_with("passed", scored))
    assert scored.folder == str(moved / "trained-scores") and (moved / "run.json").read_bytes() == record
    assert "ADAPTER = 'trained'" in (moved / "trained/README.md").read_text()
    assert len(gates_with("passed", evaluate_again(moved, SmokeOptions(), cpu_machine))) == 9


@pytest.mark.parametrize("rows", [chats, texts])
def test_the_card_asks_free_form_rows_as_the_run_did(smoke, warm_python, tmp_path, rows):
    result = smoke(data=rows(tmp_path), steps=30)
    assert (
        result.passed and result.loss_margin and len(result.answers) == 3 and all(one.after for one in result.answers)
    )
    moved = Path(shutil.move(result.folder, tmp_path / "moved"))
    card = (moved / "adapter/README.md").read_text()
    assert ("be brief" in result.prompt, card.count("be brief")) == ((True, 2) if rows is chats else (False, 0))
    assert card_answers(moved, result, warm_python)[0] == [one.after for one in result.answers]


def test_a_class_of_long_texts_keeps_its_share_and_every_row_is_accounted_for(smoke, quick_recipe, tmp_path):
    rows = [{"text": f"{n} " + ("bad " * 40 if n % 2 else "fine"), "label": ("pos", "neg")[n % 2]} for n in range(3000)]
    file = write_files(tmp_path, {"reviews.jsonl": jsonl(rows)}) / "reviews.jsonl"
    result = smoke(recipe=quick_recipe(training="shortest = 0.55\nmax_length = 40", test_rows=60), data=file)

    for one, cut in zip(result.rows.classes, (54, 0), strict=True):
        assert (one.read, one.trained, one.tested, one.cut) == (1500, 24, 30, cut)
        assert one.left_out == {"too-long": 661, "not-reached": 785}
    report = "\n".join(line.text for line in result_lines(result))
    assert "(neg: 661; pos: 661)" in report and "Expected" in report and "Rows cut to fit 40 tokens: 54" in report


def test_cut_answers_are_told_before_the_model_is_loaded(smoke, quick_recipe, tmp_path):
    rows = [
        {"prompt": f"count {n}", "completion": " ".join(map(str, range(n, 99 if n < 9 else n + 1)))} for n in range(40)
    ]
    file, events = write_files(tmp_path, {"rows.jsonl": jsonl(rows)}) / "rows.jsonl", []
    result = smoke(recipe=quick_recipe(training="max_length = 64"), data=file, on_event=events.append)
    ((phase, warning),) = ((event.phase, warning) for event in events for warning in event.warnings)
    assert (phase, warning.id) == ("import", "answers-truncated") and "in 9 of 40 rows" in warning.message
    assert "answers-truncated" in finding_ids(result)
