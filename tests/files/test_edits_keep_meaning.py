"""What a correction must carry over: the choice of GPUs, the text of strings, and the format of the file."""

import pytest
from ruamel.yaml import YAML

from rocm_doctor.core.errors import InputError
from rocm_doctor.files.checking import judge_job
from rocm_doctor.files.correcting import correct
from rocm_doctor.files.pages.runnable_copy import runnable_copy
from rocm_doctor.files.reader import read_job
from rocm_doctor.files.saved_files import load_text
from tests.files.test_edits import CUDA_IMAGE, after, correction
from tests.files.test_jobs import CASE, problems, written

RESERVED = "deploy: {{resources: {{reservations: {{devices: [{{driver: nvidia, {}}}]}}}}}}"
SECOND_GPU = RESERVED.format('device_ids: ["1"]')


@pytest.mark.parametrize(
    ("options", "chosen"),
    [
        ("--gpus '\"device=2,3\"'", "2,3"),
        ("--gpus=device=1 --runtime=nvidia", "1"),
        ("--gpus 2", "0,1"),
        ('--gpus "device=$GPU"', "$GPU"),
        ("--runtime nvidia -e NVIDIA_VISIBLE_DEVICES=3", "3"),
        ("--device nvidia.com/gpu=1 --device nvidia.com/gpu=2", "1,2"),
        ("--gpus all", None),
        ("--gpus 'all,capabilities=utility'", None),
    ],
)
def test_a_container_keeps_its_gpus(tmp_path, options, chosen):
    words = after(tmp_path, "a.sh", f"docker run {options} {CUDA_IMAGE}\n").split()
    assert [word for word in words if "ROCR" in word] == [f"ROCR_VISIBLE_DEVICES={chosen}"] * bool(chosen)
    assert not any("--gpus" in word or "nvidia" in word for word in words)


@pytest.mark.parametrize("gpus", ["device=GPU-3a23c669", "device=0:1", "$GPUS"])
def test_a_choice_that_rocm_cannot_take_is_left_to_the_user(tmp_path, gpus):
    left = correction(tmp_path, "a.sh", f"docker run --gpus {gpus} {CUDA_IMAGE}\n").left
    assert any(finding.fix and "ROCR_VISIBLE_DEVICES" in finding.fix.summary for finding in left)


@pytest.mark.parametrize(
    ("lines", "environment"),
    [
        (SECOND_GPU, {"ROCR_VISIBLE_DEVICES": "1"}),
        (RESERVED.format("count: 2"), {"ROCR_VISIBLE_DEVICES": "0,1"}),
        (RESERVED.format("count: all"), None),
        (f"environment: *env\n    {SECOND_GPU}", {"A": "b", "ROCR_VISIBLE_DEVICES": "1"}),
        (f"environment:\n      A: b\n    {SECOND_GPU}", {"A": "b", "ROCR_VISIBLE_DEVICES": "1"}),
        (f"environment:\n      - A=b\n    {SECOND_GPU}", ["A=b", "ROCR_VISIBLE_DEVICES=1"]),
    ],
)
def test_a_service_keeps_its_gpus(tmp_path, lines, environment):
    text = f"x-env: &env\n  A: b\nservices:\n  a:\n    image: {CUDA_IMAGE}\n    {lines}\n"
    document = YAML(typ="safe").load(after(tmp_path, "compose.yaml", text))
    assert document["services"]["a"].get("environment") == environment
    assert "deploy" not in document["services"]["a"] and document["x-env"] == {"A": "b"}


def copied(folder, name, text, output):
    path = written(folder, **{name: text})
    return runnable_copy(path, load_text(path), folder / output).decode()


@pytest.mark.parametrize("numbered", [False, True])
def test_a_pasted_string_keeps_what_looks_like_clutter(tmp_path, numbered):
    code = 'import os\nPROMPT = """Answer.\n复制\n1\npython\n1. Be brief.\n2. Be right.\n>>> 1 + 1\n"""\nprint(PROMPT)'
    shown = "\n".join(f"{n} {line}" if numbered else line for n, line in enumerate(code.split("\n"), 1))
    assert copied(tmp_path, "a.md", f"训练\npython\n复制代码\n{shown}\n完成。\n", "b.py") == code + "\n"


def test_a_copy_is_not_named_as_another_format(tmp_path):
    with pytest.raises(InputError, match="keeps its format"):
        copied(tmp_path, "a.py", "import os\n", "b.ipynb")
    assert copied(tmp_path, "a.py", "import os\n", "a.py.new") == "import os\n"


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (
            'AutoModel.from_pretrained("google/gemma-4-E2B", use_flash_attention_2=True)',
            'AutoModel.from_pretrained("google/gemma-4-E2B", )',
        ),
        (
            "AutoModel.from_pretrained(m, use_flash_attention_2=True)",
            'AutoModel.from_pretrained(m, attn_implementation="flash_attention_2")',
        ),
        (
            "AutoModel.from_pretrained(m, use_auth_token=t, quantization_config=q)",
            "AutoModel.from_pretrained(m, token=t, quantization_config=q)",
        ),
        ("Pipeline.from_pretrained(m, use_auth_token=t)", None),
        (
            "t = SFTTrainer(m)\nt.tokenizer.save(t.tokenizer)",
            "t = SFTTrainer(m)\nt.processing_class.save(t.processing_class)",
        ),
        ("a = SFTConfig(max_seq_length=9)\nf(a.max_seq_length)", "a = SFTConfig(max_length=9)\nf(a.max_length)"),
        ("a = SFTConfig()\na.max_seq_length = 9\nf(a.max_seq_length)", None),
        ("t = MyTrainer(m)\nt.tokenizer.save()", None),
    ],
)
def test_what_transformers_removed_is_replaced(tmp_path, old, new):
    assert after(tmp_path, "a.py", old) == (new or old)


@pytest.mark.parametrize("parsing", ["a = p.parse_args()", "a, rest = p.parse_known_args()"])
def test_options_are_followed_under_any_name(tmp_path, parsing):
    text = f'p.add_argument("--model", default="google/gemma-4-31B-it")\n{parsing}\nAutoModel.from_pretrained(a.model)'
    assert "gpu-oom" in [finding.id for finding in problems(written(tmp_path, **{"a.py": text}))]


def test_memory_is_said_not_to_be_judged_for_a_model_without_a_name(tmp_path):
    job = read_job([written(tmp_path, **{"a.py": "AutoModel.from_pretrained(input())"})], CASE.tables)
    assert "gpu-oom" in [skipped.id for skipped in judge_job(job, CASE)[1]]


def training(model="E4B", batch="16", more="", between=""):
    return (
        f'model = AutoModelForCausalLM.from_pretrained("google/gemma-4-{model}-it")\n'
        f"args = SFTConfig(per_device_train_batch_size={batch}, max_length=2048{more})\n"
        f"{between}\nSFTTrainer(model, args=args, peft_config=lora)\n"
    )


def found(folder, name, text):
    return [finding.id for finding in problems(written(folder, **{name: text}))]


@pytest.mark.parametrize("others", [{}, {"b.sh": "python t.py --bs 1\n", "c.sh": "python t.py --acc 4\n"}])
def test_no_launch_gets_another_effective_batch(tmp_path, others):
    options = 'p.add_argument("--bs", default=16)\np.add_argument("--acc", default=1)\n'
    script = options + training(batch="opts.bs", more=", gradient_accumulation_steps=opts.acc")
    written(tmp_path, **{"t.py": script, "a.sh": "python t.py --bs 8\n"}, **others)
    result = correct([tmp_path], CASE, lambda finding: True, (), here=False)
    assert not result.after and "gpu-oom" in [finding.id for finding in result.left]


@pytest.mark.parametrize(
    ("model", "line", "is_edited"),
    [
        ("E4B", "args.learning_rate = 1e-5 * args.per_device_train_batch_size", False),
        ("E4B", "print(args.per_device_train_batch_size)", True),
        ("E4B", "rows = args.per_device_train_batch_size * args.gradient_accumulation_steps", True),
        ("31B", 'model = model.to("cuda", dtype=torch.bfloat16)', False),
        ("31B", "def save(): model.merge_and_unload()", False),
        ("31B", 'model = model.to("cuda")', True),
    ],
)
def test_memory_is_not_saved_at_the_cost_of_a_later_line(tmp_path, model, line, is_edited):
    result = correction(tmp_path, "a.py", training(model, between=line))
    assert bool(result.after) == is_edited and ("gpu-oom" in [finding.id for finding in result.left]) != is_edited


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "model_name_or_path: m\nstage: sft\ntf32: true\nbf16: ${tf32}\n"),
        ("Dockerfile", f"FROM {CUDA_IMAGE}\nRUN conda install -y ffmpeg\n"),
        (
            "a.sh",
            "if command -v nvidia-smi >/dev/null; then\n docker run --gpus all pytorch/pytorch\nelse\n rocm-smi\nfi\n",
        ),
        ("a.py", 'C = {"t": {"tf32": True}}\nC["t"]["tf32"] = False\nTrainingArguments(**C["t"])'),
        ("a.py", 'C = {"t": {"no_cuda": True}}\nTrainingArguments(**C["t"])\nx = C["t"]["no_cuda"]'),
    ],
)
def test_what_others_rely_on_stays(tmp_path, name, text):
    assert after(tmp_path, name, text) == text


@pytest.mark.parametrize(
    ("name", "text", "fault"),
    [
        ("a.py", 'C = {"t": {"tf32": True}}\nTrainingArguments(**C["t"])', "cuda-only-option"),
        ("a.py", 'C = {"t": {"tf32": True}}\nC["t"]["seed"] = 1\nTrainingArguments(**C["t"])', "cuda-only-option"),
        ("a.py", "class Config:\n    bs = 16\n" + training(batch="Config.bs"), "gpu-oom"),
        ("a.py", training().replace("SFT", "GRPO").replace("max_length", "max_completion_length"), "gpu-oom"),
        (
            "a.py",
            "if torch.cuda.get_device_capability()[0] >= 8: attn = 'flash_attention_2'\nelse: attn = 'eager'\n"
            "AutoModel.from_pretrained('google/gemma-4-E2B-it', attn_implementation=attn)",
            "flash-attn-head-dim",
        ),
        (
            "a.sh",
            "python src/train.py --model_name_or_path google/gemma-4-E4B-it --stage sft --do_train "
            "--finetuning_type full --per_device_train_batch_size 4",
            "gpu-oom",
        ),
    ],
)
def test_a_setting_is_judged_however_it_is_handed_on(tmp_path, name, text, fault):
    assert fault in found(tmp_path, name, text)


def test_a_model_that_is_loaded_into_ram_needs_no_vram(tmp_path):
    assert not found(tmp_path, "a.py", "AutoModel.from_pretrained('google/gemma-4-31B-it', device_map='cpu')")


def test_processes_are_not_passed_without_a_count_of_gpus(tmp_path):
    job = read_job([written(tmp_path, **{"a.sh": "torchrun --nproc_per_node 8 t.py"})], CASE.tables, here=False)
    assert "too-few-gpus" in [skipped.id for skipped in judge_job(job, CASE)[1]]


@pytest.mark.parametrize(
    ("other", "values"),
    [
        ("from train import FAST", (True, False)),
        ("import train\nbf16 = train.FAST", (True, False)),
        ("FAST = 1", (False, "FAST")),
    ],
)
def test_a_constant_that_another_module_imports_keeps_its_value(tmp_path, other, values):
    (tmp_path / "infer.py").write_text(other)
    script = "FAST = {}\nTrainingArguments(tf32={})\n"
    assert after(tmp_path, "train.py", script.format(True, "FAST")) == script.format(*values)


def test_a_model_that_is_loaded_partly_in_ram_is_judged_so(tmp_path):
    script = 'model = savings.load_partly_in_ram(AutoModelForCausalLM, "google/gemma-4-E4B-it", "cuda")\n'
    (use,) = read_job([written(tmp_path, **{"train.py": script})], CASE.tables).uses
    assert (use.model, use.partly_in_ram) == ("google/gemma-4-E4B-it", True)
