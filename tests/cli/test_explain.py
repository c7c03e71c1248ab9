import json
import subprocess
import sys

import msgspec
import pytest

import rocm_doctor
from tests.diagnosis.messages import NO_GPU, raised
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
    assert shown.startswith("✗ kfd-permission (likely)") and "Fix (manual)" in shown and "Next:" not in shown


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
    assert others == {"rocm_doctor", "rocm_doctor.moved_modules"} and "typing" not in imported
