"""Take a plain training that has made enough steps through its late branches to its end, under a line trace.

Every decision follows from the code and the number of the step, so all ranks take the same.
"""

from __future__ import annotations

import ast
import inspect
import sys
from collections import Counter, defaultdict
from types import FrameType
from typing import Any

from ..job_state import EXPLORING_STEPS, job
from ..patching import guarded, is_users, note_unreached, own, users_frames
from . import iterator_supply, late_branches, loop_ending, metric_branches
from .user_code import Loop

MOST_VISITS = 50  # A test that is met more often in a step is about tokens or rows.


class _Trace:
    loops: list[Loop] = []  # Outermost first. One is listed from a step in it until it is left.
    turning: set[Loop] = set()  # Between two rounds.
    ended: set[Loop] = set()
    undos: dict[FrameType, list[late_branches.Undo]] = defaultdict(list)
    sweeps: list[Loop] = []  # Those of the loops whose rounds each hold a whole training.
    failing = False  # An exception is on its way.
    depth = 0  # Of the loops around the last step.
    visits: Counter[object] = Counter()  # Of each test, since the last step.
    earlier: Any = None  # A debugger's trace function, or that of coverage.


def active() -> bool:
    return bool(_Trace.loops)


def follow(loops: list[Loop], sweeps: list[Loop]) -> None:
    """Trace these loops, in which a step has just been made."""
    if sys.gettrace() is not _on_call:
        _Trace.earlier = sys.gettrace()
        sys.settrace(_on_call)
    _Trace.loops += [loop for loop in loops if loop not in _Trace.loops]
    _Trace.depth, _Trace.sweeps = len(_Trace.loops), sweeps
    _Trace.visits.clear()
    for loop in loops:
        loop.frame.f_trace = _on_event


def _on_call(frame: FrameType, event: str, argument: Any) -> Any:
    return _on_event if not own.busy and is_users(frame) else None


def _on_event(frame: FrameType, event: str, argument: Any) -> Any:
    if event == "line" or (event == "return" and not frame.f_code.co_flags & inspect.CO_GENERATOR):
        _fast_forward(frame, frame.f_lineno if event == "line" else -1)
    elif event == "exception":
        _Trace.failing = not issubclass(argument[0], (StopIteration, SystemExit))
    return _on_event if sys.gettrace() is _on_call else None


def _leave(frame: FrameType, line: int) -> None:
    undos = _Trace.undos.pop(frame, [])
    while undos and not undos[-1].first <= line <= undos[-1].last:
        undos.pop().action()
    if undos:
        _Trace.undos[frame] = undos
    left = [loop for loop in _Trace.loops if loop.frame is frame and not loop.holds(line)]
    if left and left[0] == _Trace.loops[0]:
        job.end_training()
    elif left:
        _Trace.loops = [loop for loop in _Trace.loops if loop not in left]
        _Trace.ended.difference_update(left)
        _Trace.turning.difference_update(left)


def _end(loop: Loop, line: int) -> late_branches.Undo | None:
    was_at_head = loop in _Trace.turning
    if loop_ending.is_at_head(loop):
        _Trace.turning.add(loop)
    elif line > loop_ending.head(loop).end_lineno:
        _Trace.turning.discard(loop)
    alike = loop in _Trace.sweeps and loop_ending.only_counts(loop)
    if loop_ending.can_end_here(loop, was_at_head) and (undo := loop_ending.end(loop, _Trace.loops)):
        _Trace.ended.add(loop)
        job.note_cut()
        if loop in _Trace.sweeps:
            note_unreached("repeats" if alike else "sweep", loop.frame.f_code.co_filename, loop.node.lineno)
        return undo
    return None


def _steer(frame: FrameType, line: int) -> late_branches.Undo | None:
    _Trace.visits[frame.f_code, line] += 1
    if _Trace.visits[frame.f_code, line] > MOST_VISITS:
        return None
    # The code at the end of an epoch has its turn before the whole training may be left.
    over = job.further_steps >= EXPLORING_STEPS + (_Trace.depth > 1)
    undo = late_branches.steer(frame, _Trace.loops, over)
    if isinstance(statement := late_branches.tests_of(frame.f_code.co_filename)[line][0], ast.If):
        metric_branches.note(statement, frame, _Trace.loops)
    return undo


def _stop() -> None:
    sys.settrace(_Trace.earlier)
    for frame in users_frames():  # Up to Python 3.9, a frame with a trace function would keep its line number.
        if frame.f_trace is _on_event:
            frame.f_trace = None


@guarded
def _fast_forward(frame: FrameType, line: int) -> None:
    _leave(frame, line)
    loops, file, undo, _Trace.failing = _Trace.loops, frame.f_code.co_filename, None, False
    if not loops:
        if not _Trace.undos:
            _stop()
        return
    for loop in loops:
        if loop.frame is frame and job.explored and loop not in _Trace.ended:
            undo = undo or _end(loop, line)
    if not undo:
        metric_branches.lines_run.add((file, line))
    if not undo and line in iterator_supply.bare_nexts(file):
        iterator_supply.note(frame, loops)
    if not undo and line in late_branches.tests_of(file):
        undo = _steer(frame, line)
    if undo:
        _Trace.undos[frame].append(undo)


def _judge_the_rest() -> None:
    if job.cut and not _Trace.failing:
        iterator_supply.check()
        metric_branches.run_the_rest(_Trace.loops)


def _forget() -> None:
    _Trace.loops, _Trace.turning, _Trace.ended = [], set(), set()


job.on_end.append(_judge_the_rest)
job.on_new_stage.append(_forget)
