"""Tutorials as they are pasted from web pages."""

import ast
import json
import re
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.files.correcting import correct
from rocm_doctor.files.excerpt import Unit
from rocm_doctor.files.formats.guides import guide_blocks
from rocm_doctor.files.pages.runnable_copy import runnable_copy
from rocm_doctor.files.reader import read_job
from tests.files.test_jobs import CASE, problems, written

COMMANDS = """# 安装依赖
pip install torch --index-url https://download.pytorch.org/whl/cu121
# 其他的库
pip install peft \\
  trl"""
LOADING = """from transformers import AutoModelForCausalLM, TrainingArguments
name = "google/gemma-4-2b"  # 换成自己的模型
model = AutoModelForCausalLM.from_pretrained(name)"""
TRAINING = """args = TrainingArguments(
    output_dir="out",
    learning_rate=2e-4,  # 学习率
    overwrite_output_dir=True,
    evaluation_strategy="epoch",
    logging_steps=5,
    seed=123,
    bf16=True,
)
for row in ["a", "b"]:
    print(row)"""
PAGE = "AMD 微调\n1. 安装\n先装好：\n{}\n2. 加载模型\n这一步需要联网。\n{}\n最后设置参数：\n{}\n这样就完成了。\n"
FAULTS = ["torch-cuda-build", "trainer-api-changed", "trainer-api-changed", "unknown-model"]


def numbered(form):
    return lambda code: "\n".join(form.format(*pair) for pair in enumerate(code.splitlines(), 1))


def column(code):
    return [str(number) for number in range(1, code.count("\n") + 2)]


PASTINGS = {
    "fenced": lambda code: f"```\n{code}\n```",
    "plain": lambda code: code,
    "indented": lambda code: re.sub(r"(?m)^", "    ", code),
    "double-spaced": lambda code: code.replace("\n", "\n\n"),
    "numbers-glued": numbered("{}{}"),
    "numbers-right": numbered("{:>3} {}"),
    "numbers-left": numbered("{:<4}{}"),
    "numbers-dotted": numbered("{}. {}"),
    "numbers-barred": numbered("{:02} | {}"),
    "numbers-tabbed": numbered("{}\t{}"),
    "numbers-between": numbered("{}\n{}"),
    "numbers-below": lambda code: "\n".join([code, "AI写代码", "python", "运行", *column(code)]),
    "numbers-in-a-row": lambda code: f"{code}\n{''.join(column(code))}",
    "numbers-fenced": lambda code: f"```\n{numbered('{} {}')(code)}\n```",
    "buttons": lambda code: f"python\nCopy code\n{code}\n复制",
    "buttons-between": lambda code: code.replace("\n", "\n复制代码\n"),
    "buttons-glued": lambda code: f"bash复制代码{code}",
    "hard-spaces": lambda code: code.replace(" ", "\xa0"),
    "curly-quotes": lambda code: re.sub(r'"(.*?)"', r"“\1”", code),
    "one-line": lambda code: " ".join(code.split()) + "接下来看看结果。",
}


def page(pasting):
    return PAGE.format(*map(PASTINGS[pasting], (COMMANDS, LOADING, TRAINING)))


def copy_of(path, name):
    result = correct([path], CASE, lambda finding: True, (), here=True)
    copy = path.with_name(name)
    copy.write_bytes(runnable_copy(path, (result.before | result.after)[str(path)], copy))
    return copy


@pytest.mark.parametrize("pasting", PASTINGS)
def test_a_pasted_page_has_the_faults_of_its_code_and_gives_the_same_script(tmp_path, pasting):
    path, clean = written(tmp_path, **{"page.md": page(pasting)}), written(tmp_path, **{"a.md": page("fenced")})
    found = problems(path)
    assert sorted(finding.id for finding in found) == FAULTS
    lines = [path.read_text().splitlines()[finding.location.line - 1] for finding in found]
    assert all(word in line for word, line in zip(("cu121", "4-2b", "overwrite", "evaluation"), lines, strict=True))
    script, expected = (ast.dump(ast.parse(copy_of(each, "copy.py").read_text())) for each in (path, clean))
    assert script == expected and "eval_strategy" in script


@pytest.mark.parametrize("name", ["page.txt", "page.py", "page.sh"])
def test_a_page_is_known_under_the_name_of_another_kind(tmp_path, name):
    assert sorted(finding.id for finding in problems(written(tmp_path, **{name: page("buttons")}))) == FAULTS


@pytest.mark.parametrize("pasting", ["numbers-dotted", "numbers-below", "buttons-glued", "one-line"])
def test_each_form_of_the_copy_is_sound(tmp_path, pasting):
    path = written(tmp_path, **{"page.md": page(pasting)})
    script, notebook, text = (copy_of(path, f"copy.{suffix}") for suffix in ("sh", "ipynb", "md"))
    assert [problems(copy) for copy in (script, notebook, text)] == [[], [], []]
    assert subprocess.run(["bash", "-n", script], check=False).returncode == 0 and "+rocm" in script.read_text()
    assert json.loads(notebook.read_text())["cells"][0]["source"][0] == "%%bash\n"
    prose = re.sub(r"(?s)```.*?```", "", text.read_text()).replace("接下来看看结果。", "")
    assert prose.split() == PAGE.replace("{}", "").split()


@pytest.mark.parametrize(
    "text",
    [
        "pip install torch 会装上 CUDA 版本。",
        "pip install torch==2.1.0会覆盖原来的版本",
        "pip install -U torch will replace the build that you have",
        "pip install -U torch, for example, breaks it.",
        "# pip install -U torch",
        "# 不要运行 pip install -U torch",
        "import the weights and train",
        "with the following settings (see below):",
        "TrainOutput(global_step=10, training_loss=1.2)",
        "LoRA(Low-Rank)\nloss = 0.53\nfp16=True 表示半精度",
        'Traceback (most recent call last):\n  File "a.py", line 1, in <module>\n    import flash_attn',
    ],
)
def test_prose_and_output_are_not_code(tmp_path, text):
    job = read_job([written(tmp_path, **{"page.md": text})], CASE.tables)
    assert (job.commands, job.needs, job.calls) == ([], [], []) and "no code" in job.passed_over[0][1]


@pytest.mark.parametrize("lead", ["错误示例：", "Never do this:", "For ROCm see below.\nNVIDIA"])
def test_a_bad_example_or_other_hardware_is_neither_judged_nor_run(tmp_path, lead):
    path = written(tmp_path, **{"page.md": f"{lead}\npip install -U torch\n\nOn AMD, go on:\nrocm-smi\n"})
    assert problems(path) == [] and "\n# pip install -U torch\n" in copy_of(path, "copy.sh").read_text()


@pytest.mark.parametrize(
    "code", ["def f(x):\nprint(x)", "import os for x in y: print(x) print(y)", "import osimport rex = f()"]
)
def test_code_that_lost_its_shape_is_named_and_never_guessed(tmp_path, code):
    path = written(tmp_path, **{"page.md": f"代码如下：\n{code}\n"})
    assert read_job([path], CASE.tables).passed_over[0][0].endswith("page.md:2")
    with pytest.raises(InputError, match="line 2"):
        copy_of(path, "copy.py")


def test_a_copy_supplies_what_the_page_takes_for_granted(tmp_path):
    text = "model = AutoModelForCausalLM.from_pretrained('a/b', dtype=torch.half)\n然后：\nprint(tokenizer('x'))\n"
    lines = copy_of(written(tmp_path, **{"page.md": text}), "copy.py").read_text().splitlines()
    assert {line.partition("  #")[0] for line in lines if "leaves" in line} == {
        "import torch",
        "from transformers import AutoModelForCausalLM",
        "from transformers import AutoTokenizer",
        "tokenizer = AutoTokenizer.from_pretrained('a/b')",
    }


def test_configurations_and_dockerfiles_are_found(tmp_path):
    text = "配置：\nbase_model: a/b\nadapter: lora\ntf32: true\n镜像：\nFROM pytorch/pytorch:2\nRUN pip install peft\n"
    assert {finding.id for finding in problems(written(tmp_path, **{"page.md": text}))} == {
        "cuda-only-option",
        "torch-cuda-build",
    }


@settings(max_examples=150)
@given(st.sampled_from(sorted(PASTINGS)), st.data())
def test_a_damaged_page_keeps_each_line_at_its_place(pasting, data):
    text = page(pasting)
    start = data.draw(st.integers(0, len(text)))
    noise = data.draw(st.sampled_from(["", "\n", "'", '"', "\\", "#", "(", ")", "1", "模", "\n1\n", "\r"]))
    text = text[:start] + noise + text[start + data.draw(st.integers(0, 30)) :]
    plain = text.translate(str.maketrans("“”\xa0", '"" '))
    for block in guide_blocks(Unit(str(Path("a.md")), None, text).excerpt()):
        for line, at in zip(block.code.lines, block.code.starts, strict=True):
            assert plain.startswith(line.translate(str.maketrans("“”", '""')), at)


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ("pip install peftpip install trl", "pip install peft\npip install trl"),
        ("(base) me@box:~$ pip install peft\nCollecting peft", "pip install peft"),
        (">>> import torch\n>>> torch.ones(1)\ntensor", "import torch\ntorch.ones(1)"),
        ("rank = 8\nconfig = f(rank)", "rank = 8\nconfig = f(rank)"),
        ("def f():\n# 注释\n    return 1\n结束", "def f():\n# 注释\n    return 1"),
    ],
)
def test_the_code_is_taken_whole_and_alone(text, code):
    assert [block.code.text for block in guide_blocks(Unit("a.md", None, text).excerpt())] == [code]


def test_a_broken_script_is_no_page(tmp_path):
    text = '"""\n说明\n1. 甲\n2. 乙\n"""\nprint(\n'
    path = written(tmp_path, **{"a.py": text})
    assert [finding.id for finding in problems(path)] == ["code-not-read"] and copy_of(path, "b.py").read_text() == text


def test_a_script_is_read_in_the_encoding_that_it_declares(tmp_path):
    path = written(tmp_path, **{"a.py": "# coding: koi8-r\nprint('да')\n".encode("koi8-r")})
    assert [text for text, _place in read_job([path], CASE.tables).strings] == ["да"]
