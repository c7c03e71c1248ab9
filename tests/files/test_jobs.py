import json
import runpy
import statistics
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.files.checking import check_files, judge_job
from rocm_doctor.files.correcting import correct
from rocm_doctor.files.reader import read_job
from rocm_doctor.rules.files.needs import whole_goal
from rocm_doctor.rules.machine.resource_rules import MARGIN
from tests.files.job_samples import FACTORY, FAULTY, LOAD, SOUND
from tests.support.machines import HEALTHY, diagnosis_of

CASE = diagnosis_of(HEALTHY).case
LLAMA = {
    "model_type": "llama", "hidden_size": 8192, "intermediate_size": 28672, "num_hidden_layers": 80,
    "vocab_size": 128256, "num_attention_heads": 64, "num_key_value_heads": 8, "tie_word_embeddings": False,
}  # fmt: skip


def written(folder, **texts):
    for name, text in texts.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder / next(iter(texts))


def problems(*paths):
    return [finding for finding in check_files(paths, CASE) if finding.severity != "info"]


def corrected(path):
    result = correct([path], CASE, lambda finding: True, (), here=True)
    return result.after[str(path)].encoded() if result.after else None


@pytest.mark.parametrize(("name", "text"), SOUND)
def test_a_sound_file_is_left_alone(tmp_path, name, text):
    path = written(tmp_path, **{name: text})
    assert (problems(path), corrected(path)) == ([], None)


@pytest.mark.parametrize(("name", "text", "errors", "correction"), FAULTY)
def test_a_fault_is_found_and_corrected_for_good(tmp_path, name, text, errors, correction):
    path = written(tmp_path, **{name: text})
    assert sorted({finding.id for finding in problems(path) if finding.severity == "error"}) == errors.split()
    path.write_bytes(corrected(path))
    assert correction in path.read_text() and path.read_text().count("# ours") == text.count("# ours")
    assert (problems(path), corrected(path)) == ([], None)


@pytest.mark.parametrize(("name", "text"), [sample[:2] for sample in FAULTY])
def test_a_correction_keeps_the_encoding_and_the_line_ends(tmp_path, name, text):
    def from_windows(plain):
        return plain.replace("\n", "\r\n").encode("utf-8-sig")

    plain = corrected(written(tmp_path, **{name: text})).decode()
    assert corrected(written(tmp_path, **{name: from_windows(text)})) == from_windows(plain)


@settings(max_examples=150)
@given(st.sampled_from([sample[:2] for sample in (*SOUND, *FAULTY)]), st.data())
def test_a_damaged_file_is_refused_or_judged(tmp_path_factory, sample, data):
    name, text = sample
    start = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.sampled_from(["", "\n", "'", '"', "\\", "$", "{", "[", ": ", "&a ", "<<", "模", "\t", "#"]))
    path = written(
        tmp_path_factory.mktemp("damaged"),
        **{name: text[:start] + noise + text[start + data.draw(st.integers(0, 9)) :]},
    )
    try:
        result = correct([path], CASE, lambda finding: True, (), here=True)
    except InputError as error:
        assert name in str(error)
    else:
        assert all(finding.id != "rule-failed" for finding in result.left)


def test_a_command_line_overrides_the_scripts_default(tmp_path):
    script = "p.add_argument('--model', default='google/gemma-4-E2B-it')\nargs = p.parse_args()\n" + LOAD.format(
        "args.model"
    )
    written(tmp_path, **{"train.py": script, "run.sh": "M=google/gemma-4-31B-it\npython train.py --model $M\n"})
    assert problems(tmp_path / "train.py") == []
    assert [(finding.id, "31B" in finding.message) for finding in problems(tmp_path)] == [("gpu-oom", True)]


def test_any_model_with_a_config_is_judged(tmp_path):
    path = written(tmp_path, **{"train.py": LOAD.format("'big'"), "big/config.json": json.dumps(LLAMA)})
    assert read_job([path], CASE.tables).uses[0].size.parameters == pytest.approx(70.55e9, rel=0.01)
    assert [(finding.id, finding.severity) for finding in problems(path)] == [("gpu-oom", "error")]


def test_an_unknown_model_is_skipped_with_a_word(tmp_path):
    findings, skipped = judge_job(read_job([written(tmp_path, **{"a.py": LOAD.format("'a/b-7B'")})], CASE.tables), CASE)
    assert findings == () and any("a/b-7B" in each.reason for each in skipped)


def test_a_folder_survives_a_malformed_member_and_leaves_out_other_hardware(tmp_path):
    written(
        tmp_path,
        **{"a.yaml": "a: [", "Dockerfile.cuda": "FROM pytorch/pytorch", "Dockerfile.rocm": "FROM rocm/pytorch"},
    )
    assert [finding.id for finding in problems(tmp_path)] == ["code-not-read"]


def test_deepspeeds_lenient_json_is_read(tmp_path):
    path = written(tmp_path, **{"ds.json": '{\n\t// ours\n\t"zero_optimization": {"stage": 2,},\n}'})
    assert [(finding.id, finding.location.line) for finding in problems(path)] == [("package-missing", 3)]


def test_the_goal_has_what_can_be_installed_and_names_the_rest(tmp_path):
    listed = "torch==2.4.0\ntransformers==4.50.0\nflash-attn\ngradio<6\n"
    written(tmp_path, **{"requirements.txt": listed, "sft.yaml": FACTORY.format("E4B") + "quantization_bit: 4\n"})
    goal, notes = whole_goal(read_job([tmp_path], CASE.tables))
    assert (goal.model_id, goal.four_bit) == ("google/gemma-4-E4B-it", True)
    assert goal.requirements == ("llamafactory", "bitsandbytes", "gradio<6")
    assert [word in note for word, note in zip(("torch", "4.50.0", "flash-attn"), notes, strict=True)] == [True] * 3


def test_the_estimate_is_near_the_published_runs_and_never_raises_a_false_error():
    ratios = [
        ratio for _title, ratio in runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/memory.py"))["ratios"]()
    ]
    assert len(ratios) >= 10 and statistics.median(abs(ratio - 1) for ratio in ratios) < 0.15
    assert max(ratios) * MARGIN < 1


def test_a_program_that_the_image_runs_is_not_corrected_away(tmp_path):
    text = (
        'FROM rocm/pytorch\nRUN pip install vllm\nENTRYPOINT ["python", "-m", "vllm.entrypoints.openai.api_server"]\n'
    )
    path = written(tmp_path, Dockerfile=text)
    assert problems(path) and corrected(path) is None


def test_an_argument_is_judged_by_the_nearest_pin(tmp_path):
    for name, version in {"old": "4.27.1", "new": "5.27.1"}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "requirements.txt").write_text(f"transformers=={version}\n")
        (tmp_path / name / "train.py").write_text("Trainer(model, tokenizer=tokenizer)\n")
    found = [finding.location.file for finding in problems(tmp_path) if finding.id == "trainer-api-changed"]
    assert found == [str(tmp_path / "new/train.py")]
