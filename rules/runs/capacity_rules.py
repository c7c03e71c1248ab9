"""Whether a job keeps moving, and has the time, memory and disk for its whole run."""

from rocm_doctor.core.findings import NewSetting
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.forecast import forecast, typical_step
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.text import size
from rocm_doctor.rules.base import Findings, Irrelevant, Skip, found, manual, rule
from rocm_doctor.rules.runs.job_helpers import found_in, setting

NEARLY_FULL = 0.95
NOTICEABLE_SECONDS = 0.01  # Of a step.
FEWEST_TIMED = 3
KEPT_CHECKPOINTS = 3


@rule("system")
def job_hangs(record: JobRecord) -> Findings:
    """The job stands still.

    No module is called, and nothing is read or written. With several processes, one usually waits in a collective,
    such as a barrier, that the others never call. Each one's stack shows where it is.

    Repair: Have every rank call the same collectives in the same order, outside any `if rank == 0`.

    Source: docs/rehearse.md
    """
    if record.still_seconds is not None:
        message = _("After {steps} steps, nothing moved for {seconds:.0f} s.")
        advice = _("Look at the lines above. If the job may rightly pause for that long, raise --patience.")
        if len(record.events["began"]) > 1:
            advice = _("Have every rank call the same collectives in the same order, outside any `if rank == 0`.")
        message = message.format(steps=record.steps, seconds=record.still_seconds)
        yield found("error", message, record.stacks, manual(advice))


@rule("system")
def input_bound(record: JobRecord) -> Findings:
    """Most of a step waits for data.

    The GPU idles while the next batch is read, tokenized or collated.

    Repair: Tokenize once, before training. Give the DataLoader workers.

    Source: docs/rehearse.md
    """
    if not (step := typical_step(record)) or len(record.all("timing")) < FEWEST_TIMED:
        raise Skip(_("too few steps were seen"))
    if step.data > max(step.seconds / 2, NOTICEABLE_SECONDS):
        message = _("{share:.0%} of each step waits for its batch.").format(share=step.data / step.seconds)
        advice = _("Move work out of the dataset and the collator, to before training, or raise {setting}.")
        advice = advice.format(setting="dataloader_num_workers" if record.trainer else "num_workers")
        yield found_in(record, ("loader", "train"), "warning", message, advice)


@rule("system")
def disk_full(record: JobRecord) -> Findings:
    whole, schedule = forecast(record), record.schedule
    if not (schedule and whole.checkpoint_bytes and whole.one_checkpoint_bytes and record.disk_free is not None):
        raise Skip(_("no checkpoint of a Trainer was seen"))
    # A new checkpoint is written before the oldest is deleted.
    rotates = bool(schedule.kept and schedule.kept < (schedule.checkpoints or 0))
    if (needed := whole.checkpoint_bytes + whole.one_checkpoint_bytes * rotates) > record.disk_free:
        message = _("The checkpoints need {needed}, from {one} each, and {free} are free in {folder}.")
        sizes = {"needed": size(needed), "one": size(whole.one_checkpoint_bytes), "free": size(record.disk_free)}
        advice = _("Set or lower save_total_limit, raise save_steps, or move output_dir to a larger disk.")
        room = min(record.disk_free // whole.one_checkpoint_bytes - 1, KEPT_CHECKPOINTS)
        cure = NewSetting(("save_total_limit",), room, schedule.kept, ("save_steps", "save_strategy", "output_dir"))
        message = message.format(folder=schedule.folder, **sizes)
        yield found_in(record, ("train",), "error", message, advice, cure=cure if room > 0 else None)


@rule("gpu")
def gpu_oom(record: JobRecord) -> Findings:
    if not (pulses := [pulse for pulse in record.all("pulse") if pulse.vram_total]):
        raise Irrelevant
    fullest = max(pulses, key=lambda pulse: pulse.vram_needed / pulse.vram_total)
    if fullest.vram_needed > NEARLY_FULL * fullest.vram_total:
        message = _("The job needs {needed} of the GPU's {total}, which leaves little for a long run.")
        advice = _("Lower the batch size or {setting}, or switch on gradient checkpointing.")
        message = message.format(needed=size(fullest.vram_needed), total=size(fullest.vram_total))
        yield found("warning", message, fix=manual(advice.format(setting=setting(record, "max_length", "cutoff_len"))))


@rule("system")
def host_oom(record: JobRecord) -> Findings:
    if not record.ram_total:
        raise Skip(_("the memory was not seen"))
    if record.ram_least_free is not None and record.ram_least_free < (1 - NEARLY_FULL) * record.ram_total:
        message = _("While the job ran, only {free} of {total} of RAM were left.")
        message = message.format(free=size(record.ram_least_free), total=size(record.ram_total))
        yield found("warning", message, fix=manual(_("Use fewer workers or ranks, or give the container more RAM.")))
