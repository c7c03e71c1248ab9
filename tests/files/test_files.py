import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.findings import Location
from rocm_doctor.files.checking import check_files
from rocm_doctor.recipes.trainer.protocol import TEXT_PROJECTIONS
from rocm_doctor.rules.pages import pages
from tests.support.machines import HEALTHY, diagnosis_of, gpu, machine, package

GEMMA = 'MODEL = "google/gemma-4-E2B-it"\n'
ROCM = "https://download.pytorch.org/whl/rocm"
RDNA4 = machine(gpus=(gpu("gfx1201"),))


def notebook(*cells):
    return json.dumps({"cells": [{"cell_type": "code", "source": cell.splitlines(keepends=True)} for cell in cells]})


@pytest.fixture(scope="module")
def findings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tutorial")

    def read(text, name="t.ipynb", snapshot=HEALTHY):
        content = notebook(text) if name == "t.ipynb" else text
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        found = check_files([folder / name], diagnosis_of(snapshot).case)
        assert all(finding.id in pages() for finding in found)
        return found

    return read


@pytest.fixture(scope="module")
def ids(findings):
    return lambda *given, **named: [finding.id for finding in findings(*given, **named)]


@pytest.mark.parametrize(
    "cell",
    [
        "!pip install -U torch",
        "%pip install -qU transformers torch",
        "pip install torch==2.4.0",
        "!pip install torchvision",
        "!pip install vllm",
        "!uv pip install --upgrade peft",
        "!pip install --force-reinstall accelerate",
        "!pip uninstall -y torch\n!pip install torch",
        "!pip uninstall -y torch && pip install peft",
        "!{sys.executable} -m pip install --upgrade torch -i https://mirror.example/simple",
        "!pip install torch==2.9.1 --index-url https://download.pytorch.org/whl/cu128",
        f"!pip install -U torch --extra-index-url {ROCM}7.2",
        "%%bash\ncd /tmp\npython3 -m pip install \\\n  -U torch",
        "%%capture\nif colab:\n    !pip install \\\n      -U torch\nx = 1",
        "import os\nos.system('pip install -U torch')",
        "subprocess.check_call([sys.executable, '-m', 'pip', 'install', '-U', 'torch'])",
        "%%writefile requirements.txt\ntorch<2.5",
        "%%shell\npip install -U torch",
        "%%script bash\npip install -U torch",
        "!python -mpip install -U torch",
        '!bash -c "pip install -U torch"',
        "!pip\xa0install -U\xa0torch",
        "!conda install -y pytorch-cuda=12.4 -c nvidia",
    ],
)
def test_a_line_that_replaces_torch(ids, cell):
    assert ids(cell) == ["install-replaces-torch"]


@pytest.mark.parametrize(
    "cell",
    [
        "!pip install torch transformers",
        '!pip install "torch>=2.6" "transformers>=5.5.2" 2>&1 > /dev/null',
        "!pip install -U transformers peft trl  # not -U torch",
        "!pip install --no-deps vllm",
        f"!pip install -U torch torchvision --index-url {ROCM}7.2",
        f"!pip uninstall -y torch\n!pip install torch --index-url={ROCM}7.2\n!pip install torch peft",
        "!pip install -U torch -i $INDEX",
        "!pip install torch==2.15.0 --index-url https://download.pytorch.org/whl/rocm12.0",
        "!pip install 'torch==2.1; python_version < \"3.9\"'",
        "!echo pip install -U torch",
        "# !pip install -U torch\nprint('pip install -U torch')",
        "same = (a\n  != b)\nrest = (a\n  % b)",
        "%%html\n<b>pip install -U torch</b>",
        "",
    ],
)
def test_a_line_that_keeps_torch(ids, cell):
    assert ids(cell) == []


@pytest.mark.parametrize(
    ("line", "reason"),
    [(f"torch --index-url {ROCM}6.2", "no kernels for gfx1201"), (f"torch -i {ROCM}5.4.2/", "older than every")],
)
def test_an_index_too_old_for_the_gpu(findings, line, reason):
    [finding] = findings(f"!pip install -U {line}", snapshot=RDNA4)
    assert finding.id == "index-too-old" and reason in finding.message
    assert finding.fix.commands[0].startswith("pip install ") and "+rocm" in finding.fix.commands[0]


def test_the_same_index_suits_an_older_gpu(ids):
    line = f"!pip install -U torch --index-url {ROCM}6.3"
    assert (ids(line), ids(line, snapshot=RDNA4)) == ([], ["index-too-old"])


def test_unquoted_limits(findings):
    [finding] = findings("!pip install transformers>=5.5.2 peft>=0.19,<1 'trl>=1' datasets<6")
    assert finding.fix.summary == 'Write "transformers>=5.5.2" "peft>=0.19,<1" "datasets<6"'


def test_uv_uninstall_yes(ids):
    assert (ids("!uv pip uninstall -y timm"), ids("!pip uninstall -y timm")) == (["uv-uninstall-yes"], [])


def test_a_requirements_file_and_those_it_includes(findings, tmp_path):
    (tmp_path / "more.txt").write_text(f"-r {tmp_path}/more.txt\nnumpy\ntorch==2.4.0 \\\n  --hash=sha256:00\n")
    [finding] = findings(f"transformers>=5.5  # fine\n-r {tmp_path}/more.txt\n", "requirements.txt")
    assert (finding.id, finding.location) == ("install-replaces-torch", Location(f"{tmp_path}/more.txt", 3))


@pytest.mark.parametrize(
    ("code", "advice"),
    [
        ("TrainingArguments('out', evaluation_strategy='steps')", "eval_strategy="),
        ("trl.SFTConfig(warmup_ratio=0.03)", "warmup_steps="),
        ("SFTConfig(max_seq_length=256)", "max_length="),
        ("SFTTrainer(model, tokenizer=tokenizer)", "processing_class="),
        ("from trl import SFTConfig as Config\nConfig(overwrite_output_dir=True)", "Remove overwrite_output_dir"),
        ("settings = dict(group_by_length=True)\nSFTConfig(**settings)", "train_sampling_strategy="),
    ],
)
def test_a_removed_argument(findings, code, advice):
    [finding] = findings(code, "train.py")
    assert (finding.id, finding.severity) == ("trainer-api-changed", "error") and advice in finding.fix.summary


def test_a_removed_argument_is_judged_by_the_version_that_will_run(findings):
    def severities(install, snapshot):
        return [found.severity for found in findings(f"{install}\nSFTConfig(warmup_ratio=0.1)", snapshot=snapshot)]

    older = machine(add=[package("transformers", "5.14.1")])
    assert severities("", older) == ["info"]
    assert severities("!pip install -U transformers", older) == ["error"]
    assert severities("!pip install transformers==5.5.2", HEALTHY) == []
    assert severities("!pip install 'transformers<5.15'", HEALTHY) == []
    assert severities("", machine(without=["transformers"])) == ["warning"]


@pytest.mark.parametrize(
    ("code", "expected"),
    [
        ('load("google/gemma-4-4b-it")', [("unknown-model", "error")]),
        ("!python tune.py --model=google/gemma-4-2b", [("unknown-model", "error")]),
        ('load("google/gemma-4-9b-it")', [("unknown-model", "warning")]),
        ('load("google/gemma-4-e4b-it"), load("google/gemma-4-31B"), load("google/gemma-3-4b-it")', []),
        (f"{GEMMA}LoraConfig(target_modules=['q_proj', 'v_proj'])", [("peft-gemma4-target", "error")]),
        (f"{GEMMA}T = ['q_proj.linear']\nLoraConfig(target_modules=T)", [("peft-gemma4-target", "error")]),
        (
            f"{GEMMA}LoraConfig(target_modules=['q_proj'], exclude_modules=['vision_tower', 'audio_tower'])",
            [("peft-gemma4-target", "error")],
        ),
        (f"{GEMMA}LoraConfig(target_modules='all-linear')", [("peft-gemma4-target", "warning")]),
        (f"{GEMMA}LoraConfig(target_modules=['q_proj'], exclude_modules='.*_tower.*')", []),
        (f"{GEMMA}LoraConfig(target_modules={TEXT_PROJECTIONS!r})", []),
        (f"{GEMMA}LoraConfig(target_modules=find_layers(model))", []),
        (f"{GEMMA}LoraConfig(target_modules='(.*)*(.*)*x')", []),
        (f"{GEMMA}Gemma4ForCausalLM.from_pretrained(MODEL)\nLoraConfig(target_modules=['q_proj'])", []),
        ("'''Not for gemma-4.'''\nload('google/gemma-3-4b-it')\nLoraConfig(target_modules=['q_proj'])", []),
        (f"{GEMMA}AutoModelForSequenceClassification.from_pretrained(M)", [("gemma4-classification-head", "error")]),
        ("AutoModelForSequenceClassification.from_pretrained('bert')", []),
        (f"{GEMMA}SFTConfig(checkpointing={{'use_reentrant': True}})", [("reentrant-checkpointing", "error")]),
        (f"{GEMMA}SFTConfig(checkpointing={{'use_reentrant': False}})", []),
        ("pipeline('text-generation', tokenizer=tokenizer)", []),
        ("def broken(:", [("code-not-read", "warning")]),
    ],
)  # fmt: skip
def test_training_code(findings, code, expected):
    assert [(finding.id, finding.severity) for finding in findings(code)] == expected


@pytest.mark.parametrize(
    "code",
    [
        "SFTConfig(bf16=True)",
        "SFTConfig(bf16=torch.cuda.is_bf16_supported())",
        "load(dtype=torch.bfloat16)",
        "DTYPE = torch.bfloat16 if torch.cuda.is_bf16_supported() else torch.float16\nload(torch_dtype=DTYPE)",
    ],
)
def test_bf16_is_judged_by_the_gpu(ids, code):
    assert (ids(code), ids(code, snapshot=machine(gpus=(gpu("gfx1030"),)))) == ([], ["bf16-emulated"])


def test_4bit_is_judged_by_the_gpu(ids):
    code = "BitsAndBytesConfig(load_in_4bit=True)"
    new, old = (machine(gpus=(gpu(gfx),), add=[package("bitsandbytes", "0.50.0")]) for gfx in ("gfx1100", "gfx906"))
    assert (ids(code, snapshot=new), ids(code, snapshot=old)) == ([], ["bnb-rocm-binary"])


def test_a_finding_has_its_file_cell_and_line(findings):
    cells = notebook(GEMMA, "!pip install peft\nconfig = LoraConfig(\n    target_modules=['q_proj'],\n)")
    [finding] = findings(cells, "tutorial.ipynb")
    assert (Path(finding.location.file).name, finding.location.cell, finding.location.line) == ("tutorial.ipynb", 2, 3)
    assert finding.evidence[0].endswith("tutorial.ipynb, cell 2, line 3: target_modules=['q_proj'],")


@pytest.mark.parametrize(
    ("encoding", "newline"), [("utf-8-sig", "\r\n"), ("cp1252", "\n"), ("utf-8", "\r"), ("utf-16", "\r\n")]
)
def test_a_file_is_read_however_it_was_saved(findings, encoding, newline):
    text = f"# café{newline}SFTConfig({newline}  max_seq_length=1){newline}"
    assert [finding.location.line for finding in findings(text.encode(encoding), "saved.py")] == [3]


def test_an_attached_requirements_file_is_followed(ids, tmp_path):
    (tmp_path / "req.txt").write_text("torch==2.4.0\n")
    assert ids(f"!pip install -r{tmp_path}/req.txt") == ["install-replaces-torch"]


def test_nan_in_an_output_is_still_a_notebook(ids):
    cell = {"cell_type": "code", "source": "!pip install -U torch", "outputs": [{"data": {"x": float("nan")}}]}
    assert ids(json.dumps({"cells": [cell]}), "nan.ipynb") == ["install-replaces-torch"]


def test_nothing_is_run(findings, tmp_path):
    findings(f"open({str(tmp_path / 'a')!r}, 'w')\n!touch {tmp_path}/b")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("bad.ipynb", "{", "not a Jupyter notebook"),
        ("notes.pdf", "", "not a .py"),
        ("binary.txt", b"\x7fELF" + bytes(50), "not UTF-8"),
        ("Dockerfile", "FROM ubuntu\nthis is prose\n", "line 2 of"),
        ("sft.yaml", "stage: sft\nlora: [1\n", "line 3 of"),
        ("pyproject.toml", "[project]\ndependencies = 3\n", "line 2 of"),
        ("big.py", "#" * (3 << 20), "larger than 2 MiB"),
    ],
    ids=["json", "suffix", "binary", "dockerfile", "yaml", "toml", "size"],
)
def test_a_file_that_cannot_be_read_is_refused(findings, name, content, words):
    with pytest.raises(InputError, match=words):
        findings(content, name)


WORDS = [
    "!pip",
    "uv",
    "install",
    "uninstall",
    "-r",
    "-i",
    "torch",
    ">=",
    "<",
    "2",
    "'",
    "\\",
    "\n",
    "%%",
    "(",
    "&&",
    "=",
]


@given(st.lists(st.sampled_from(WORDS) | st.text(max_size=3), max_size=14))
def test_any_cell_is_read_without_a_crash(findings, words):
    assert all(finding.location.cell == 1 for finding in findings("!pip install " + " ".join(words)))
