import os
import signal
import subprocess
import sys

import pexpect
import pytest

from rocm_doctor.attempts.ending import interpreter_of
from rocm_doctor.core.text import GIB
from rocm_doctor.logs.silent_exits import exit_symptoms
from rocm_doctor.system.memory_watch import MemoryWatch

RUN = [sys.executable, "-m", "rocm_doctor", "run", "--log-only", "--"]


def run(script, **options):
    return subprocess.run([*RUN, "sh", "-c", script], capture_output=True, timeout=60, **options)


def test_input_and_both_outputs_pass_through_untouched():
    data = b"\x1b[31mred\r\n\xff\x00" * 50_000
    done = run("cat; printf oops >&2", input=data)
    assert (done.returncode, done.stdout, done.stderr) == (0, data, b"oops")


def test_a_failure_keeps_its_status_and_is_explained_on_standard_error():
    done = run("echo 'OSError: [Errno 28] No space left on device'; exit 7")
    assert (done.returncode, done.stdout) == (7, b"OSError: [Errno 28] No space left on device\n")
    assert b"status 7" in done.stderr and b"disk-full (the cause, 95%)" in done.stderr


@pytest.mark.parametrize(("name", "words"), [("SEGV", b"crashed in native code"), ("KILL", b"ended by SIGKILL")])
def test_a_silent_death_is_explained_and_repeated(name, words):
    done = run(f"ulimit -c 0; kill -{name} $$")
    assert done.returncode == -signal.Signals[f"SIG{name}"] and words in done.stderr


def test_a_missing_command_gets_the_shells_status():
    done = subprocess.run([*RUN, "/no/such/program"], capture_output=True)
    assert done.returncode == 127 and b"Cannot run /no/such/program" in done.stderr


def test_a_signal_is_handed_on_and_needs_no_explanation():
    script = "trap 'echo saved; exit 3' TERM; echo ready; while :; do sleep 0.05; done"
    with subprocess.Popen([*RUN, "sh", "-c", script], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as doctor:
        doctor.stdout.readline()
        doctor.terminate()
        assert (*doctor.communicate(timeout=60), doctor.returncode) == (b"saved\n", b"", 3)


def test_a_closed_pipe_reaches_the_command():
    with subprocess.Popen([*RUN, "yes"], stdout=subprocess.PIPE) as doctor:
        doctor.stdout.close()
        assert doctor.wait(60) == -signal.SIGPIPE


def test_a_process_left_behind_does_not_hold_the_doctor():
    straggler = int(run("sleep 100 & echo $!").stdout)
    os.kill(straggler, signal.SIGKILL)  # It raises if the doctor had waited for it.


ON_A_TERMINAL = """
import os, signal, sys, time
interrupts = []
signal.signal(signal.SIGINT, lambda *_: interrupts.append(1))
signal.signal(signal.SIGWINCH, lambda *_: os.write(1, b"columns %d\\n" % os.get_terminal_size().columns))
print("terminal", sys.stdout.isatty(), sys.stderr.isatty(), os.get_terminal_size().columns)
print("hello", input())
while not interrupts:
    time.sleep(0.01)
time.sleep(0.3)
print("interrupts", len(interrupts))
"""


@pytest.mark.parametrize("start", ["", "trap '' INT;"], ids=["foreground", "background"])
def test_a_terminal_stays_a_terminal(start):
    words = ["-c", f'{start} exec "$@"', "sh", *RUN, sys.executable, "-c", ON_A_TERMINAL]
    terminal = pexpect.spawn("sh", words, dimensions=(30, 111), timeout=60)
    terminal.expect_exact("terminal True True 111\r\n")
    terminal.sendline("there")
    terminal.expect_exact("hello there")
    terminal.setwinsize(30, 77)
    terminal.expect_exact("columns 77")
    terminal.sendintr()
    terminal.expect_exact("interrupts 1")
    assert terminal.wait() == 0


CGROUPS = {
    2: ("0::/job/step", "job", "memory.max", "memory.current", "memory.events"),
    1: ("4:memory:/job/step", "memory/job", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control"),
}


@pytest.mark.parametrize("version", CGROUPS)
@pytest.mark.parametrize(
    ("used", "kills", "cause", "weight"),
    [(2, 5, "host-oom", 99), (7.9, 4, "host-oom", 75), (2, 4, "killed-from-outside", 74)],
)
def test_a_kill_is_judged_by_the_counter_and_the_memory(tmp_path, version, used, kills, cause, weight):
    membership, folder, limit, usage, counter = CGROUPS[version]
    group = tmp_path / "sys/fs/cgroup" / folder
    group.mkdir(parents=True)
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text(f"{membership}\n")
    (tmp_path / "proc/meminfo").write_text("MemTotal: 99000000 kB\nMemAvailable: 90000000 kB\n")
    (group / limit).write_text(f"{8 * GIB}\n")
    (group / usage).write_text(f"{int(used * GIB)}\n")
    (group / counter).write_text("oom_kill_disable 0\noom_kill 4\n")
    watch = MemoryWatch(tmp_path)
    watch.sample(os.getpid())
    (group / counter).write_text(f"oom_kill_disable 0\noom_kill {kills}\n")
    [symptom] = exit_symptoms(-signal.SIGKILL, watch)
    assert max(symptom.causes.items(), key=lambda item: item[1]) == (cause, weight)
    assert "of 8.0 GiB were available" in symptom.line.text


def test_the_commands_own_environment_is_examined(tmp_path):
    (tmp_path / "pyvenv.cfg").touch()
    assert interpreter_of(f"{tmp_path}/bin/torchrun") == str(tmp_path)
    assert interpreter_of(f"{tmp_path}/bin/python3.12") == f"{tmp_path}/bin/python3.12"
    assert interpreter_of(f"{tmp_path}/elsewhere/bin/job.sh") is None


@pytest.mark.parametrize("send", [os.kill, os.killpg])
def test_a_signal_arrives_once_whether_it_was_sent_to_the_doctor_or_to_its_group(send):
    script = (
        "n=0; trap 'n=$((n+1))' USR1; echo ready; while [ $n = 0 ]; do sleep 0.01; done; sleep 1; sleep 0.1; echo $n"
    )
    with subprocess.Popen([*RUN, "sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True) as doctor:
        doctor.stdout.readline()
        send(doctor.pid, signal.SIGUSR1)
        assert doctor.communicate(timeout=60)[0] == b"1\n"
