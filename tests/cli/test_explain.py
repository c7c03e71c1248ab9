import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import msgspec
import pytest

import rocm_doctor
from rocm_doctor.workflows.explain import kernel_log_around
from tests.logs.messages import NO_GPU, raised
from tests.support.kernels import injected, narrow_model
from tests.support.machines import machine


def doctor(*words, log=""):
    command = [sys.executable, "-m", "rocm_doctor", *map(str, words)]
    return subprocess.run(command, input=log, capture_output=True, text=True)


def test_the_json_document():
    done = doctor("explain", "--log-only", "--json", "-", log=raised("OSError: [Errno 28] No space left on device"))
    document = json.loads(done.stdout)
    assert (done.returncode, document["schema"], document["python"]) == (1, 1, None)
    assert document["causes"][0].items() >= {"id": "disk-full", "severity": "error", "line_number": 4}.items()


def test_a_snapshot_settles_a_log(tmp_path):
    (tmp_path / "there.json").write_bytes(msgspec.json.encode(machine(driver={"kfd": "denied"})))
    (tmp_path / "job.log").write_text(NO_GPU)
    shown = doctor("explain", tmp_path / "job.log", "--from", tmp_path / "there.json").stdout
    assert shown.startswith("✗ kfd-permission (likely, 90%)") and "Fix (manual)" in shown and "Next:" not in shown


def test_secrets_and_escapes_of_a_log_are_not_shown():
    log = "\x1b]0;title\x07Cannot access gated repo for url https://me:hunter2@hub/x\x08 hf_" + "a" * 30
    shown = doctor("explain", "--log-only", log=log).stdout
    assert "gated-model" in shown and not any(part in shown for part in ("hunter2", "aaaa", "\x1b", "\x08"))


def test_a_harmless_log_exits_with_0():
    done = doctor("explain", "--log-only", "-", log="amdgpu.ids: No such file or directory")
    assert done.returncode == 0 and done.stdout.startswith("Only harmless warnings")


def test_the_page_of_an_id():
    done = doctor("explain", "gated-model")
    assert done.returncode == 0 and "hf auth login" in " ".join(done.stdout.split())


@pytest.mark.parametrize(
    ("name", "command"),
    [
        ("torchvision-mismatch", "check"),
        ("cuda-only-option", "check FILE"),
        ("kernel-wrong", "kernels"),
        ("labels-all-masked", "rehearse -- python train.py"),
        ("labels-conflict", "smoke --data FILE"),
        ("smoke-time-limit", "smoke"),
        ("wheel-not-on-index", "pin"),
        ("killed-from-outside", "run -- python train.py"),
    ],
)
def test_a_page_ends_with_the_command_that_looks_again(name, command):
    assert doctor("explain", name).stdout.endswith(f"\nNext: rocm-doctor {command}\n")


@pytest.mark.parametrize(("subject", "words"), [("gated-modle", "Did you mean gated-model?"), ("/", "Is a directory")])
def test_a_wrong_subject_gets_one_line(subject, words):
    done = doctor("explain", subject)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1) and words in done.stderr


def test_check_reads_the_files_that_it_is_given(tmp_path):
    (tmp_path / "tune.py").write_text("\nload('google/gemma-4-2b')\n")
    report = json.loads(doctor("check", "--static", "--json", "--python", sys.executable, tmp_path / "tune.py").stdout)
    assert [found["location"]["line"] for found in report["findings"] if found["id"] == "unknown-model"] == [2]


def test_the_api_checks_the_running_interpreter():
    report = rocm_doctor.check()
    assert report.python == sys.executable and "torch-missing" in [error.id for error in report.errors]
    assert "torch-missing" in rocm_doctor.render(report)


def test_the_api_explains_an_exception_a_text_and_a_file(tmp_path):
    with pytest.raises(ImportError) as caught:
        __import__("torch")
    first = rocm_doctor.explain(caught.value).causes[0]
    assert (first.id, first.machine) == ("torch-missing", "confirmed")
    (tmp_path / "job.log").write_text(NO_GPU)
    assert rocm_doctor.explain(tmp_path / "job.log", log_only=True) == rocm_doctor.explain(NO_GPU, log_only=True)


def test_importing_the_package_imports_nothing_else():
    code = "import sys; known = set(sys.modules); import rocm_doctor; print(*set(sys.modules) - known)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    others = {name for name in imported if name.partition(".")[0] not in sys.stdlib_module_names}
    assert others == {"rocm_doctor"} and "typing" not in imported


def with_program(folder, monkeypatch, name, text):
    (folder / name).write_text(f"#!/bin/sh\n{text}\n")
    (folder / name).chmod(0o755)
    monkeypatch.setenv("PATH", f"{folder}:{os.environ['PATH']}")


@pytest.mark.parametrize(("reader", "host"), [("dmesg", ""), ("journalctl", "node7 kernel: ")])
def test_the_kernels_log_is_read_around_the_time_of_the_log(reader, host, tmp_path, monkeypatch):
    monkeypatch.setattr(time, "monotonic", lambda: 5000.0)
    entries = {3: "amdgpu: at boot", 900: "amdgpu: long ago", 4990: "amdgpu: just now", 4991: "usb 1-1: new device"}
    printed = "\n".join(f"echo '[{stamp:5}.000000] {host}{text}'" for stamp, text in entries.items())
    with_program(tmp_path, monkeypatch, "dmesg", "echo 'read kernel buffer failed' >&2; exit 1")
    with_program(tmp_path, monkeypatch, reader, printed)
    assert kernel_log_around() == "amdgpu: at boot\namdgpu: just now"
    assert kernel_log_around(time.time() - 6000) == ""


def test_only_this_machine_has_its_kernels_log_read(tmp_path, monkeypatch):
    with_program(tmp_path, monkeypatch, "dmesg", "echo '[ 3.0] amdgpu: PCIE atomic ops is not supported'")
    (tmp_path / "there.json").write_bytes(msgspec.json.encode(machine()))
    for options, read in [((), True), (("--log-only",), False), (("--from", tmp_path / "there.json"), False)]:
        assert ("amdgpu: PCIE" in doctor("explain", "--json", *options, log="hipErrorIllegalState").stdout) == read


def test_an_unknown_error_leads_to_a_report(tmp_path):
    (tmp_path / "job.log").write_text(raised("RuntimeError: flux"))
    words = shlex.split(doctor("explain", "--log-only", tmp_path / "job.log").stdout.rpartition("rocm-doctor ")[2])
    assert doctor(*words).stdout.startswith("## The error\n\n```text\nTraceback")


def test_run_saves_the_report_of_an_unknown_error():
    done = doctor("run", "--log-only", "--", sys.executable, "-c", "raise RuntimeError('flux')")
    assert "RuntimeError: flux" in Path(done.stderr.split()[-1]).expanduser().read_text()


@pytest.mark.parametrize("options", [("--trials", "--log-only"), ("--report", "--json")])
def test_options_that_exclude_each_other(options):
    assert doctor("explain", *options, log="error").returncode == 2


@pytest.mark.slow
def test_the_trials_settle_a_nan(training_python, tmp_path, monkeypatch):
    for name, value in injected(tmp_path, "wide_heads_nan_gradients").items():
        monkeypatch.setenv(name, value)
    options = ("--json", "--python", training_python, "--model", narrow_model(tmp_path))
    before, after = (
        json.loads(doctor("explain", *options, *consent, log="{'loss': nan}").stdout)["causes"][0]
        for consent in ((), ("--trials",))
    )
    assert (before["certainty"], before["trial"]) == ("possible", None)
    assert (after["id"], after["certainty"], after["trial"]) == ("attention-kernel-nan", "likely", "failed")
