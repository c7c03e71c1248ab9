"""A pass is reported only for what was seen to hold."""

import json

import pytest
from msgspec.structs import replace

from rocm_doctor.core.findings import Remove
from rocm_doctor.core.models.goal import GoalOfFiles
from rocm_doctor.core.text import size
from rocm_doctor.files.checking import for_files, with_job
from rocm_doctor.files.reader import read_job
from rocm_doctor.logs.log_input import explain_text
from rocm_doctor.machine.diagnosis import Diagnosis, Request, case_of
from rocm_doctor.machine.judging import judge
from rocm_doctor.rules.files.needs import whole_goal
from tests.files.test_jobs import CASE, LLAMA, corrected, problems, written
from tests.support.machines import HEALTHY, diagnosis_of, extension, gpu, machine, package

LOAD = "model = AutoModelForCausalLM.from_pretrained({})\n"
TRAIN = "SFTTrainer(model, args=SFTConfig(per_device_train_batch_size=8, max_length=2048{}), peft_config=lora)\n"
CLONE = "git clone {}https://github.com/hiyouga/LLaMA-Factory.git && pip install -e LLaMA-Factory\n"


def report_of(snapshot=HEALTHY, *paths, here=True, **options):
    request, job = for_files(Request(**options), paths, here=here) if paths else (Request(**options), None)
    case = case_of(snapshot, request)
    return with_job(Diagnosis(case, judge(case)), job) if job else judge(case)


def model_layer(report):
    return next(layer for layer in report.layers if layer.id == "model")


def verdicts(path):
    return [(finding.id, finding.severity) for finding in problems(path)]


@pytest.mark.parametrize("hardware", ["probed", "declared"])
def test_a_model_that_exceeds_the_card_has_no_tick(hardware):
    small = replace(machine(gpus=(gpu(gib=8),)), hardware=hardware)
    assert model_layer(report_of(small, model="google/gemma-4-31B-it")).status == "error"
    default = model_layer(report_of(small))
    assert default.status == "skipped" and "the default model" in default.summary


def test_a_model_outside_the_tables_is_judged_by_its_config(tmp_path, monkeypatch):
    folder = tmp_path / "models--a--big" / "snapshots" / "1"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text(json.dumps(LLAMA))
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    for name in (str(folder), "a/big"):
        assert "gpu-oom" in [error.id for error in report_of(model=name).errors]


def test_the_text_and_the_json_give_one_number(tmp_path):
    script = LOAD.format("'google/gemma-4-E4B-it'") + TRAIN.format(", gradient_checkpointing=False")
    report = report_of(HEALTHY, written(tmp_path, **{"train.py": script}))
    (finding,) = (finding for finding in report.findings if finding.id == "gpu-oom")
    assert size(report.fit.vram_bytes) in finding.message and size(report.fit.vram_bytes) in model_layer(report).summary


def test_weights_that_a_device_map_would_offload_cannot_be_trained(tmp_path):
    load = LOAD.format("'google/gemma-4-31B-it', device_map='auto'")
    assert verdicts(written(tmp_path, **{"a.py": load})) == [("gpu-oom", "warning")]
    assert verdicts(written(tmp_path, **{"a.py": load + TRAIN.format(", fsdp='offload'")})) == [("gpu-oom", "warning")]
    path = written(tmp_path, **{"a.py": load + TRAIN.format("")})
    assert verdicts(path) == [("gpu-oom", "error")] and corrected(path)


@pytest.mark.parametrize(
    ("arguments", "too_large"),
    [
        ("'Qwen/Qwen2.5-72B-Instruct'", True),
        ("'openai/gpt-oss-20b'", True),
        ("'Qwen/Qwen3-32B', quantization_config=chosen()", False),
        ("'Qwen/Qwen3-32B-AWQ'", False),
        ("'Qwen/Qwen3-0.6B'", False),
        ("'a/tiny-random-llama-70b'", False),
    ],
)
def test_an_unseen_model_is_doubted_by_its_name(tmp_path, arguments, too_large):
    assert verdicts(written(tmp_path, **{"a.py": LOAD.format(arguments)})) == [("gpu-oom", "warning")] * too_large


@pytest.mark.parametrize(
    ("name", "text"), [("guide.md", "hello\n"), ("a.py", ""), ("a.yaml", "a: 1\n"), ("a.py", "f(")]
)
def test_nothing_passes_in_a_file_that_was_not_read(tmp_path, name, text):
    report = report_of(HEALTHY, written(tmp_path, **{name: text}), here=False)
    assert report.passed == () and [finding.id for finding in report.findings] == ["code-not-read"]


def test_a_rule_passes_only_where_it_had_something_to_judge(tmp_path):
    passed = report_of(HEALTHY, written(tmp_path, **{"a.sh": "pip install peft\n"}), here=False).passed
    assert "install-replaces-torch" in passed and not {"gpu-oom", "kfd-not-passed"} & set(passed)


@pytest.mark.parametrize(
    ("model", "other", "is_gemma4"),
    [
        ("'HuggingFaceTB/SmolLM2-135M'", "Arguments(output_dir='gemma4-lora')", False),
        ("'a/b'", "print('google/gemma-4-E2B-it')", False),
        ("'/data/gemma4-work/bert'", "", False),
        ("name()", "Arguments(output_dir='gemma-4-E2B', run_name='gemma4')", False),
        ("name()", "print('Unlike gemma4')", False),
        ("names[0]", "names = ['google/gemma-4-E2B-it']", True),
        ("'/data/gemma-4-E2B-it/'", "", True),
    ],
)
def test_only_the_model_makes_a_job_one_of_gemma_4(tmp_path, model, other, is_gemma4):
    path = written(tmp_path, **{"a.py": f"{other}\nAutoModelForSequenceClassification.from_pretrained({model})\n"})
    assert verdicts(path) == [("gemma4-classification-head", "error")] * is_gemma4


@pytest.mark.parametrize(
    ("text", "too_old"),
    [
        ("FROM rocm/pytorch:rocm6.4_ubuntu22.04_py3.10_pytorch\nRUN " + CLONE.format(""), True),
        ("FROM rocm/pytorch:rocm6.4_ubuntu24.04_py3.12_pytorch\nRUN " + CLONE.format(""), False),
        ("FROM rocm/pytorch:rocm6.4_ubuntu22.04_py3.10_pytorch\nRUN " + CLONE.format("-b v0.9.3 "), False),
        ("FROM rocm/pytorch:py3.10\nRUN conda create -n a python=3.11\nRUN " + CLONE.format(""), False),
        ("FROM rocm/pytorch\nRUN conda create -n a python=3.10\nRUN " + CLONE.format(""), True),
    ],
)
def test_a_main_branch_needs_its_python(tmp_path, text, too_old):
    assert (("python-too-old", "error") in verdicts(written(tmp_path, Dockerfile=text))) == too_old


def test_a_job_that_is_forced_onto_the_cpu_is_told(tmp_path):
    call = "TrainingArguments('out', use_cpu=True)\n"
    assert verdicts(written(tmp_path, **{"a.py": call})) == [("trains-on-cpu", "warning")]
    assert verdicts(written(tmp_path, **{"a.py": f"if no_gpu():\n    {call}"})) == []


@pytest.mark.parametrize(
    ("model", "call", "needed"),
    [
        ("google/gemma-4-E2B-it", "SFTTrainer(model)", True),
        ("google/gemma-4-E2B-it", "AutoProcessor.from_pretrained(name)", True),
        ("google/gemma-4-E2B-it", "SFTTrainer(model, processing_class=tokenizer)", False),
        ("HuggingFaceTB/SmolLM2-135M", "SFTTrainer(model)", False),
    ],
)
def test_a_job_that_loads_the_processor_needs_torchvision(tmp_path, model, call, needed):
    path = written(tmp_path, **{"a.py": LOAD.format(repr(model)) + call})
    assert ("torchvision" in whole_goal(read_job([path], CASE.tables))[0].requirements) == needed


@pytest.mark.parametrize("torch", ["2.13.0+rocm7.2", "2.13.0+git1234567"])
def test_what_the_files_need_is_never_removed(torch):
    snapshot = machine(torch={"version": torch}, add=[extension("torchvision", "0.28.0+cu130", "cuda")])

    def may_remove(job):
        (error,) = report_of(snapshot, job=job).errors
        return any(isinstance(action, Remove) or action.removal_will_do for action in error.fix.actions)

    assert may_remove(None) and not may_remove(GoalOfFiles(requirements=("torchvision",)))


@pytest.mark.parametrize(("limit", "level"), [("<=5.5.0", "consent"), ("<6", "safe")])
def test_an_upgrade_that_breaks_a_pin_is_not_called_safe(limit, level):
    added = [package("transformers", "5.5.0"), package("unsloth", "2026.4.1", f"transformers{limit}", "torch")]
    (error,) = diagnosis_of(machine(add=added)).report.errors
    assert (error.fix.level, "unsloth" in error.evidence[-1]) == (level, level == "consent")
    assert "the default model" in error.message and error.evidence[0].startswith("The default recipe requires")


def test_a_missing_torchvision_is_not_sent_to_pypi():
    cause = explain_text("ModuleNotFoundError: No module named 'torchvision'").faults[0]
    assert "the index that torch came from" in cause.repair and "pip install" not in cause.repair


@pytest.mark.parametrize(("library", "too_old"), [("trl", True), ("trl==0.9.6", False)])
def test_an_index_may_be_too_old_for_the_newest_libraries(tmp_path, library, too_old):
    text = f"pip install {library}\npip install -U torch --index-url https://download.pytorch.org/whl/rocm6.0\n"
    report = report_of(machine(driver={"version": None}), written(tmp_path, **{"page.md": text}), here=False)
    assert [finding.id for finding in report.findings] == ["index-too-old"] * too_old
