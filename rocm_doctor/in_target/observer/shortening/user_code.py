"""The source and the variables of the user's running code."""

from __future__ import annotations

import ast
import ctypes
import functools
import inspect
import linecache
import sys
from collections.abc import Iterator, Mapping
from types import FrameType
from typing import Any, NamedTuple

from ..patching import users_frames

SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
PURE_FUNCTIONS = ("len", "int", "min", "max", "range")
UNSET = object()
_PASSING_ON = ("enumerate", "tqdm", "track")
_EFFECTS = (ast.NamedExpr, ast.Await, ast.Yield, ast.YieldFrom, ast.comprehension, ast.Starred)


class Loop(NamedTuple):
    """A `for` or `while` statement that a frame is running."""

    frame: FrameType
    node: Any

    def holds(self, line: int) -> bool:
        return bool(self.node.lineno <= line <= self.node.body[-1].end_lineno)


@functools.lru_cache(None)
def tree(file: str) -> ast.AST:
    try:
        return ast.parse("".join(linecache.getlines(file)))
    except (SyntaxError, ValueError):
        return ast.parse("")


@functools.lru_cache(None)
def statements_at(file: str, line: int) -> list[Any]:
    """List the statements of one scope that hold a line, outermost first. The first is the scope itself."""
    path: list[Any] = [tree(file)]
    for node in ast.walk(path[0]):
        if isinstance(node, SCOPES) and node.body[0].lineno <= line <= (node.end_lineno or 0):
            path = [node]
        elif isinstance(node, ast.stmt) and node.lineno <= line <= (node.end_lineno or 0):
            path.append(node)
    return path


def loops_of(frame: FrameType) -> Iterator[Loop]:
    for node in statements_at(frame.f_code.co_filename, frame.f_lineno):
        if isinstance(node, (ast.For, ast.While)) and (loop := Loop(frame, node)).holds(frame.f_lineno):
            yield loop


def running_loops() -> list[Loop]:
    """List the user's loops that this thread is in, outermost first."""
    return [loop for frame in list(users_frames())[::-1] for loop in loops_of(frame)]


def call_site(frame: FrameType | None) -> tuple[tuple[str, int], ...]:
    """Name a frame's line by those of all its callers."""
    return ((frame.f_code.co_filename, frame.f_lineno), *call_site(frame.f_back)) if frame else ()


def called(call: ast.Call) -> str:
    return getattr(call.func, "id", getattr(call.func, "attr", ""))


def is_pure(node: ast.AST) -> bool:
    parts = list(ast.walk(node))
    functions = (getattr(part.func, "id", "") for part in parts if isinstance(part, ast.Call))
    return all(name in PURE_FUNCTIONS for name in functions) and not any(isinstance(part, _EFFECTS) for part in parts)


def _in_a_function(frame: FrameType) -> bool:
    """A module has locals only for its comprehensions, from Python 3.12 on, and they must not hide its globals."""
    return bool(frame.f_code.co_flags & inspect.CO_OPTIMIZED)


def variables(frame: FrameType) -> dict[str, Any]:
    return {**frame.f_globals, **(frame.f_locals if _in_a_function(frame) else {})}


def execute(statement: Any, frame: FrameType) -> None:
    """Run a statement as the frame would, and give the frame what it assigns."""
    code = compile(ast.fix_missing_locations(ast.Module([statement], [])), frame.f_code.co_filename, "exec")
    earlier = variables(frame)
    exec(code, names := dict(earlier))
    for name, value in names.items():
        if value is not earlier.get(name, UNSET):
            rebind(frame, name, value)


def evaluate(node: Any, frame: FrameType, instead: Mapping[str, Any] | None = None) -> Any:
    """Evaluate an expression as the frame would, with some of its names standing for other values."""
    code = compile(ast.fix_missing_locations(ast.Expression(node)), "<rocm-doctor>", "eval")
    return eval(code, {**variables(frame), **(instead or {})})


def value_of(node: Any, frame: FrameType) -> Any:
    """Give an expression's value, or None where finding out fails or would mean calling the job's code."""
    try:
        return evaluate(node, frame) if is_pure(node) else None
    except Exception:
        return None


def exits(statement: Any) -> bool:
    call = getattr(statement, "value", None)
    return isinstance(call, ast.Call) and called(call) in ("exit", "quit", "_exit")


def leaves(block: list[Any]) -> bool:
    return isinstance(block[-1], (ast.Break, ast.Return)) or exits(block[-1])


def caught_errors(*, anywhere: bool = False) -> tuple[type[BaseException], ...]:
    """List the errors that the job would go on after if they were raised now: in its innermost loop, or anywhere."""
    caught: list[Any] = []
    for frame in users_frames():
        for node in statements_at(frame.f_code.co_filename, frame.f_lineno)[::-1]:
            if isinstance(node, (ast.For, ast.While)) and not anywhere:
                return tuple(caught)
            protects = isinstance(node, ast.Try) and frame.f_lineno <= (node.body[-1].end_lineno or 0)
            for handler in node.handlers if protects else ():
                if not (isinstance(handler.body[-1], ast.Raise) or exits(handler.body[-1])):
                    kinds = value_of(handler.type, frame) if handler.type else Exception
                    caught += filter(inspect.isclass, kinds if isinstance(kinds, tuple) else [kinds])
    return tuple(caught)


def iterated(node: Any, frame: FrameType) -> Any:
    """Give what a `for` statement runs over, under any numbering and progress bar, or None."""
    if isinstance(node, ast.Call) and called(node) in _PASSING_ON and node.args:
        return iterated(node.args[0], frame)
    if isinstance(node, ast.Call) and called(node) == "trange":
        node = ast.Call(ast.Name("range", ast.Load()), node.args, [])
    found = value_of(node, frame)
    return getattr(found, "iterable", None) if type(found).__module__.startswith("tqdm") else found


def length(loop: Loop) -> int | None:
    try:
        return len(iterated(loop.node.iter, loop.frame))
    except Exception:  # A `while`, a stream, or the job's own __len__.
        return None


def rebind(frame: FrameType, name: str, value: Any) -> Any:
    """Set a variable as the frame sees it, and give what it was. UNSET stands for a global that does not exist."""
    code = frame.f_code
    local = _in_a_function(frame) and name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars)
    names = frame.f_locals if local else frame.f_globals
    earlier = names.get(name, UNSET)
    if value is not UNSET:
        names[name] = value
    elif not local:
        del names[name]
    if local and sys.version_info < (3, 13):  # Until then, f_locals is a copy.
        ctypes.pythonapi.PyFrame_LocalsToFast(ctypes.py_object(frame), ctypes.c_int(0))
    return earlier
