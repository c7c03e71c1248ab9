"""What the whole run will take, from the few steps that were seen."""

import statistics
from typing import Any

import msgspec

from rocm_doctor.core.runs.job_record import JobRecord, StepTiming

PHASES = ("data", "forward", "backward", "optimizer")
OUTLIER = 3
_SUMMED = ("checkpoint_bytes", "evaluation_seconds", "checkpoint_seconds")
_PEAKS = ("peak_memory_bytes", "peak_ram_bytes", "one_checkpoint_bytes", "vram_bytes")


class Forecast(msgspec.Struct, frozen=True):
    """None where it is unknown."""

    steps: int | None = None
    seconds: float | None = None
    peak_memory_bytes: int | None = None  # Of the fullest GPU; of the host where the job uses none.
    checkpoint_bytes: int | None = None  # Of all that are kept at the end.
    one_checkpoint_bytes: int | None = None
    free_disk_bytes: int | None = None
    peak_ram_bytes: int | None = None
    ram_bytes: int | None = None
    vram_bytes: int | None = None
    step: StepTiming | None = None
    evaluation_seconds: float | None = None  # Of all evaluations together.
    checkpoint_seconds: float | None = None


def typical_step(record: JobRecord) -> StepTiming | None:
    """The mean, without the few steps that compiled a kernel for a new shape, or met a busy machine."""
    if not (timings := sorted(record.all("timing"), key=lambda timing: timing.seconds)):
        return None
    usual = timings[-1 - len(timings) // 10].seconds
    kept = [timing for timing in timings if timing.seconds <= OUTLIER * usual]
    return StepTiming(*(statistics.fmean(getattr(timing, part) for timing in kept) for part in ("seconds", *PHASES)))


def _of_one_training(record: JobRecord) -> Forecast:
    schedule, step = record.schedule, typical_step(record)
    pulses = [pulses[-1] for pulses in record.events["pulse"].values()]
    ram = sum(pulse.ram_bytes for pulse in pulses) or None
    fullest = max(pulses, key=lambda pulse: pulse.vram_bytes or 0, default=None)
    one = max((checkpoint.bytes for checkpoint in record.all("checkpoint")), default=None)
    count = schedule.checkpoints if schedule else None
    kept = min(count, schedule.kept or count) if schedule and count else count
    evaluations = schedule.evaluations if schedule and record.all("evaluation") else None
    evaluating = None if evaluations is None else evaluations * record.last("evaluation")
    saving = count * record.last("checkpoint").seconds if count and one is not None else None
    stored = 0 if kept == 0 else None
    if schedule and count and kept and one is not None:
        mean_step = schedule.steps * (2 * count - kept + 1) / (2 * count)  # Of those that are kept.
        stored = round(kept * (one + record.last("checkpoint").growth * mean_step))
    seconds = None
    if schedule and step:
        seconds = round(record.startup_seconds + schedule.steps * step.seconds + (evaluating or 0) + (saving or 0), 1)
    elif schedule and schedule.steps <= record.steps and not record.ranks_with("ended-early"):
        seconds = round(record.startup_seconds, 1)  # It was over before a step was timed.
    return Forecast(
        steps=schedule.steps if schedule else None,
        seconds=seconds,
        peak_memory_bytes=(fullest and fullest.vram_bytes) or ram,
        checkpoint_bytes=stored,
        one_checkpoint_bytes=one,
        free_disk_bytes=record.disk_free,
        peak_ram_bytes=ram,
        ram_bytes=record.ram_total,
        vram_bytes=fullest.vram_total if fullest else None,
        step=step,
        evaluation_seconds=evaluating,
        checkpoint_seconds=saving,
    )


def forecast(record: JobRecord) -> Forecast:
    """Forecast a job: the sum of its trainings, the peaks of any, and the step of the longest."""
    parts = [_of_one_training(stage) for stage in record.stages]

    def known(name: str) -> list[Any]:
        return [value for part in parts if (value := getattr(part, name)) is not None]

    whole = {name: sum(known(name)) if len(known(name)) == len(parts) else None for name in ("steps", "seconds")}
    whole |= {name: sum(known(name)) for name in _SUMMED if known(name)}
    whole |= {name: max(known(name)) for name in _PEAKS if known(name)}
    whole["free_disk_bytes"] = min(known("free_disk_bytes"), default=None)
    return msgspec.structs.replace(max(parts, key=lambda part: part.seconds or 0), **whole)
