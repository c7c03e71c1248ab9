"""Starts a task. The arguments are its module, and a JSON file of the arguments of that module's `run`."""

import gc
import importlib
import json
import os
import sys
import traceback
from pathlib import Path

from . import channel


def root_cause(error: BaseException) -> BaseException:
    seen = []
    while error.__cause__ and error not in seen:
        seen.append(error)
        error = error.__cause__
    return error


def main() -> None:
    task, arguments = sys.argv[1:]
    os.dup2(2, 1)  # One log, in order.
    channel.die_with_the_doctor()
    try:
        gc.disable()  # The libraries import a million objects that never die; searching them costs seconds.
        module = importlib.import_module(f"..{task}", __package__)
        gc.freeze()
        gc.enable()
        module.run(**json.loads(Path(arguments).read_bytes()))
    except channel.Stop as stop:
        channel.send(failure=stop.failure)
    except Exception as error:
        traceback.print_exc()
        root = root_cause(error)
        channel.send(failure=channel.Stop("raised", f"{type(root).__name__}: {root}"[:1000]).failure)
    else:
        channel.leave(0)
    channel.leave(1)
