import json
import os
import select
import shutil
import subprocess
import sys
import venv
from pathlib import Path

import msgspec
import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.environment import interpreter
from rocm_doctor.environment.host import Host
from rocm_doctor.machine.snapshot_file import load_snapshot
from rocm_doctor.probes import rocm
from rocm_doctor.reports.documents import to_json
from rocm_doctor.system import process
from tests.support.command import DOCTOR, doctor, document
from tests.support.machines import HEALTHY, gpu, machine, package
from tests.support.trees import HARDWARE, distribution, stack, write

SITE = "lib/python{}.{}/site-packages".format(*sys.version_info)
VERSION_1 = Path(__file__).parent / "snapshot-v1.json"


@pytest.fixture
def environment(tmp_path):
    folder = tmp_path / "home/my env"
    venv.create(folder, symlinks=True)
    write(folder, stack(SITE))
    return folder


def saved(folder, snapshot, name="machine.json"):
    (folder / name).write_text(to_json(snapshot))
    return folder / name


def program(path, body):
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


@pytest.mark.parametrize("kind", ["missing", "text", "shell", "silent", "folder"])
def test_a_bad_interpreter_gets_one_line_and_status_2(tmp_path, kind):
    (tmp_path / "text").write_text("hello")
    given = {"shell": "/bin/sh", "silent": "/bin/true", "folder": tmp_path}.get(kind, tmp_path / kind)
    run = doctor("check", "--python", given)
    assert (run.returncode, run.stdout, run.stderr.count("\n")) == (2, "", 1)
    assert str(given) in run.stderr


def test_an_interpreter_that_hangs_is_given_up(tmp_path, monkeypatch):
    monkeypatch.setattr(interpreter, "TIMEOUT_SECONDS", 0.3)
    with pytest.raises(InputError, match="did not answer"):
        interpreter.probe_interpreter(Host({}), str(program(tmp_path / "python", "/bin/sleep 60")))


def test_a_hung_tool_leaves_no_process_behind(tmp_path, monkeypatch):
    monkeypatch.setattr(rocm, "TIMEOUT_SECONDS", 0.5)
    os.mkfifo(tmp_path / "held")
    held = os.open(tmp_path / "held", os.O_RDONLY | os.O_NONBLOCK)
    program(tmp_path / "rocminfo", f"/bin/sleep 600 > {tmp_path}/held & wait")
    assert rocm.run_tool(Host({"PATH": str(tmp_path)}), "rocminfo").state == "timeout"
    assert select.select([held], [], [], 30)[0], "the tool's own child still holds the pipe"
    os.close(held)


def test_endless_output_is_bounded():
    outcome = process.run(["yes"], 0.5)
    assert outcome.state == "timeout"
    assert 0 < len(outcome.stdout) <= process.KEPT_BYTES


def test_an_error_under_json_is_a_document_too():
    assert document("check", "--python", "/no/such")["error"] == "There is no interpreter at /no/such."


def test_a_snapshot_is_redacted_and_gives_the_same_report_elsewhere(environment, tmp_path):
    write(environment, {f"{SITE}/torch/version.py": "__version__ = '2.14.1+cu130'\ncuda = '13.0'\nhip = None"})
    here, asked = {"HOME": str(tmp_path / "home")}, ("--static", "--gpu", "gfx942", "--python", environment)
    assert doctor("snapshot", tmp_path / "s.json", *asked, env=here).returncode == 0
    assert str(tmp_path / "home") not in (tmp_path / "s.json").read_text()
    report = document("check", *asked, env=here)
    assert report["findings"][0]["fix"]["commands"] == [
        "rocm-doctor fix --only torch-cuda-build --gpu gfx942 --python ~/'my env'/bin/python"
    ]
    assert document("check", "--from", tmp_path / "s.json", env={"HOME": "/elsewhere"}) == report


def test_a_version_1_snapshot_opens_whole():
    stored = json.loads(VERSION_1.read_text())

    def within(old, new):
        if isinstance(old, dict):
            return all(within(value, new[key]) for key, value in old.items())
        return len(old) == len(new) and all(map(within, old, new)) if isinstance(old, list) else old == new

    assert within(stored, msgspec.to_builtins(load_snapshot(VERSION_1)))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b'{"schema": 1, "python": ', "damaged"),
        (b'{"schema": 1, "gpus": 3}', "gpus"),
        (b"\xff\xfe", "damaged"),
        (b'{"x":' + b"[" * 100_000, "damaged"),
        (b'{"schema": 2, "python": 1}', "Upgrade"),
        (b" " * 20_000_001, "20 MB"),
    ],
    ids=range(7),
)
def test_a_bad_snapshot_is_refused_with_the_cause(tmp_path, content, cause):
    (tmp_path / "s.json").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        load_snapshot(tmp_path / "s.json")


def test_a_snapshot_saved_by_windows_is_the_same(tmp_path):
    (tmp_path / "s.json").write_bytes(("\ufeff" + to_json(HEALTHY).replace("\n", "\r\n")).encode())
    assert load_snapshot(tmp_path / "s.json") == HEALTHY


def test_strict_and_ignore_decide_the_status(tmp_path):
    file = saved(tmp_path, machine(system={"shm_bytes": 1 << 20}))
    asked = ([], ["--strict"], ["--strict", "--ignore", "shm-too-small"], ["--ignore", "shm"])
    assert [doctor("check", "--from", file, *words).returncode for words in asked] == [0, 1, 0, 2]


@pytest.mark.parametrize("style", ["text", "markdown"])
def test_text_from_the_machine_stays_text(tmp_path, style):
    name = "[bold]x\x1b]0;title\x07\x1b[2J```{0}"
    (tmp_path / "s.json").write_bytes(msgspec.json.encode(machine(gpus=(gpu("gfx1031", name=name),))))
    printed = doctor("check", "--from", tmp_path / "s.json", "--format", style).stdout
    assert "[bold]x```{0}" in printed
    assert "\x1b" not in printed
    assert style == "text" or "````text\n✗ error  gfx-not-in-build" in printed


def test_diff_names_the_changed_facts_and_findings(tmp_path):
    after = machine(add=[package("transformers", "4.57.6")], env={"USE_ROCM": "1"})
    assert document("diff", saved(tmp_path, HEALTHY), saved(tmp_path, after, "b.json")) == {
        "schema": 1,
        "changes": [
            {"fact": "env.USE_ROCM", "a": None, "b": "1"},
            {"fact": "packages.transformers", "a": "5.27.1", "b": "4.57.6"},
        ],
        "only_in_a": [],
        "only_in_b": ["transformers-too-old", "use-rocm-no-effect"],
    }


def test_a_static_check_imports_nothing_heavy(environment):
    command = [sys.executable, "-X", "importtime", *DOCTOR[1:], "check", "--static", "--python", environment]
    imported = {
        line.split("|")[-1].strip()
        for line in subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    }
    assert "rocm_doctor.rules.engine" in imported
    ours = {name.removeprefix("rocm_doctor.") for name in imported if name.startswith("rocm_doctor.")}
    assert {name.partition(".")[0] for name in ours} <= {
        "changes", "cli", "core", "environment", "in_target", "machine", "models", "probes", "reports", "rules",
        "system", "tables", "wheels", "workflows",
    }  # fmt: skip
    assert not ours & {
        "changes.transaction", "core.runs", "environment.tasks", "rules.files", "rules.runs", "tables.tutorials",
        "wheels.resolving", "workflows.dialogue",
    }  # fmt: skip
    assert not imported & {"textual", "rich", "torch", "psutil", "uv", "unearth", "re2", "tomlkit", "ruamel"}
    assert not imported & {"email", "hashlib", "importlib.metadata", "socket", "statistics", "zipfile"}


@pytest.mark.skipif(not shutil.which("bwrap"), reason="needs bubblewrap")
def test_end_to_end_on_a_simulated_machine(environment, tmp_path):
    write(tmp_path, HARDWARE | {"opt/rocm/.info/version": "7.2.1", "opt/rocm/bin/x": ""})
    write(environment, distribution("torchvision", "0.27.0+rocm7.2", SITE))
    program(
        tmp_path / "opt/rocm/bin/rocminfo", "echo 'hsa api call failure: HSA_STATUS_ERROR_OUT_OF_RESOURCES'; exit 1"
    )
    mounts = ["--dev-bind", "/", "/", "--dev", "/dev", "--bind", tmp_path / "sys", "/sys", "--tmpfs", "/opt"]
    mounts += ["--bind", tmp_path / "opt/rocm", "/opt/rocm"]
    mounts += [word for node in ("/dev/kfd", "/dev/dri/renderD128") for word in ("--dev-bind", "/dev/null", node)]
    command = ["bwrap", *mounts, *DOCTOR, "check", "--static", "--json", "--python", environment]
    run = subprocess.run(
        command, capture_output=True, text=True, env={"PATH": "/no/tools"}, executable=shutil.which("bwrap")
    )
    report = json.loads(run.stdout)
    assert (run.returncode, report["gpus"][0]["gfx"]) == (1, "gfx1100")
    raised = {finding["id"] for finding in report["findings"] if finding["severity"] != "info"}
    assert raised - {"disk-full", "host-oom"} == {"torchvision-mismatch", "rocm-tool-failed"}
