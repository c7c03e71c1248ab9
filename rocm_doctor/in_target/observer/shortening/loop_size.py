"""How many steps a plain loop will make, read from the `for` statements that it is in."""

from __future__ import annotations

import ast
import math
from collections.abc import Callable

from ..job_state import CAREFUL_STEPS, job
from ..patching import tell
from . import schedulers
from .user_code import Loop, called, iterated, length

_start: dict[str, int] = {}


def _length(loop: Loop) -> int | None:
    if any(isinstance(part, (ast.Break, ast.Return)) for part in ast.walk(loop.node)):
        return None
    calls = (called(part) for part in ast.walk(getattr(loop.node, "iter", loop.node)) if isinstance(part, ast.Call))
    made_there = isinstance(loop.node, ast.For) and "DataLoader" in calls and not iterated(loop.node.iter, loop.frame)
    return job.epoch_batches if made_there else length(loop)


def report(training_loops: Callable[[], list[Loop]]) -> None:
    """Send the schedule, when called after each step. Only a later one shows how many batches a step takes."""
    if job.steps == 1:
        _start.update(passes=job.passes, fetched=job.fetched)
    if job.steps != CAREFUL_STEPS or not (rounds := [_length(loop) or 0 for loop in training_loops()]) or 0 in rounds:
        return
    in_loader = job.epoch_batches == rounds[-1]
    # A loop over the batches may accumulate several. Any other that holds the step is taken to make one each round.
    each = (job.fetched - _start["fetched"]) / (CAREFUL_STEPS - 1) if in_loader else 1
    if each and (in_loader or job.passes - _start["passes"] == CAREFUL_STEPS - 1):
        tell(schedule={"steps": round(math.prod(rounds) / each)})
        if each == 1:
            schedulers.try_the_last(math.prod(rounds))


def report_whole() -> None:
    """Send the true number of steps of a plain training that has ended by itself."""
    if job.steps and not (job.cut or job.trainer or job.enough):
        tell(schedule={"steps": job.steps})
