"""Enter each branch that waits for a later step or epoch, once, by setting its counter to that number meanwhile."""

from __future__ import annotations

import ast
import functools
import math
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from ..job_state import job
from .step_counters import Counter, counters_in
from .user_code import Loop, call_site, exits, is_pure, leaves, loops_of, statements_at, tree, value_of

REMEMBERED_VALUES = 1000
_GUARDS = (ast.Continue, ast.Return)


class Undo(NamedTuple):
    """What to put back once the frame is outside these lines."""

    first: float
    last: float
    action: Callable[[], object]


# The last number that each loop's counter really had, before it skipped to its last round.
skipped_from: dict[str, int] = {}
job.on_new_stage.append(skipped_from.clear)


class _History:
    def __init__(self, counter: Counter, outcome: Callable[[int], bool | None]) -> None:
        self.since: int = min(counter.value, skipped_from.get(counter.name, counter.value))
        self.visited: int | None = None  # A test of several lines is met several times.
        earliest = max(1, self.since - min(job.passes, REMEMBERED_VALUES) + 1)
        self.outcomes = {outcome(value) for value in range(earliest, self.since)}


# By call site, so that a helper which one rank also calls for itself behaves alike on all.
_histories: dict[tuple[object, str], _History] = {}
job.on_new_stage.append(_histories.clear)


@functools.lru_cache(None)
def tests_of(file: str) -> dict[int, tuple[Any, Any]]:
    """Give each statement that tests something, with its test, by the line at which that starts."""
    found = {}
    for node in ast.walk(tree(file)):
        if isinstance(node, ast.If):
            found[node.test.lineno] = node, node.test
        elif isinstance(node, (ast.Assign, ast.Return)) and isinstance(node.value, (ast.Compare, ast.BoolOp)):
            found.setdefault(node.value.lineno, (node, node.value))  # type: ignore[arg-type]
    return found


def indexes_a_short_list(node: ast.AST, counter: Counter, value: int) -> bool:
    """Whether the code reads something like losses[epoch], which only the real rounds would have filled."""
    entries = (part for part in ast.walk(node) if isinstance(part, ast.Subscript) and counter.mentioned_in(part.slice))
    lists = (value_of(entry.value, counter.frame) for entry in entries)
    return any(isinstance(found, list) and len(found) <= value for found in lists)


def fails_on_purpose(block: list[Any]) -> bool:
    last = block[-1]
    status = last.value.args[:1] if exits(last) else []
    return isinstance(last, ast.Raise) or any(getattr(code, "value", 1) for code in status)


def _move(statement: Any, counter: Counter, value: int, wanted: bool) -> Undo | None:
    distance = value - counter.value
    if not counter.move_to(value):
        return None
    job.note_cut()
    last: float = statement.end_lineno
    if isinstance(statement, ast.If) and indexes_a_short_list(statement, counter, value):
        last = statement.test.end_lineno or last
    elif not (wanted or statement.orelse):  # The other branch is all that follows.
        last = math.inf

    def move_back() -> None:
        if counter.value >= value:  # Unless the job has reset it.
            counter.move_to(counter.value - distance)

    return Undo(statement.lineno, last, move_back)


def _tests_around(statement: Any, frame: FrameType) -> list[Any]:
    """List the tests that the real run must also pass to come to a statement."""
    path = statements_at(frame.f_code.co_filename, statement.lineno)
    around = (node for node, inner in zip(path, path[1:]) if isinstance(node, ast.If) and inner in node.body)
    return [node.test for node in around if node is not statement and is_pure(node.test)]


def _turn(statement: Any, test: Any, counter: Counter, loops: list[Loop]) -> Undo | None:
    outcome, key = counter.outcomes(test), (call_site(counter.frame), counter.name)
    history = _histories.get(key) or _histories.setdefault(key, _History(counter, outcome))
    if history.visited == counter.value or (now := outcome(counter.value)) is None:
        return None
    wanted, value = not now, None
    has_another_branch = isinstance(statement, ast.If) and (statement.orelse or isinstance(statement.body[-1], _GUARDS))
    # A branch that is about to run for the first time is left to do so.
    if wanted not in history.outcomes and (wanted or (now in history.outcomes and has_another_branch)):
        goal = test if wanted else ast.UnaryOp(ast.Not(), test)
        goals = ast.BoolOp(ast.And(), [*_tests_around(statement, counter.frame), goal]), goal
        points = (counter.turning_point(each, True, history.since, counter.last_value(loops)) for each in goals)
        value = next((point for point in points if point is not None), None)
        history.outcomes.add(wanted)  # Or else it never comes.
    if value is None:
        history.outcomes.add(now)
    history.visited = counter.value if value is None else value
    return None if value is None else _move(statement, counter, value, wanted)


def steer(frame: FrameType, loops: list[Loop], may_end: bool) -> Undo | None:
    """Turn the test at the frame's line to an outcome that it has never had, if a later step would.

    `loops` are the training's. A branch that leaves one of them waits until the others have had their turn.
    """
    statement, test = tests_of(frame.f_code.co_filename)[frame.f_lineno]
    body, around = getattr(statement, "body", None), list(loops_of(frame))
    ends = False
    if body and fails_on_purpose(body):
        return None
    if body and leaves(body) and (around or exits(body[-1])):
        ends = not isinstance(body[-1], ast.Break) or around[-1] == loops[0]
        if not (may_end if ends else job.explored) or (around and around[-1] not in loops):
            return None
    undo = next(filter(None, (_turn(statement, test, found, loops) for found in counters_in(test, frame, loops))), None)
    return None if ends else undo  # What follows the training finds the counter at its end.
