"""Whether a job's weights move by their gradients, on every rank alike."""

import math
from collections import defaultdict
from itertools import pairwise

from rocm_doctor.core.findings import NewSetting, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.job_steps import Update
from rocm_doctor.rules.base import Findings, Irrelevant, Skip, rule
from rocm_doctor.rules.runs.job_helpers import STEP_LINES, found_in, setting

FEWEST_STEPS = 3


def _updates(record: JobRecord) -> list[Update]:
    if record.steps < (1 if record.over else FEWEST_STEPS):
        raise Skip(_("too few steps were seen"))
    return record.updates


def _named(names: list[str]) -> list[str]:
    return names[:2] + ["…"] * (len(names) > 2)


def always(lists: list[list[str]]) -> list[str]:
    everywhere = set.intersection(*map(set, lists))
    return [name for name in lists[0] if name in everywhere]


@rule("model")
def reentrant_checkpointing(record: JobRecord) -> Findings:
    switch = setting(record, "use_reentrant=False", "use_reentrant_gc: false")
    advice = _("Set {setting} where checkpointing is switched on.").format(setting=switch)
    starved = record.ranks_with("loss-detached") or (record.updates and always([u.unreached for u in record.updates]))
    if record.ranks_with("reentrant-unconnected") and not record.ranks_with("reentrant") and starved:
        message = _("No input of the reentrant checkpoints requires a gradient, so the weights inside them get none.")
    elif record.ranks_with("reentrant") and record.model.shares_keys:
        message = _("This model's layers share keys and values, so reentrant checkpointing gives wrong gradients.")
    else:
        return
    cure = NewSetting(("use_reentrant",), False, seen=True)
    if record.trainer == "llamafactory":
        cure = NewSetting(("use_reentrant_gc",), False, beside=("finetuning_type",))
    yield found_in(record, ("train", "forward"), "error", message, advice, cure=cure)


def _unmoved(record: JobRecord, updates: list[Update]) -> Findings:
    """Under warm-up the first steps rightly move nothing, so only those at the full rate count."""
    if record.ranks_with("rate-rose") and not any(update.full_rate for update in updates):
        return  # A warm-up by hand, with a rate for each epoch.
    made = {update.step for update in updates if update.moved is not None}
    if len(made) > FEWEST_STEPS and updates[-1].full_rate and not any(u.rate or u.moved for u in updates):
        message = _("The learning rate was 0 at each of {steps} steps.").format(steps=record.steps)
        # A scheduler that is stepped after each epoch only wastes the first.
        severity: Severity = "error" if record.over and not record.ranks_with("scheduled") else "warning"
        yield found_in(record, STEP_LINES, severity, message, _("Call scheduler.step() after each optimizer.step()."))
    judged = [update for update in updates if update.rate >= 0.9 * update.full_rate and update.moved is not None]
    if judged and judged[-1].rate > 1.2 * judged[0].rate:
        return  # A warm-up that the job does by hand.
    steps = len({update.step for update in judged})  # Each has an update for each rank and each optimizer.
    if steps >= FEWEST_STEPS and not any(update.moved for update in updates):
        message = _("The weights have gradients, but {steps} steps at a learning rate of {rate:g} changed none.")
        advice = _("Raise the learning rate, or keep the trained weights in float32: {dtype} rounds small steps away.")
        advice = advice.format(dtype=judged[-1].dtype) if judged[-1].rate else _("Set a learning rate above 0.")
        message = message.format(steps=steps, rate=judged[-1].rate)
        yield found_in(record, ("optimizer", "train"), "error", message, advice)


@rule("model", after=["labels-all-masked", "reentrant-checkpointing", "nan-precision"])
def nothing_learns(record: JobRecord) -> Findings:
    """No weight moves by its gradient.

    The job runs to its end and saves a model that is the one it started with. The adapters may sit on layers that text
    never reaches, the optimizer may hold other weights than those that get gradients, or its steps may be too small.

    Repair: Put the adapters on the language model, make the optimizer after them, and call its `step` after `backward`.

    Source: docs/rehearse.md
    """
    targets = _("Make the trained weights ones that the input reaches: check {setting}.")
    targets = targets.format(setting=setting(record, "target_modules", "lora_target"))
    if record.ranks_with("loss-detached") and not record.model.trainable:
        advice = _("Compute it outside torch.no_grad(), from a model that has trainable weights.")
        yield found_in(record, ("backward",), "error", _("The loss does not require a gradient."), advice)
        return
    if record.ranks_with("loss-detached") and not record.steps:
        message = _("The loss depends on none of the {count} trainable weights.").format(count=record.model.trainable)
        yield found_in(record, ("backward",), "error", message, targets, *record.model.first_trainable)
        return
    if record.ranks_with("never-steps") and record.ranks_with("optimizer-made"):
        message = _("Hundreds of backward passes went by without a step of the optimizer.")
        yield found_in(record, ("backward",), "error", message, _("Call optimizer.step() after backward()."))
        return
    updates = _updates(record)
    outside = always([update.outside for update in updates]) if not record.model.sharded else []
    if any(update.with_gradient for update in updates):
        yield from _unmoved(record, updates)
        if unreached := always([update.unreached for update in updates]):
            message = _("{count} of the {total} trainable weights got no gradient, and stay as they are.")
            message = message.format(count=len(unreached), total=record.model.trainable)
            advice = targets if "lora_" in unreached[0] else _("Freeze them, unless other inputs will reach them.")
            yield found_in(record, (), "info", message, advice, *_named(unreached))
        if 0 < len(outside) < record.model.trainable - len(unreached):  # If all are, the optimizer holds copies.
            message = _("{count} weights get gradients, but are in no optimizer.").format(count=len(outside))
            advice = _("Make the optimizer once the model is complete, or freeze what is not to be trained.")
            yield found_in(record, ("optimizer",), "warning", message, advice, *_named(outside))
    elif outside:
        message = _("The optimizer holds none of the {count} weights that get gradients.").format(count=len(outside))
        advice = _("Make the optimizer after the adapters have been added, from that model's parameters.")
        yield found_in(record, ("optimizer",), "error", message, advice, *_named(outside))
    else:
        message = _("No weight had a gradient at any of {steps} steps.").format(steps=record.steps)
        advice = targets if record.trainer else _("Call zero_grad() after step(), not before it.") + " " + targets
        yield found_in(record, STEP_LINES, "error", message, advice, *record.model.first_trainable)


@rule("model")
def gradients_not_cleared(record: JobRecord) -> Findings:
    """Gradients pile up from step to step.

    `backward` adds to the gradients that are there. Unless they are cleared after each step, every step also repeats
    all the earlier ones.

    Repair: Call optimizer.zero_grad() after each optimizer.step().

    Source: docs/rehearse.md
    """
    later = [update for update in _updates(record) if update.step > 1]
    steps, piled = len({update.step for update in later}), len({update.step for update in later if update.piled})
    if piled >= max(2, steps / 3):
        message = _("At {count} of {steps} steps the gradients still held those of the step before.")
        message = message.format(count=piled, steps=steps)
        yield found_in(record, STEP_LINES, "error", message, _("Call optimizer.zero_grad() after optimizer.step()."))


@rule("model", after=["nothing-learns", "labels-all-masked"])
def gradients_discarded(record: JobRecord) -> Findings:
    """Gradients are cleared before any step has used them.

    A loop that accumulates several batches for each step, but calls `zero_grad` for each batch, learns only from the
    last of them. A job that sums the gradients by itself looks the same, and is sound.

    Repair: Call optimizer.zero_grad() only after optimizer.step().

    Source: docs/rehearse.md
    """
    _updates(record)
    pairs = (pair for batches in record.events["batch"].values() for pair in pairwise(batches))
    # Two passes over one batch are a method, such as SAM. A bad batch is skipped only now and then.
    lost = len({new.step for old, new in pairs if new.starts_again and new.digest != old.digest})
    steps = len({batch.step for batch in record.batches if batch.step > 1})
    if lost >= max(FEWEST_STEPS, 0.8 * steps):
        message = _("At {count} of {steps} steps the gradients of earlier batches were cleared before they were used.")
        advice = _("Unless you sum them yourself, call optimizer.zero_grad() only after optimizer.step().")
        yield found_in(record, STEP_LINES, "warning", message.format(count=lost, steps=steps), advice)


def _comparable(record: JobRecord) -> None:
    if len(record.events["began"]) < 2:
        raise Irrelevant
    if record.model.sharded or record.ranks_with("ranks-apart-by-design"):
        raise Skip(_("the ranks hold different parts of the model, or differ on purpose"))


def _differ(fingerprints: list[list[float]]) -> bool:
    first, *others = fingerprints
    pairs = (pair for other in others for pair in zip(first, other, strict=True))
    return any(not math.isclose(one, another, rel_tol=1e-7) for one, another in pairs)


@rule("model", after=["nan-precision"])
def ranks_diverge(record: JobRecord) -> Findings:
    """The processes hold different weights.

    Their gradients are not averaged, so each trains a model of its own on a part of the data, and one is saved.

    Repair: Call the model through its DistributedDataParallel wrapper, or the one that accelerator.prepare returns.

    Source: docs/rehearse.md
    """
    _comparable(record)
    by_step: dict[tuple[int, str, int], list[Update]] = defaultdict(list)
    for update in _updates(record):
        by_step[update.step, update.optimizer, len(update.after)].append(update)
    shared = [updates for _key, updates in sorted(by_step.items()) if len(updates) == len(record.events["began"])]
    apart = [updates[0].step for updates in shared if _differ([update.after for update in updates])]
    if len(apart) >= 2 and apart[-1] == shared[-1][0].step:
        message = _("From step {step} on, the ranks hold different weights: their gradients are not averaged.")
        advice = _("Call the model through its DistributedDataParallel wrapper, not the module inside it.")
        # Ranks that were never alike may each be a stage of a pipeline.
        severity: Severity = "warning" if _differ([update.before for update in shared[0]]) else "error"
        yield found_in(record, ("forward", "train"), severity, message.format(step=apart[0]), advice)


@rule("model")
def ranks_same_data(record: JobRecord) -> Findings:
    """Every process reads the same rows.

    More GPUs then make the run no faster and the batch no larger.

    Repair: Give the DataLoader a DistributedSampler, or pass it through accelerator.prepare.

    Source: docs/rehearse.md
    """
    _comparable(record)
    ranks = [[batch.digest for batch in batches if not batch.forced] for batches in record.events["batch"].values()]
    common = list(zip(*ranks, strict=False))
    if len(ranks) > 1 and len(set(common)) >= FEWEST_STEPS and all(len(set(digests)) == 1 for digests in common):
        message = _("All {ranks} ranks got the same rows, in each of {count} batches.")
        advice = _("Give the DataLoader a DistributedSampler, or pass it through accelerator.prepare.")
        yield found_in(
            record, ("loader", "train"), "error", message.format(ranks=len(ranks), count=len(common)), advice
        )
