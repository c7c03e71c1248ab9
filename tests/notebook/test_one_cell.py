"""From the README's one cell to a trained adapter, in Chinese, in a real kernel on the real broken environment."""

import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.notebooks import started
from tests.support.trees import write

ROOT = Path(__file__).parents[2]
TRAIN = """
import peft, safetensors.torch, torch, transformers
base = transformers.AutoModelForCausalLM.from_pretrained("run/gemma4-tiny/model")
model = peft.PeftModel.from_pretrained(base, ADAPTER, is_trainable=True)
optimizer, tokens, losses = torch.optim.AdamW(model.parameters(), 1e-3), torch.arange(5, 25)[None], []
for step in range(5):
    losses.append(model(input_ids=tokens, labels=tokens).loss)
    losses[-1].backward(); optimizer.step(); optimizer.zero_grad()
assert losses[-1] < losses[0]
model.save_pretrained("mine")
theirs, mine = (safetensors.torch.load_file(f"{folder}/adapter_model.safetensors") for folder in (ADAPTER, "mine"))
assert any(weight.any() and not weight.equal(mine[name]) for name, weight in theirs.items() if "lora_B" in name)
"""


def cell_of(readme):
    return re.search(r"```\w*\n(%run .*?)\n```", (ROOT / readme).read_text(encoding="utf-8"), re.DOTALL)[1]


def packages_of(python):
    listed = subprocess.run([python, "-m", "pip", "list", "--format=json"], capture_output=True, check=True).stdout
    return {package["name"].lower().replace("_", "-"): package["version"] for package in json.loads(listed)}


def test_both_readmes_have_the_same_cell():
    assert cell_of("README.zh-CN.md") == cell_of("README.md") + " --lang zh"


@pytest.mark.slow
def test_from_the_chinese_readme_to_a_trained_adapter(broken, tmp_path_factory):
    subprocess.run([broken, "-m", "pip", "install", "--quiet", "--no-compile", "ipykernel"], check=True)
    before, cell = packages_of(broken), cell_of("README.zh-CN.md")
    home, folder = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("kernel")
    (home / "rocm-doctor").symlink_to(ROOT)
    # Neither the kernel's PYTHONPATH nor its folder may reach the doctor, and another launcher is no obstacle.
    write(home, {"image/msgspec.py": "raise SystemExit('the wrong msgspec')", ".local/bin/rocm-doctor": "pipx's"})
    write(folder, {"venv.py": "raise SystemExit('the wrong venv')"})
    pips = {"XDG_CONFIG_HOME": str(Path.home() / ".config"), "XDG_CACHE_HOME": str(Path.home() / ".cache")}
    variables = {"HOME": str(home), "XDG_DATA_HOME": str(home / "data"), "PYTHONPATH": str(home / "image")}

    with started(broken, folder, **pips, **variables, PATH="/usr/bin:/bin", HF_HUB_OFFLINE="1") as kernel:
        kernel.run("import sys; path = sys.path[:]")
        assert "正在把 rocm-doctor 安装到" in kernel.run(cell) and kernel.status == "ok", kernel.page
        heal = kernel.suggestion("%rocm_doctor heal")
        assert packages_of(broken) == before and kernel.run("print(sys.path == path)") == "True"
        for name in ("rocm_doctor", "textual", "uv"):
            assert kernel.run(f"import importlib.util; print(importlib.util.find_spec({name!r}))") == "None"
        assert "already loaded" in kernel.run("%load_ext rocm_doctor")
        assert "Python API" in kernel.run("import rocm_doctor") and "pip install" not in kernel.page
        assert "torchvision-mismatch" in kernel.run("!rocm-doctor check --static") and "错误" in kernel.page
        assert "torchvision-mismatch" in kernel.run("from peft import LoraConfig") and "修复" in kernel.page

        shown = kernel.run(
            f"{heal} --device cpu --dtype fp32 --output run", answer=lambda asked: "y" if "应用" in asked else "n"
        )
        assert "通过" in shown and "<polyline" in shown and "restart-needed" in shown, kernel.page
        assert not re.search(r"(?m)(^ *|`|：)(rocm-doctor [a-z]|export |\. /)", kernel.page), kernel.page
        advice = kernel.run("from peft import LoraConfig").partition("restart-needed")[2]
        assert kernel.status == "error" and "请重启内核" in advice and "pip install" not in advice, kernel.page
        again = kernel.suggestion("%run ")
        assert "restart-needed" not in kernel.run("undefined")

        kernel.restart()
        shown = kernel.run(again)
        assert "已就绪" in shown and "安装到" not in shown
        kernel.run(f"ADAPTER = 'run/gemma4-tiny/adapter'\n{TRAIN}")
        assert kernel.status == "ok" and "restart-needed" not in kernel.page, kernel.page
        kernel.run("%rocm_doctor history --json > history.json")

    after = packages_of(broken)
    differences = {name: after.get(name) for name in before | after if before.get(name) != after.get(name)}
    history = json.loads((folder / "history.json").read_text())
    assert differences == {change["name"]: change["new"] for each in history["entries"] for change in each["changes"]}
    assert differences["torchvision"] is None and differences["transformers"].startswith("5.")
