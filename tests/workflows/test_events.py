"""Workflows report values, and the front ends render them."""

import inspect
import re
import sys
from pathlib import Path

import click
import pytest

import rocm_doctor
from rocm_doctor.cli import cli
from rocm_doctor.cli.progress_bar import ProgressBar
from rocm_doctor.cli.terminal import terminal
from rocm_doctor.core.text import strip_escapes
from rocm_doctor.display.events import IN_FULL
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.workflows import events


def test_every_value_has_a_renderer():
    assert set(re.findall(r"\w+", events.Value)) == {kind.__name__ for kind in IN_FULL}


@pytest.mark.parametrize(
    ("typed", "going_ahead"),
    [
        ("fix --static", "fix --static --yes"),
        ("fix -- train.py", "fix --yes -- train.py"),
        ("rehearse --apply python a.py -- b", "rehearse --apply --yes python a.py -- b"),
        ("rehearse --apply -- python a.py", "rehearse --apply --yes -- python a.py"),
        ("run --watch python a.py", "run --watch --yes python a.py"),
    ],
)
def test_an_option_is_added_where_the_command_reads_it(typed, going_ahead, monkeypatch):
    name, *words = typed.split()
    monkeypatch.setattr(sys, "argv", ["rocm-doctor", name, *words])
    with cli.get_command(click.Context(cli), name).make_context(name, words):
        assert terminal({}).command_with("--yes") == (f"rocm-doctor {going_ahead}", [])


def test_no_package_hides_a_function_of_the_api():
    names = [name for name in rocm_doctor.__all__ if name.islower() and name != "__version__"]
    assert all(inspect.isfunction(getattr(rocm_doctor, n)) for n in names)


def test_the_api_refuses_an_argument_that_its_command_lacks():
    with pytest.raises(TypeError, match="wheels"):
        rocm_doctor.smoke(wheels=Path())


@pytest.mark.parametrize("in_a_cell", [False, True])
def test_a_terminal_and_a_cell_show_the_progress(in_a_cell, capsys, monkeypatch):
    monkeypatch.setattr("rocm_doctor.cli.progress_bar.in_a_cell", lambda: in_a_cell)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    bar = ProgressBar()
    for done in (1, 2):
        bar.show(SmokeProgress(recipe="r", phase="train", done=done, total=4, losses=(2.0, 1.0)[:done]))
    bar.finish()
    shown = capsys.readouterr().err
    assert "r: Training" in shown and "2/4  █▅ loss 1.00" in strip_escapes(shown)
    assert ("\x1b[2K" in shown) != in_a_cell
