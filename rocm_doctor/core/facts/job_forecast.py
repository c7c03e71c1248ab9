"""What the whole run will take, from the few steps that were seen."""

import statistics

import msgspec

from rocm_doctor.core.facts.job_record import JobRecord, StepTiming

PHASES = ("data", "forward", "backward", "optimizer")
OUTLIER = 3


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


def forecast(record: JobRecord) -> Forecast:
    schedule, step = record.schedule, typical_step(record)
    pulses = [pulses[-1] for pulses in record.events["pulse"].values()]
    ram = sum(pulse.ram_bytes for pulse in pulses) or None
    fullest = max(pulses, key=lambda pulse: pulse.vram_bytes or 0, default=None)
    one = max((checkpoint.bytes for checkpoint in record.all("checkpoint")), default=None)
    count = schedule.checkpoints if schedule else None
    kept = min(count, schedule.kept or count) if schedule and count else count
    evaluating = schedule.evaluations * record.last("evaluation") if schedule and record.all("evaluation") else None
    saving = count * record.last("checkpoint").seconds if count and one is not None else None
    stored = 0 if kept == 0 else None
    if schedule and count and kept and one is not None:
        mean_step = schedule.steps * (2 * count - kept + 1) / (2 * count)  # Of those that are kept.
        stored = round(kept * (one + record.last("checkpoint").growth * mean_step))
    seconds = None
    if schedule and step:
        seconds = round(record.startup_seconds + schedule.steps * step.seconds + (evaluating or 0) + (saving or 0), 1)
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
