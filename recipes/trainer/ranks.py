"""Coordinate the processes under torchrun. All train together; the first alone evaluates and saves."""

import datetime
import os
from typing import Any

import torch
import torch.distributed as distributed

from .protocol import Job


def join(job: Job) -> None:
    if job.ranks > 1:
        if job.gpu:
            torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
        waiting = datetime.timedelta(seconds=job.seconds + 600)  # The others wait through the first evaluation.
        distributed.init_process_group("nccl" if job.gpu else "gloo", timeout=waiting)


def is_first() -> bool:
    return not (distributed.is_available() and distributed.is_initialized() and distributed.get_rank())


def of_each(value: Any) -> list[Any]:
    """Gather each rank's value. Every rank must call it, so it is also where they wait for each other."""
    if not (distributed.is_available() and distributed.is_initialized()):
        return [value]
    values = [None] * distributed.get_world_size()
    distributed.all_gather_object(values, value)
    return values
