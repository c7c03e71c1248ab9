"""Ask a plain loop's scheduler for the rate of the last step, since one that is too short raises only there."""

from __future__ import annotations

import ast
import copy
import traceback
import warnings
from typing import Any

from ..job_state import job
from ..measuring import failures
from ..patching import users_frames
from .user_code import statements_at

_stepped: dict[Any, str] = {}  # Each scheduler, and the stack at which the job steps it.


def note(scheduler: Any) -> None:
    """Remember one that is stepped on no condition."""
    if job.instruments.shortening and job.careful and not job.trainer and (frame := next(users_frames(), None)):
        path = statements_at(frame.f_code.co_filename, frame.f_lineno)
        loops = [at for at, node in enumerate(path) if isinstance(node, (ast.For, ast.While))]
        if loops and not any(isinstance(node, (ast.If, ast.Try)) for node in path[loops[-1] :]):
            _stepped[scheduler] = "".join(traceback.format_stack(frame))


def try_the_last(steps: int) -> None:
    """Only torch's own OneCycleLR has an end, and can be asked without effect."""
    while _stepped:
        scheduler, stack = _stepped.popitem()
        if type(scheduler).__name__ == "OneCycleLR" and scheduler.last_epoch == job.steps - 1:
            (late := copy.copy(scheduler)).optimizer = copy.copy(scheduler.optimizer)
            late.optimizer.param_groups = [dict(group) for group in scheduler.optimizer.param_groups]
            late.last_epoch = steps
            try:
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore")
                    late.get_lr()
            except ValueError as error:
                failures.report(error, f"Traceback (most recent call last):\n{stack}ValueError: {error}\n")
