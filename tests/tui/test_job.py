"""The Job tab: choosing a job, consent, stopping, and the page of findings."""

import json
import os
import select
import subprocess
import sys
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace
from textual.events import Key

from rocm_doctor.attempts.containment.sandbox import Containment
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.findings import Location
from rocm_doctor.display.brief.results import summary_of
from rocm_doctor.tui.job_files import job_words
from rocm_doctor.tui.job_page import annotated_lines, loss_lines, rehearsal_page
from rocm_doctor.tui.paths import completions
from tests.support.machines import HEALTHY
from tests.support.stand_ins import GOOD_STACK, ROCM_TORCH
from tests.tui.driving import using
from tests.tui.scenes import CUT_ANSWERS, REHEARSED, stage, stage_a_job


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (here := tmp_path / "work").mkdir()
    monkeypatch.chdir(here)
    return here


@pytest.mark.parametrize(
    ("typed", "in_command", "expected"),
    [
        ("", False, ["my runs/", "train.py"]),
        (".h", False, [".hidden"]),
        ("my runs/", False, ["my runs/a b.py"]),
        ("~/tr", False, ["~/train.py"]),
        ("python tr", False, []),
        ("python my", True, ["python my\\ runs/"]),
        ("python my\\ runs/a", True, ["python my\\ runs/a\\ b.py"]),
        ("torchrun --config=tr", True, ["torchrun --config=train.py"]),
        ("train.py/x", True, []),
        ("\0/", True, []),
    ],
)
def test_completion(folder, monkeypatch, typed, in_command, expected):
    monkeypatch.setenv("HOME", str(folder))
    (folder / "my runs").mkdir()
    for name in ("train.py", ".hidden", "my runs/a b.py"):
        (folder / name).touch()
    assert [match.text for match in completions(typed, in_command=in_command)] == expected


@pytest.mark.parametrize(
    ("job", "words"),
    [
        ("it's $5.py", ["it's $5.py"]),
        ("go.sh", ["bash", "go.sh"]),
        ("torchrun --nproc-per-node 2 'a b.py'", ["torchrun", "--nproc-per-node", "2", "a b.py"]),
        ("A=1 python x.py", ["bash", "-o", "pipefail", "-c", "A=1 python x.py"]),
    ],
)
def test_a_job_is_a_file_or_a_command(folder, job, words):
    (folder / "it's $5.py").touch()
    (folder / "go.sh").touch()
    assert job_words(job) == words


def test_a_finding_stands_under_its_line_of_a_notebooks_cell(folder):
    cells = [{"cell_type": "markdown", "source": "# Title"}, {"cell_type": "code", "source": "a = '\f'\nb = 2\nc = 3"}]
    (folder / "n.ipynb").write_text(json.dumps({"cells": cells}))
    lines = [line.text.strip() for line in annotated_lines(replace(CUT_ANSWERS, location=Location("n.ipynb", 2, 2)))]
    assert lines[0].endswith("n.ipynb, cell 2") and lines[2:4] == ["▶ 2 b = 2", "(message)"]


@pytest.mark.parametrize("location", [None, Location("gone.py", 1), Location("short.py", 9), Location("short.py", 0)])
def test_a_finding_whose_line_cannot_be_read_is_still_shown(folder, location):
    (folder / "short.py").write_text("pass\n")
    text = "\n".join(line.text for line in annotated_lines(replace(CUT_ANSWERS, location=location)))
    assert "(message)" in text and "▶" not in text


def test_a_loss_that_is_not_finite_is_told_without_a_curve():
    assert next(loss_lines([2.0, float("nan")])).text.endswith("2 → nan")


@pytest.mark.parametrize(("verdict", "outcome"), [("pass", "passed"), ("fail", "failed"), ("fail", "not-proven")])
def test_the_page_has_the_command_lines_verdict_and_step(verdict, outcome):
    result = replace(REHEARSED, verdict=verdict, outcome=outcome)
    assert rehearsal_page(result)._replace(parts=()) == summary_of(result)._replace(parts=())


@pytest.mark.anyio
async def test_names_and_code_are_never_markup(monkeypatch, folder):
    name = "train[red]x[@click=app.quit].py"
    (folder / name).write_text("rows[/b] = '\x1b[2J[bold]'\n")
    stage(monkeypatch, threading.Event(), HEALTHY)
    finding = replace(CUT_ANSWERS, location=Location(name, 1))
    rehearsed = stage_a_job(monkeypatch, folder, replace(REHEARSED, findings=(finding,)))
    async with using() as user:
        await user.press("6", "o", "t", "tab")
        assert name in user.screen
        await user.press("left_square_bracket", "tab", "enter", "r")
        assert user.screen.count(name) == 2 and "▶ 1 rows[/b] = '[bold]'" in user.screen
    assert rehearsed == [[name]]


@pytest.mark.anyio
async def test_keys_that_are_typed_ahead_wait_for_their_turn(monkeypatch, folder):
    stage(monkeypatch, threading.Event(), HEALTHY)
    rehearsed = stage_a_job(monkeypatch, folder)
    async with using() as user:
        for key in ["6", "6", "o", *"sh 1'", "enter", "backspace", "0", "enter", "r"]:  # The first Enter is refused.
            user.app.post_message(Key(key, key if len(key) == 1 else None))
        await user.until(lambda: rehearsed)
        assert rehearsed == [["sh", "10"]]


def test_a_folder_is_no_job(folder):
    (folder / "my runs").mkdir()
    with pytest.raises(InputError, match="my runs/ is a folder"):
        job_words("my runs/")


def examining(environment):
    return using({"python": str(environment.folder), "static": True}, size=(80, 24))


@pytest.mark.slow
@pytest.mark.anyio
async def test_a_job_that_cannot_be_contained_runs_only_after_y(environment, monkeypatch, folder, tmp_path):
    box = Containment("copy", str(tmp_path), reason="not permitted")
    monkeypatch.setattr("rocm_doctor.workflows.rehearse.best_containment", lambda *_given, **_named: box)
    (folder / "train.py").write_text(f"open({str(ran := tmp_path / 'ran')!r}, 'w')")
    async with examining(environment()) as user:
        await user.press("6", "r")
        assert "could still reach" in await user.look("consent")
        await user.press("enter", "escape")
        assert "Nothing was run" in await user.look("refused") and not ran.exists()
        await user.press("r", "y")
        assert ran.exists()


@pytest.mark.slow
@pytest.mark.anyio
async def test_healing_a_job_shows_the_diff_before_it_writes(environment, folder):
    script = "import transformers\ndef load():\n"
    script += '    transformers.AutoModel.from_pretrained("google/gemma-4-E2B-it", %s)\n'
    (folder / "train.py").write_text(for_cuda := script % 'attn_implementation="flash_attention_2"')
    async with examining(environment(*ROCM_TORCH, *GOOD_STACK)) as user:
        await user.press("6", "f")
        asked = await user.look("job-diff")
        assert "Change train.py?" in asked and "sdpa" in asked and (folder / "train.py").read_text() == for_cuda
        await user.press("y")
        assert "Wrote" in await user.look("job-healed") and "Next: rocm-doctor heal --python" in user.screen
    assert (folder / "train.py").read_text() == script % 'attn_implementation="sdpa"'


def processes_with(word):
    def command(pid):
        try:
            return Path(f"/proc/{pid}/cmdline").read_bytes()
        except OSError:
            return b""

    return [pid for pid in os.listdir("/proc") if pid.isdigit() and word.encode() in command(pid)]


@pytest.mark.slow
@pytest.mark.anyio
@pytest.mark.parametrize("key", ["escape", "q"])
async def test_cancelling_and_quitting_leave_no_process(environment, folder, key):
    mark = f"sleeper-of-{folder}"
    (folder / "train.sh").write_text(f"setsid python -c 'import time; time.sleep(600)' {mark} &\nwait\n")
    async with examining(environment()) as user:
        await user.press("6")
        await user.pilot.press("r")
        await user.until(lambda: processes_with(mark))
        await user.pilot.press(key)
        await (user.until_closed() if key == "q" else user.until(lambda: "Cancelled." in user.screen))
        assert not processes_with(mark)


@pytest.mark.slow
def test_the_app_and_its_job_end_with_the_terminal(environment, folder):
    mark = f"sleeper-of-{folder}"
    (folder / "train.sh").write_text(f"python -c 'import time; time.sleep(600)' {mark}\n")
    terminal, inside = os.openpty()
    command = [Path(sys.executable).with_name("rocm-doctor"), "--static", "--python", environment().folder]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), inside)
    app = subprocess.Popen(command, env=os.environ | {"TERM": "xterm", "CI": ""}, start_new_session=True, **streams)
    try:
        for _try in range(600):
            if processes_with(mark):
                break
            while select.select([terminal], [], [], 0.1)[0] and not processes_with(mark):
                os.read(terminal, 65536)
            os.write(terminal, b"6r")
        assert processes_with(mark)
        os.close(terminal)
        app.wait(30)
        assert not processes_with(mark)
    finally:
        app.kill()
        os.close(inside)
