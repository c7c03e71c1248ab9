"""Where only the working folder is a copy, move a Trainer's output into that copy too."""

from __future__ import annotations

import os
from typing import Any

from ..job_state import job
from ..patching import around, before

_originals: dict[str, str] = {}


def _move(arguments: Any) -> None:
    outputs = job.settings["outputs"]
    real = os.path.realpath(os.path.expanduser(arguments.output_dir or "."))
    if not real.startswith(os.path.dirname(outputs) + "/"):
        arguments.output_dir = outputs + real
        _originals[arguments.output_dir] = real


def _last_checkpoint(original: Any, folder: Any) -> Any:
    """A job that resumes still finds its checkpoints, which are only read."""
    found = original(folder) if os.path.isdir(folder) else None
    real = _originals.get(str(folder))
    return original(real) if real and not found and os.path.isdir(real) else found or original(folder)


def follow(module: Any) -> None:
    from transformers import trainer_utils

    before(module.TrainingArguments, "__post_init__", _move)
    around(trainer_utils, "get_last_checkpoint", _last_checkpoint)
