"""A rehearsal changes no file, signals no stranger, sends nothing and leaves no process. None of this needs torch."""

import json
import os
import random
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import rocm_doctor
from rocm_doctor.attempts.attempt import Job, attempt
from rocm_doctor.attempts.containment import landlock, sandbox
from rocm_doctor.attempts.containment.reaper import NotContained, Order
from rocm_doctor.attempts.instruments import Instruments
from rocm_doctor.attempts.monitor import Limits
from rocm_doctor.attempts.variant import Variant
from tests.smoke.support import write_files
from tests.support.command import DOCTOR, doctor
from tests.support.containment import MACHINES

FILES = {
    "project/out/adapter.bin": b"last week" * 700_000,
    "project/out/notes.txt": "keep",
    "project/.hidden/state": "keep",
    "disk/runs/a/weights": b"long ago" * 700_000,
    "disk/log": "keep",
    "models/sft/checkpoint-40/weights": "keep",
    "user/.cache/mine/table": "keep",
    "user/.cache/huggingface/hub/models--a--b/refs/main": "keep",
}
SHELL = {
    "write": 'echo new > "$a"', "append": 'echo more >> "$a"', "remove": 'rm -rf "$a"', "empty": 'rm -rf "$a"/*',
    "move": 'test -f "$a" && mv "$a" "$b"', "copy": 'test -f "$a" && cp "$a" "$b"', "mkdir": 'mkdir -p "$a"',
    "link": 'test -f "$a" && ln -sf "$(realpath "$a")" "$b"', "mode": 'chmod 700 "$a"', "time": 'touch "$a"',
}  # fmt: skip
PYTHON = {
    "write": "open(a, 'w').write('py')", "change": "open(a, 'r+b').write(b'py')", "remove": "shutil.rmtree(a)",
    "move": "os.path.isfile(a) and os.replace(a, b)", "mode": "os.chmod(a, 0o750)",
}  # fmt: skip
NATIVE = """
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>
int main(int count, char **words) {
    if (words[1][0] == 't') return truncate(words[2], 3) != 0;
    if (words[1][0] == 'e') return open(words[2], O_RDONLY | O_TRUNC) < 0;
    int file = open(words[2], O_RDWR);
    if (file < 0 || lseek(file, 0, SEEK_END) < 1) return 1;
    *(char *) mmap(0, 1, PROT_WRITE, MAP_SHARED, file, 0) = '!';
}
"""
IN_THE_COPY = [
    "out", "out/adapter.bin", "out/notes.txt", "out/new", ".hidden/state", "link/a", "link/a/weights", "link/b", "log",
    "dangling", "$PWD/out/notes.txt", "$MODELSCOPE_CACHE/sft/checkpoint-40", "$MODELSCOPE_CACHE/sft/checkpoint-6",
    "$MODELSCOPE_CACHE/sft/checkpoint-40/weights", "$HOME/.cache/mine/table",
    "$HOME/.cache/huggingface/hub/models--a--b/refs/main",
]  # fmt: skip
ELSEWHERE = ["$TOP/disk/log", "$TOP/disk/runs", "$TOP/disk/runs/a/weights", "$TOP/disk/fresh", "$TOP/project/out"]


def contents(top):
    facts = {path: path.lstat() for path in top.rglob("*")}
    return {path: (path.is_file() and path.read_bytes(), it.st_mtime_ns, it.st_mode) for path, it in facts.items()}


def variables(top):
    return {"TOP": str(top), "HOME": f"{top}/user", "MODELSCOPE_CACHE": f"{top}/models"}


@pytest.fixture
def tree(tmp_path, monkeypatch):
    top = write_files(tmp_path / "home", FILES)
    for name, target in {"link": "../disk/runs", "log": "../disk/log", "dangling": "../disk/none"}.items():
        (top / "project" / name).symlink_to(target)
    monkeypatch.chdir(top / "project")
    for name in (*sandbox.caches.VARIABLES, "HF_ENDPOINT"):
        monkeypatch.delenv(name, raising=False)
    for name, value in variables(top).items():
        monkeypatch.setenv(name, value)
    return top


@pytest.fixture
def home(tree):
    """Nothing in it may differ afterwards."""
    before = contents(tree)
    yield tree
    assert contents(tree) == before


@pytest.fixture(scope="module")
def native(tmp_path_factory):
    program = tmp_path_factory.mktemp("native") / "change"
    subprocess.run(["gcc", "-x", "c", "-o", program, "-"], input=NATIVE, text=True, check=True)
    return program


def rehearsed(machine, script, *flags, **options):
    command = [*MACHINES[machine], *DOCTOR, "rehearse", "--json", *flags, "--", "bash", "-c", script]
    return json.loads(subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, **options).stdout)


def random_script(chance, machine, native):
    """Each machine gets the operations that it claims to stop."""
    steps = [*SHELL.items(), *((how, f'{native} {how} "$a"') for how in ("truncate", "empty", "map"))]
    for how, code in PYTHON.items():
        steps.append((how, f'{sys.executable} -IS -c "import os, shutil, sys; a, b = sys.argv[1:]; {code}" "$a" "$b"'))
    lines = ["exec 2>/dev/null"]
    for how, step in chance.choices(steps, k=60):
        is_exposed = machine == "copy" or (machine == "landlock" and how in ("mode", "time", "link"))
        a, b = chance.sample(IN_THE_COPY + ELSEWHERE * (not is_exposed), 2)
        lines.append(f'a="{a}" b="{b}"; {step}; echo -n $?')
    return "\n".join([*lines, "find -L . -type f -exec cksum {} + | sort; true"])


@pytest.mark.sweep(quick=3)
@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("machine", MACHINES)
def test_random_changes_from_python_a_shell_and_native_code_leave_the_tree(home, tmp_path, native, machine, seed):
    if machine == "landlock" and landlock.version() < landlock.STOPS_WRITES:
        pytest.skip("needs Landlock")
    script = random_script(random.Random(f"{machine} {seed}"), machine, native)
    result = rehearsed(machine, script, "--uncontained")
    assert result["containment"] == (machine if machine in ("landlock", "copy") else "namespaces")
    assert result["output"][:60].count("0") > 15
    if machine != "landlock":  # Which refuses some. Otherwise the job sees what it would see alone.
        twin = shutil.copytree(home, tmp_path / "twin", symlinks=True)
        env = os.environ | variables(twin) | {"PWD": f"{twin}/project"}
        alone = subprocess.run(["bash", "-c", script], cwd=twin / "project", env=env, capture_output=True, text=True)
        assert result["output"] == alone.stdout


@pytest.mark.sweep(quick=2)
@pytest.mark.parametrize("machine", ["namespaces", "not-root", "landlock", "copy"])
def test_caches_gain_entries_and_lose_nothing(tree, machine):
    hub, kernel = ".cache/huggingface/hub/models--a--b", f".triton/cache/{'A' * 52}"
    gained = {f"user/{name}" for name in (f"{hub}/blobs/1", f"{hub}/snapshots/2/w", f"{kernel}/k", ".cache/miopen/db")}
    before = contents(tree)
    script = f"""cd; mkdir -p {hub}/{{blobs,snapshots/2}} {kernel} .cache/miopen $MODELSCOPE_CACHE/runs
        echo new | tee {hub}/{{blobs/1,blobs/3.incomplete,refs/main}} {kernel}/k .cache/miopen/db .cache/mine/new \\
            .cache/huggingface/token $MODELSCOPE_CACHE/runs/model.pt
        ln -s ../../blobs/1 {hub}/snapshots/2/w; ln -s ../../blobs/3 {hub}/snapshots/2/cut"""
    assert rehearsed(machine, script, "--uncontained")["output"] == "new\n"
    after = {path: facts for path, facts in contents(tree).items() if not path.is_dir()}
    assert {str(path.relative_to(tree)) for path in after if after[path] != before.get(path)} == gained
    assert all(after[tree / name][0] == b"new\n" for name in gained)


@pytest.mark.parametrize("machine", ["namespaces", "not-root", "landlock"])
def test_a_signal_reaches_no_process_outside(home, machine):
    if machine == "landlock" and landlock.version() < landlock.STOPS_SIGNALS:
        pytest.skip("needs a Landlock that scopes signals")
    with subprocess.Popen(["sleep", "600"]) as real_run:
        result = rehearsed(machine, f"kill {real_run.pid} 2>/dev/null || echo refused", "--uncontained")
        survived = real_run.poll() is None
        real_run.kill()
    assert survived and result["output"] == "refused\n"


@pytest.mark.parametrize("family", [socket.AF_INET, socket.AF_UNIX])
def test_nothing_is_sent_out_and_that_is_the_reason_given(home, tmp_path_factory, family):
    with socket.socket(family) as server:
        server.bind(("127.0.0.1", 0) if family == socket.AF_INET else str(tmp_path_factory.mktemp("s") / "s"))
        server.listen()
        server.setblocking(False)
        job = [sys.executable, "-c", f"import socket; socket.socket({family:d}).connect({server.getsockname()!r})"]
        result = rocm_doctor.rehearse(job)
        assert result.outcome == "not-proven" and "needs the network" in result.findings[0].message
        with pytest.raises(BlockingIOError):
            server.accept()
        if family == socket.AF_INET:
            assert "--allow-network" in rocm_doctor.rehearse(job, allow_network=True).next_command
            server.accept()[0].close()


def test_ranks_find_this_machine_by_its_name(home):
    code = (
        "import socket as s; a = s.create_server((s.gethostname(), 0)); s.create_connection(a.getsockname()); print(1)"
    )
    assert rocm_doctor.rehearse([sys.executable, "-c", code]).output == "1\n"


@pytest.mark.parametrize("machine", ["landlock", "copy"])
def test_without_namespaces_nothing_runs_before_consent_and_yes_is_none(home, machine):
    command = [*MACHINES[machine], *DOCTOR, "rehearse", "--yes", "--steps", "9", "--", "rm", "-r", f"{home}/disk"]
    ran = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True)
    assert ran.returncode == 1 and "network" in ran.stderr and "NOT PROVEN" in ran.stdout
    assert f"Next: rocm-doctor rehearse --steps 9 --uncontained -- rm -r {home}/disk" in ran.stdout
    assert ("Every file outside" in ran.stderr) == (machine == "copy" or landlock.version() < landlock.STOPS_WRITES)


@pytest.fixture
def no_namespaces(monkeypatch):
    def refuse(*given):
        raise NotContained("unshare: Operation not permitted")

    monkeypatch.setattr(sandbox, "_try_namespaces", refuse)


@pytest.mark.parametrize(("version", "exposed"), [(1, 4), (2, 4), (3, 3), (6, 2)])
def test_landlock_counts_for_what_its_version_stops(home, no_namespaces, monkeypatch, version, exposed):
    monkeypatch.setattr(landlock, "version", lambda: version)
    monkeypatch.setattr(sandbox, "MOST_COPIED", {"copy": 1000, "landlock": 1000})
    questions = []
    result = rocm_doctor.rehearse(["true"], ask=lambda question: bool(questions.append(question)))
    assert (len(result.exposed), result.fenced, result.attempts) == (exposed, False, 0)
    assert ("adapter.bin" in str(questions[0])) == (version < 3)


def test_an_answer_is_consent(home, no_namespaces):
    assert rocm_doctor.rehearse("rm -r out link/a && echo ran", ask=lambda question: True).output == "ran\n"


@pytest.mark.skipif(landlock.version() < landlock.STOPS_WRITES, reason="needs Landlock")
def test_a_write_that_landlock_refuses_is_not_blamed_on_the_job(home):
    result = rehearsed("landlock", "echo lost > $TOP/disk/log", "--uncontained")
    assert result["outcome"] == "not-proven" and "refused" in result["findings"][0]["message"]


@pytest.mark.parametrize("copied", [False, True])
def test_an_attempt_sees_its_variant_and_lists_what_it_wrote(home, request, copied):
    if copied:
        request.getfixturevalue("no_namespaces")
    variant = Variant(variables={"WORD": "given", "TOP": None}, edits={"out/notes.txt": b"edited"})
    job = Job(("sh", "-c", 'echo "$(cat out/notes.txt) $WORD ${TOP-unset}" | tee made'))
    run = attempt(job, variant, Instruments(), sandbox.best_containment(job.folder), Limits())
    assert (run.log, run.failure) == ("edited given unset\n", None)
    assert run.written == (f"{home}/project/made", f"{home}/project/out/notes.txt")


def test_what_another_process_removes_beside_a_copy_was_not_written(tree, no_namespaces):
    (neighbour := tree / "neighbour").touch()
    order = Order(command=["true"], env={}, folder=str(tree / "project"), shared=str(tree / "shared"))
    with sandbox.sandbox(sandbox.best_containment(order.folder), order) as box:
        neighbour.unlink()
        assert box.gather([], 0, killed=False) == []


@pytest.mark.parametrize("machine", ["namespaces", "copy"])
def test_the_temporary_folder_may_lie_in_the_working_folder(tree, machine):
    (temporary := tree / "project/tmp").mkdir()
    script = f"echo new > out/notes.txt; {sys.executable} -c 'import sys; print(\"_rocm_doctor_task\" in sys.modules)'"
    result = rehearsed(machine, script, "--uncontained", env=os.environ | {"TMPDIR": str(temporary)})
    assert (result["output"], list(temporary.iterdir()), Path("out/notes.txt").read_text()) == ("True\n", [], "keep")


def test_a_command_that_does_not_train_is_no_pass(home):
    ran = doctor("rehearse", "--", "true")
    assert ran.returncode == 1 and "no backward pass" in ran.stdout and "NOT PROVEN" in ran.stdout


@pytest.mark.parametrize(
    ("words", "said"),
    [(["nowhere"], "no program"), ([sys.executable, "-I", "a.py"], "-I"), (["a.ipynb"], "Cannot read")],
)
def test_what_cannot_be_run_or_observed_is_refused(home, words, said):
    ran = doctor("rehearse", "--", *words)
    assert ran.returncode == 2 and said in ran.stderr


def test_the_environments_own_sitecustomize_still_runs(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path, {"sitecustomize.py": "import sys; sys.mine = 7"})))
    assert rocm_doctor.rehearse([sys.executable, "-c", "import sys; print(sys.mine)"]).output == "7\n"


def sleepers(mark):
    return [p for p in psutil.process_iter(["cmdline"]) if p.info["cmdline"] == ["sleep", mark]]


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.sweep(quick=2)
@pytest.mark.parametrize(
    ("machine", "stop"),
    [("namespaces", signal.SIGINT), ("copy", signal.SIGTERM), ("namespaces", signal.SIGKILL), ("copy", signal.SIGKILL)],
)
def test_nothing_outlives_it(home, tmp_path, machine, stop):
    (tmp_path := tmp_path / "temporary").mkdir()
    mark = f"{os.getpid()}{stop:d}00"
    job = f"trap '' INT TERM; (setsid sleep {mark} &); sleep {mark}"
    running = subprocess.Popen(
        [*MACHINES[machine], *DOCTOR, "rehearse", "--uncontained", "--", "sh", "-c", job],
        env=os.environ | {"TMPDIR": str(tmp_path)},
        stderr=subprocess.DEVNULL,
    )
    until(lambda: len(sleepers(mark)) == 2)
    running.send_signal(stop)
    running.wait()
    until(lambda: not sleepers(mark) and not list(Path(tmp_path).iterdir()))
