"""Ordering, judging and showing a run, from a saved record with one fact changed."""

import dataclasses
import json
import os
import shutil
from html.parser import HTMLParser

import pytest
from click.testing import CliRunner

from rocm_doctor.cli import cli
from rocm_doctor.cli.progress_bar import status
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.runs.scores import predictions, score
from rocm_doctor.recipes.trainer.protocol import Evaluation, Hardware
from rocm_doctor.reports.documents import to_json
from rocm_doctor.smoke_run.outputs.report_page import html_page
from rocm_doctor.smoke_run.outputs.saved_run import load_record, runs_folder, saved_runs
from rocm_doctor.smoke_run.outputs.text import result_lines
from rocm_doctor.smoke_run.outputs.training_script import training_script
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import result_of
from tests.smoke.support import FIXTURES, finding_ids, gates_with, write_files


@pytest.fixture
def record(tmp_path):
    shutil.copy(FIXTURES / "run-v1.json", tmp_path / "run.json")
    return load_record(tmp_path)


def answering(record, right, invalid=0):
    """The first rows are answered rightly, the last ones with no label, and the rest wrongly."""
    wrong = ["fear" if truth == "joy" else "joy" for truth in record.truths]
    return record.truths[:right] + wrong[right : len(wrong) - invalid] + ["?"] * invalid


def test_a_version_1_run_still_passes_and_has_the_documented_fields(record):
    document = json.loads(to_json(result_of(record)))
    assert (document["schema"], document["verdict"], document["model_type"]) == (1, "pass", "gemma4")
    assert {"recipe", "device", "dtype", "seconds"} < set(document) and all(
        gate["passed"] for gate in document["gates"]
    )
    assert {"accuracy", "macro_f1", "invalid"} < set(document["before"]) & set(document["after"])


@pytest.mark.parametrize(("text", "words"), [('{"version": 2}', "newer rocm-doctor"), ('{"vers', "truncated")])
def test_a_newer_or_damaged_run_is_refused(tmp_path, text, words):
    with pytest.raises(InputError, match=words):
        load_record(write_files(tmp_path, {"run.json": text}))


@pytest.mark.parametrize(
    ("before", "after", "invalid", "failed"),
    [
        (0, 51, 0, ["accuracy"]),  # Above the majority's 40 of 240, but within its sampling error.
        (0, 52, 0, []),
        (200, 180, 0, ["accuracy"]),
        (200, 198, 0, []),
        (0, 200, 12, []),
        (0, 200, 13, ["valid-answers"]),
    ],
)
def test_answers_are_judged_against_the_majority_and_the_start(record, before, after, invalid, failed):
    observed = record.observed
    observed.before.answers, observed.after.answers = answering(record, before), answering(record, after, invalid)
    observed.reloaded = dataclasses.replace(observed.reloaded, answers=observed.after.answers[:28])
    assert gates_with("failed", result_of(record)) == failed


def test_a_pretrained_model_that_does_not_learn_points_at_the_data(record):
    record.job, record.data = dataclasses.replace(record.job, build_tiny=False), "mine.csv"
    record.observed.after.losses = record.observed.before.losses
    assert result_of(record).outcome == "failed" and "look at the data" in result_of(record).summary


def test_a_reloaded_adapter_must_give_the_same_answers(record):
    record.observed.reloaded = dataclasses.replace(record.observed.reloaded, answers=answering(record, 0)[:28])
    assert gates_with("failed", result_of(record)) == ["adapter-reloads"]


def test_failing_to_learn_is_excused_only_by_too_few_steps_or_a_random_model_on_real_data(record):
    record.observed.after.losses = record.observed.before.losses
    assert result_of(record).outcome == "failed"
    record.data = "mine.csv"
    assert finding_ids(result_of(record)) == ["smoke-model-too-small"]
    record.min_steps = 1000
    assert (result_of(record).outcome, finding_ids(result_of(record))) == ("undecided", ["smoke-too-short"])
    record.observed.trained.unchanged.append("lora_A")
    assert gates_with("failed", result_of(record)) == ["adapters-trained", "loss-fell"]


@pytest.mark.parametrize(
    ("expected", "device", "backend", "passed", "not_proven"),
    [
        ("amd-gpu", "cuda", "rocm", True, 2),
        ("amd-gpu", "cpu", "rocm", False, 0),
        ("amd-gpu", "cuda", "cuda", False, 0),
        ("any-gpu", "cuda", "cuda", True, 3),
        ("any-gpu", "cpu", "cpu", False, 0),
    ],
)
def test_the_device_must_be_the_expected_one(record, expected, device, backend, passed, not_proven):
    record.expected, record.observed.hardware = expected, Hardware(device, "Card", backend)
    result = result_of(record)
    assert (result.passed, len(result.not_proven), "on Card" in result.summary) == (passed, not_proven, passed)


@pytest.mark.parametrize(
    ("device", "transformers", "said"), [("cuda", "5.27.1", True), ("cpu", "5.27.1", False), ("cuda", "5.5.2", False)]
)
def test_the_hub_kernels_that_a_script_would_get_are_not_proven(record, device, transformers, said):
    record.expected = "cpu" if device == "cpu" else "amd-gpu"
    record.observed.hardware = Hardware(device, "Card", "rocm")
    record.observed.versions = {"transformers": transformers}
    result = result_of(record)
    assert (result.passed, any("USE_HUB_KERNELS=0" in line for line in result.not_proven)) == (True, said)


def test_an_answer_counts_when_it_names_a_label_as_a_word():
    answers = ["**Joy**.", "enjoy", "not spam", "spam!", "是好的", "10", "1", "-1", ""]
    labels = ["joy", "spam", "not spam", "好", "1", "-1"]
    assert predictions(answers, labels) == ["joy", None, "not spam", "spam", "好", None, "1", "-1", None]


def test_scores_match_a_worked_example():
    scores = score(Evaluation(4, ["a", "b", "b", "?"], [1.0], 1.0, 0.05), ["a", "a", "b", "b"], ["a", "b", "c"])
    assert (scores.accuracy, scores.macro_f1, scores.invalid, scores.latency_ms) == (0.5, 0.5833, 1, 50.0)


def test_the_plain_report_has_the_gates_both_tables_and_the_verdict(record):
    text = "\n".join(line.text for line in result_lines(result_of(record)))
    assert text.count("✓") == 9 and "Macro-F1" in text and "Label \\ answer" in text and "tokens per second" in text
    assert text.index("PASSED") < text.index("Not proven")


def test_the_page_stands_alone_and_keeps_a_label_as_text(record):
    record.job.labels.append("<script src=x>")
    tags, parser = [], HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := html_page(result_of(record)))
    assert "&lt;script src=x&gt;" in page and not any({"src", "href"} & set(attributes) for _, attributes in tags)
    (curve,) = (attributes["points"] for tag, attributes in tags if tag == "polyline")
    assert len(curve.split()) == len(record.observed.losses)


def test_the_script_keeps_a_prompt_as_text_and_has_the_settings_that_worked(record):
    system = '"""\n$model \\ import os'
    record.job = dataclasses.replace(record.job, system=system, gpu=True, dtype="fp16", four_bit=True)
    record.gpu_mask = "1"
    compile(script := training_script(record), "train.py", "exec")
    for words in (f"SYSTEM = {system!r}", "dtype='fp16'", "four_bit=True", "'HIP_VISIBLE_DEVICES': '1'"):
        assert words in script


def test_progress_shows_steps_loss_memory_and_time():
    event = SmokeProgress(
        recipe="r", phase="train", done=2, total=4, losses=(2, 0), memory_bytes=1 << 30, seconds_left=9
    )
    assert status(event) == "2/4  █▁ loss 0.00  1.0 GiB  9 s left"


def test_the_recipes_are_listed():
    assert len(json.loads(CliRunner().invoke(cli, ["smoke", "--list", "--json"]).stdout)["recipes"]) == 5


def test_the_report_shows_the_baseline_the_uncertainty_and_a_class_that_is_lost(record):
    assert not finding_ids(result_of(record))
    record.observed.after.answers = ["joy" if truth == "fear" else truth for truth in record.truths]
    record.observed.reloaded = dataclasses.replace(record.observed.reloaded, answers=[])
    result = result_of(record)
    assert (result.baseline.accuracy, result.after.accuracy_interval) == (0.1667, (0.781, 0.8752))
    assert (result.after.recall["fear"], result.after.recall["joy"]) == (0, 1)
    assert [(f.id, f.evidence) for f in result.findings] == [("class-never-predicted", ("fear: 0 of 40 right",))]
    assert "never answers fear" in result.not_proven[0] and "between 0.78 and 0.88" in html_page(result)


def test_pruning_keeps_the_newest_run_and_the_last_that_passed():
    for number, files in enumerate([["train.py"], ["train.py"], [], []]):
        folder = write_files(runs_folder() / str(number), dict.fromkeys(["run.json", *files], ""))
        os.utime(folder / "run.json", (number, number))
    assert "To go ahead" in CliRunner().invoke(cli, ["smoke", "--prune"]).output and len(saved_runs()) == 4
    assert CliRunner().invoke(cli, ["smoke", "--prune", "--yes"]).exit_code == 0
    assert [folder.name for folder in saved_runs()] == ["1", "3"]
