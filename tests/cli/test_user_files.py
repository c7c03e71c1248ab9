"""The commands that take a user's files: `check`, `fix`, `pin`, `install` and `heal`."""

import json
import shlex
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import rocm_doctor
from tests.support.stand_ins import GOOD_STACK, ROCM_TORCH, doctor

TUTORIAL = "FROM python:3.12\r\n# 安装\r\nRUN pip install torch -i https://download.pytorch.org/whl/cu128\r\n".encode()
SCRIPT = "import timm\nfrom transformers import AutoModel\nAutoModel.from_pretrained('google/gemma-4-E2B-it')\n"


@pytest.fixture
def env(environment, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    Path("Dockerfile").write_bytes(TUTORIAL)
    Path("train.py").write_text(SCRIPT)
    return environment(*ROCM_TORCH, *GOOD_STACK)


def on_files(env, command, *words):
    return env.run(command, "--files-only", "--gpu", "gfx942", *words)


def test_a_copy_checks_clean_and_the_original_stays(env):
    assert on_files(env, "check", "Dockerfile").status == 1
    run = on_files(env, "fix", "Dockerfile", "-o", "Dockerfile.rocm")
    assert (run.status, Path("Dockerfile").read_bytes()) == (0, TUTORIAL)
    assert "-RUN pip install torch -i" in run.out
    assert on_files(env, "check", "Dockerfile.rocm").status == 0
    assert on_files(env, "fix", "Dockerfile.rocm", "--json").json["status"] == "nothing-to-do"


def test_a_cuda_index_in_a_script_for_another_machine_is_an_error(env):
    Path("setup.sh").write_text("pip install torch --index-url https://download.pytorch.org/whl/cu121\n")
    assert on_files(env, "check", "setup.sh").status == 1
    assert on_files(env, "fix", "setup.sh", "--yes").status == 0 and "cu121" not in Path("setup.sh").read_text()


def test_an_error_without_an_edit_leads_back_to_check(env):
    Path("train.py").write_text("SFTTrainer(model, TrainingArguments('out'), max_seq_length=9)\n")
    for command in ("check", "fix"):
        last = on_files(env, command, "train.py").out.splitlines()[-2:]
        assert "by hand" in last[0] and last[1].startswith("Next: rocm-doctor check train.py --files-only")


def test_in_place_needs_consent_and_undo_restores_every_byte(env):
    refused = on_files(env, "fix", "Dockerfile", "--json")
    assert (refused.status, refused.json["status"], Path("Dockerfile").read_bytes()) == (1, "refused", TUTORIAL)
    assert on_files(env, "fix", "Dockerfile", "--yes").status == 0
    assert b"rocm" in Path("Dockerfile").read_bytes() and "# 安装\r\n".encode() in Path("Dockerfile").read_bytes()
    assert env.run("undo", "--yes").status == 0
    assert Path("Dockerfile").read_bytes() == TUTORIAL


def test_a_copy_never_overwrites_another_file_unasked(env):
    assert on_files(env, "fix", "Dockerfile", "-o", "train.py").status == 1
    assert Path("train.py").read_text() == SCRIPT


def test_sarif_names_the_rule_the_file_and_the_line(env):
    (run,) = json.loads(on_files(env, "check", "Dockerfile", "--format", "sarif").out)["runs"]
    (result,) = (result for result in run["results"] if result["level"] == "error")
    place = result["locations"][0]["physicalLocation"]
    assert (place["artifactLocation"]["uri"], place["region"]["startLine"]) == ("Dockerfile", 3)
    assert result["ruleId"] in [rule["id"] for rule in run["tool"]["driver"]["rules"]]


def test_the_pre_commit_hook_fails_a_cuda_dockerfile(env):
    hook = YAML().load(Path(__file__).parents[2] / ".pre-commit-hooks.yaml")[0]
    words = shlex.split(hook["entry"])[1:]
    assert (doctor(*words, "Dockerfile").status, doctor(*words, "train.py").status) == (1, 0)


def test_pin_and_install_take_the_requirements_of_the_job(env, tmp_path):
    index = ("--gpu", "gfx942", "--torch-index", env.world.wheelhouse, "--json")
    assert {"timm==1.0", "torchvision==0.28.0+rocm7.2"} <= set(env.run("pin", "train.py", *index).json["requirements"])
    planned = env.run("install", tmp_path / "new", "--for", "train.py", "--dry-run", *index).json["plan"]
    assert "timm" in [change["name"] for change in planned["changes"]]


@pytest.mark.usefixtures("one_trial")
def test_heal_installs_what_the_job_imports(env):
    run = env.run("heal", "train.py", "--static", "--yes", "--device", "cpu", "--torch-index", env.world.wheelhouse)
    assert {"timm": "1.0", "torchvision": "0.28.0+rocm7.2"}.items() <= env.versions().items(), run.out + run.err


@pytest.mark.usefixtures("one_trial")
def test_heal_installs_the_torchvision_that_the_job_imports(env):
    Path("train.py").write_text("import torchvision\n")
    env.run("heal", "train.py", "--static", "--yes", "--device", "cpu", "--torch-index", env.world.wheelhouse)
    assert env.versions()["torchvision"] == "0.28.0+rocm7.2"


def test_the_api_takes_files(env):
    report = rocm_doctor.check(python=env.folder, static=True, files=["train.py"])
    assert [(f.id, f.location.line) for f in report.errors if f.location] == [("package-missing", 1)]
