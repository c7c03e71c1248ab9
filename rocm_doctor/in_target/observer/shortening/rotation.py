"""Let a plain loop remove a numbered checkpoint that only the skipped steps would have saved."""

from __future__ import annotations

import functools
import glob
import math
import os
import pathlib
import re
import shutil
import sys
from collections import defaultdict
from typing import Any

from ..job_state import job
from ..patching import around, guarded, is_users, note_unreached
from .user_code import caught_errors

_NUMBERED = re.compile(r"(.*?)(\d+)(\D*)")
_saved: dict[tuple[str, str], set[int]] = defaultdict(set)  # The numbers seen, by what stands around them in a path.
_missed: dict[str, tuple[str, int]] = {}  # The file and the line that wanted to remove each path.
job.on_new_stage += [_saved.clear, _missed.clear]


def _series(path: str) -> tuple[tuple[str, str], int] | None:
    """Split a path into its last number and what stands around that."""
    found = _NUMBERED.fullmatch(os.path.abspath(path))
    return ((found[1], found[3]), int(found[2])) if found else None


@guarded
def _look_around(path: str) -> bool:
    """Note the numbers of the paths that are like this one, and say whether it has a number."""
    if series := _series(path):
        others = map(_series, glob.glob("*".join(map(glob.escape, series[0]))))
        _saved[series[0]].update(other[1] for other in others if other and other[0] == series[0])
    return bool(series)


def _remove(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    caller = sys._getframe(2)  # Above the wrapper.
    numbered = args and job.enough and not job.trainer and is_users(caller) and _look_around(args[0])
    try:
        return original(*args, **kwargs)
    except FileNotFoundError:
        if not (numbered and job.cut) or issubclass(FileNotFoundError, caught_errors()):
            raise
        _missed[os.path.abspath(args[0])] = caller.f_code.co_filename, caller.f_lineno


def _would_be_saved(number: int, saved: set[int]) -> bool:
    """Whether a number continues those that were saved. Steps may be counted from 0 or from 1."""
    period, offset = max((functools.reduce(math.gcd, (n + offset for n in saved)), offset) for offset in (0, 1))
    return number >= min(saved) and (number + offset) % period == 0


def _check() -> None:
    """Report each removed path that the real run would not have saved either, as the training ends."""
    for path, (file, line) in _missed.items():
        _look_around(path)
        series, number = _series(path)  # type: ignore[misc]
        if not (_saved[series] and _would_be_saved(number, _saved[series])):
            note_unreached("never-saved", file, line, os.path.basename(path))


def install() -> None:
    job.on_end.append(_check)
    for owner, name in ((os, "remove"), (os, "unlink"), (shutil, "rmtree"), (pathlib.Path, "unlink")):
        around(owner, name, _remove)
