"""How many steps a plain loop will make, read from the `for` statements that it is in."""

from __future__ import annotations

import ast
import functools
import linecache
import math
from collections.abc import Iterator
from types import FrameType
from typing import Any

from . import batch_feed
from .job_state import CAREFUL_STEPS, job
from .patching import tell, users_frames

_HARMLESS = (ast.Name, ast.Attribute, ast.Constant, ast.BinOp, ast.operator, ast.Subscript, ast.Load)
_PASSING_ON = ("enumerate", "tqdm", "track")
_start: dict[str, int] = {}


@functools.lru_cache(None)
def _tree(file: str) -> ast.AST:
    return ast.parse("".join(linecache.getlines(file)))


def _loops(frame: FrameType) -> Iterator[Any]:
    for node in ast.walk(_tree(frame.f_code.co_filename)):
        if isinstance(node, (ast.For, ast.While)) and node.lineno <= frame.f_lineno <= (node.end_lineno or 0):
            yield node


def _value(node: Any, frame: FrameType) -> Any:
    """Raises where finding out would mean calling the job's code."""
    if isinstance(node, ast.Call):
        name = getattr(node.func, "id", getattr(node.func, "attr", ""))
        if name in _PASSING_ON:
            return _value(node.args[0], frame)
        if name == "DataLoader":
            return batch_feed.training_loader()
        functions: dict[str, Any] = {"range": range, "trange": range, "int": int, "len": len}
        return functions[name](*(_value(argument, frame) for argument in node.args))
    if not all(isinstance(part, _HARMLESS) for part in ast.walk(node)):
        raise ValueError
    return eval(compile(ast.Expression(node), "<loop>", "eval"), dict(frame.f_globals), dict(frame.f_locals))


def _rounds() -> list[int] | None:
    """The length of each loop around this step, outermost first."""
    lengths = []
    for frame in list(users_frames())[::-1]:
        for loop in _loops(frame):
            if any(isinstance(part, (ast.Break, ast.Return)) for part in ast.walk(loop)):
                return None
            try:
                lengths.append(len(_value(loop.iter, frame)))
            except Exception:
                return None
    return lengths or None


def report() -> None:
    """Called after each step. Only a later one shows how many batches a step takes."""
    loader, fetched = batch_feed.training_loader(), batch_feed.fetched()
    if job.steps == 1:
        _start.update(passes=job.passes, fetched=fetched)
    if job.steps != CAREFUL_STEPS or not (rounds := _rounds()):
        return
    in_loader = loader is not None and hasattr(loader.dataset, "__len__") and len(loader) == rounds[-1]
    # A loop over the batches may accumulate several. Any other that holds the step is taken to make one each round.
    each = (fetched - _start["fetched"]) / (CAREFUL_STEPS - 1) if in_loader else 1
    if each and (in_loader or job.passes - _start["passes"] == CAREFUL_STEPS - 1):
        tell(schedule={"steps": round(math.prod(rounds) / each)})
