"""Starts a task. The arguments are its module, and a JSON file of the arguments of that module's `run`."""

import contextlib
import gc
import importlib
import json
import os
import sys
import traceback
from pathlib import Path
from typing import Iterator

from . import channel
from .cutting import beginning


def root_cause(error: BaseException) -> BaseException:
    seen = []
    while error.__cause__ and error not in seen:
        seen.append(error)
        error = error.__cause__
    return error


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Hide from the garbage collector what is imported: a million objects that never die take seconds to search."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def main() -> None:
    task, arguments = sys.argv[1:]
    os.dup2(2, 1)  # One log, in order.
    channel.die_with_the_doctor()
    try:
        with importing():
            module = importlib.import_module(f"..{task}", __package__)
        module.run(**json.loads(Path(arguments).read_bytes()))
    except channel.Stop as stop:
        channel.send(failure=stop.failure)
    except Exception as error:
        traceback.print_exc()
        root = root_cause(error)
        channel.send(failure=channel.Stop("raised", beginning(f"{type(root).__name__}: {root}", 1000)).failure)
    else:
        channel.leave(0)
    channel.leave(1)
