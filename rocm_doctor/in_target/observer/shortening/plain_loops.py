"""Trainings without transformers' Trainer: where one ends and the next begins, and how a shortened one is left."""

from __future__ import annotations

import ast
import collections
import itertools
import time
from types import FrameType
from typing import Any

from ..job_state import MOST_PASSES_WITHOUT_A_STEP, job
from ..patching import guarded, note_unreached, users_frames
from . import fast_forward, loop_size, rotation
from .loop_ending import is_short_list
from .user_code import Loop, call_site, running_loops, statements_at

MOST_REPEATS = 10  # Of a training at one line. After that, the loop around it is taken for one of epochs.
# How long a loop that cannot be ended runs on, in case little is left of it. Several ranks cannot go by the clock.
RUN_ON_STEPS, RUN_ON_SECONDS, RUN_ON_STEPS_OF_SEVERAL_RANKS = 20, 30, 50

_optimizers_made: collections.Counter[object] = collections.Counter()  # By call site.


class _Training:
    sweeps: list[Loop] = []  # Those in which its optimizer was made, as over folds: they hold whole trainings.
    long_sweeps: list[Loop] = []  # Those of them that have had too many rounds.
    place: object = None
    passes_at_step = 0
    enough_at: float | None = None


def _forget() -> None:
    _Training.sweeps, _Training.place, _Training.passes_at_step, _Training.enough_at = [], None, 0, None
    _Training.long_sweeps = []


def note_optimizer(*args: Any, **kwargs: Any) -> None:
    """A new optimizer begins a new training."""
    if job.trainer or fast_forward.active():
        return
    site = call_site(next(users_frames(), None))
    _optimizers_made[site] += 1
    if _optimizers_made[site] > MOST_REPEATS:
        _Training.sweeps, _Training.long_sweeps = [], running_loops()
        return
    if job.steps:
        job.end_training()
    if job.instruments.shortening:
        _Training.sweeps = running_loops()


def _training_loops() -> list[Loop]:
    loops = running_loops()
    sweeps = [*_Training.sweeps, *filter(is_short_list, loops[:-1])]
    return list(itertools.dropwhile(sweeps.__contains__, loops))


def _next_statement(frame: FrameType) -> int | None:
    """Give the line that the frame would go on with after its loops, or that of a block which has clean-up to do."""
    path = statements_at(frame.f_code.co_filename, frame.f_lineno)
    loops = [at for at, node in enumerate(path) if isinstance(node, (ast.For, ast.While))]
    path = path[: loops[0] + 1] if loops else path
    for parent, node in list(zip(path, path[1:]))[::-1]:
        for _name, block in ast.iter_fields(parent):
            if isinstance(block, list) and node in block[:-1]:
                return int(block[block.index(node) + 1].lineno)
        if isinstance(parent, (ast.With, ast.Try)):
            return int(parent.lineno)
    return None


@guarded
def _report_unreached() -> bool:
    """Name the first line that stopping here leaves out, and say whether anything is left out."""
    frames = list(users_frames())
    in_loops = [loop.frame for loop in running_loops()]
    frames = frames[frames.index(in_loops[0]) :] if in_loops else frames
    following = [(frame, line) for frame in frames if (line := _next_statement(frame))]
    callers = {file for file, _line in call_site(frames[-1].f_back)} if frames else set()
    if in_loops and not following and all("runpy" in file for file in callers):
        return False
    for frame, number in (following or [(frame, frame.f_lineno) for frame in frames])[:1]:
        note_unreached("after-training", frame.f_code.co_filename, number)
    return True


def _has_run_on_too_long() -> bool:
    if not job.instruments.shortening["to_end"]:
        return job.explored
    if job.world > 1:
        return job.further_steps >= RUN_ON_STEPS_OF_SEVERAL_RANKS
    _Training.enough_at = _Training.enough_at or time.monotonic()
    return job.further_steps >= RUN_ON_STEPS and time.monotonic() - _Training.enough_at >= RUN_ON_SECONDS


@guarded
def _note_place() -> None:
    """A backward pass in another loop belongs to another training."""
    if loops := running_loops():
        place = loops[0].node, call_site(loops[0].frame.f_back)
        if job.steps and _Training.place != place:
            job.end_training()
        _Training.place = place


def _before_pass() -> None:
    if job.trainer:
        return
    _note_place()
    stalled = job.passes - _Training.passes_at_step > MOST_PASSES_WITHOUT_A_STEP and (job.enough or not job.steps)
    if not job.instruments.shortening["to_end"]:
        if stalled or (job.trained and not job.passes) or (job.enough and _has_run_on_too_long()):
            job.finish()
    elif stalled or (job.enough and _has_run_on_too_long()):
        job.note_cut()
        if _report_unreached() is False:
            raise SystemExit(0)
        job.finish()


@guarded
def _after_step() -> None:
    if job.trainer:
        return
    _Training.passes_at_step = job.passes
    loop_size.report(_training_loops)
    if job.enough and job.instruments.shortening["to_end"] and (loops := _training_loops()):
        fast_forward.follow(loops, [loop for loop in loops[:-1] if loop in _Training.long_sweeps])


def install() -> None:
    job.on_new_stage.append(_forget)
    if job.instruments.shortening:
        job.on_pass.append(_before_pass)
        job.on_step.append(_after_step)
        job.on_end.append(loop_size.report_whole)
        rotation.install()
