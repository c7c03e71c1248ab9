"""The gates of a smoke run. Each says what it saw, also when it passes, and its docstring is its title."""

import math
from collections import Counter
from typing import TypeVar

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.scores import predictions
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.rules.base import Findings, Irrelevant, Skip, found, rule

# The relative error of the worst adapter tensor. The known faults give 0.25 and more.
GRADIENT_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "bf16": 0.15}
LOSS_MUST_FALL_BY = 0.01
STANDARD_ERRORS = 2
MOST_INVALID = 0.05
ROWS_PER_TIE = 20  # A GPU may break a near tie between two labels either way.

Seen = TypeVar("Seen")


def _reached(observation: Seen | None) -> Seen:
    if observation is None:
        raise Skip(_("not reached"))
    return observation


def _needs_the_training(record: Record) -> None:
    if record.scored_only:
        raise Irrelevant


def _needs_a_checkpoint(record: Record) -> None:
    if record.job.shapes:
        raise Irrelevant


def _verdict(holds: bool, detail: str) -> Findings:
    return [found("info" if holds else "error", detail)]


def _short(name: str) -> str:
    name = name.removeprefix("module.")  # Under DistributedDataParallel.
    return name.removeprefix("base_model.model.").removeprefix("model.").removesuffix(".default.weight")


@rule("gpu")
def device(record: Record) -> Findings:
    """It ran on the right device"""
    hardware = _reached(record.observed.hardware)
    if record.expected == "cpu":
        return _verdict(True, _("the CPU; no GPU was tested"))
    if hardware.device == "cpu":
        message = _("the CPU instead of the GPU; torch is a {backend} build")
        return _verdict(False, message.format(backend=hardware.backend))
    if record.expected == "amd-gpu" and hardware.backend != "rocm":
        return _verdict(False, _("{name} instead of the AMD GPU; --device cuda accepts it").format(name=hardware.name))
    return _verdict(True, hardware.name)


@rule("model")
def weights_loaded(record: Record) -> Findings:
    """Every weight was loaded"""
    _needs_a_checkpoint(record)
    loaded = _reached(record.observed.loaded)
    if loaded.missing:
        message = _("{count} were not in the checkpoint and are random, such as {name}")
        return _verdict(False, message.format(count=len(loaded.missing), name=loaded.missing[0]))
    return _verdict(True, _("{count:,} parameters").format(count=loaded.parameters))


@rule("torch")
def gradients_correct(record: Record) -> Findings:
    """Gradients match the reference"""
    _needs_the_training(record)
    agreement, limit = _reached(record.observed.agreement), GRADIENT_TOLERANCE[record.job.dtype]
    if agreement.error <= limit:
        return _verdict(True, _("an error of {error:.0e} on a small model").format(error=agreement.error))
    message = _("{error:.0%} wrong in {name}; {limit:.0%} is allowed")
    return _verdict(False, message.format(error=agreement.error, name=_short(agreement.tensor), limit=limit))


@rule("torch")
def finite(record: Record) -> Findings:
    """Loss and gradients are finite"""
    failure, dtype = record.observed.failure, record.job.dtype
    if failure and failure.kind == "nan":
        own = {"loss": _("the loss is not finite in {dtype}"), "gradient": _("a gradient is not finite in {dtype}")}
        message = own.get(failure.detail, _("in {dtype}: {sighting}"))  # Otherwise it is the observer's.
        return _verdict(False, message.format(dtype=dtype, sighting=failure.detail))
    _needs_the_training(record)
    return _verdict(
        True, _("{steps} steps in {dtype}").format(steps=_reached(record.observed.trained).steps, dtype=dtype)
    )


@rule("libraries")
def adapters_trained(record: Record) -> Findings:
    """Every adapter was trained"""
    _needs_the_training(record)
    trained = _reached(record.observed.trained)
    if not trained.adapters:
        return _verdict(False, _("no step of the optimizer was seen"))
    # While B stays zero A gets no gradient, so an idle optimizer is the cause when both are seen.
    idle = [name for name in trained.unchanged if name not in trained.without_gradient]
    for names, message in (
        (idle, _("{count} of {total} tensors had gradients but did not change, such as {name}")),
        (trained.without_gradient, _("{count} of {total} tensors got no gradient, such as {name}")),
    ):
        if names:
            return _verdict(False, message.format(count=len(names), total=trained.adapters, name=_short(names[0])))
    return _verdict(True, _("{total} tensors").format(total=trained.adapters))


@rule("model", "learning")
def loss_fell(record: Record) -> Findings:
    """Held-out loss fell"""
    _needs_a_checkpoint(record)
    before, after = _reached(record.observed.before), _reached(record.observed.after)
    return _verdict(after.loss < before.loss * (1 - LOSS_MUST_FALL_BY), f"{before.loss:.3f} → {after.loss:.3f}")


@rule("model", "learning")
def accuracy(record: Record) -> Findings:
    """Accuracy beats guessing"""
    _needs_a_checkpoint(record)
    if not record.job.labels:
        raise Irrelevant
    before, after = _reached(record.observed.before), _reached(record.observed.after)
    truths = record.truths[: after.rows]
    was, now = (
        [guess == truth for guess, truth in zip(predictions(run.answers, record.job.labels), truths, strict=True)]
        for run in (before, after)
    )
    right, majority = sum(now) / len(now), max(Counter(truths).values()) / len(truths)
    luck = STANDARD_ERRORS * math.sqrt(majority * (1 - majority) / len(truths))
    # McNemar's test: only the rows that changed tell the two apart.
    changed = sum(first != second for first, second in zip(was, now, strict=True))
    if sum(was) - sum(now) > STANDARD_ERRORS * math.sqrt(changed):
        message = _("{accuracy:.3f} is worse than the {before:.3f} before training")
        return _verdict(False, message.format(accuracy=right, before=sum(was) / len(was)))
    message = _("{accuracy:.3f}; guessing scores {majority:.3f} ± {luck:.3f}")
    return _verdict(right > majority + luck, message.format(accuracy=right, majority=majority, luck=luck))


@rule("model", "learning")
def valid_answers(record: Record) -> Findings:
    """Invalid answers are rare"""
    _needs_a_checkpoint(record)
    if not record.job.labels:
        raise Irrelevant
    after = _reached(record.observed.after)
    invalid = predictions(after.answers, record.job.labels).count(None)
    message = _("{invalid} of {rows} name no label").format(invalid=invalid, rows=after.rows)
    return _verdict(invalid <= MOST_INVALID * after.rows, message)


@rule("libraries")
def adapter_reloads(record: Record) -> Findings:
    """The saved adapter reloads"""
    _needs_a_checkpoint(record)
    reloaded, trained = _reached(record.observed.reloaded), record.observed.trained
    if reloaded.error:
        return _verdict(False, reloaded.error)
    if not trained:
        return _verdict(True, record.job.adapter)
    if reloaded.digest != trained.digest:
        return _verdict(False, _("the saved weights are not the trained ones"))
    after = record.observed.after
    pairs = list(zip(reloaded.answers, after.answers if after else (), strict=False))
    if (differing := sum(first != second for first, second in pairs)) > len(pairs) // ROWS_PER_TIE:
        return _verdict(False, _("{count} of {rows} answers changed").format(count=differing, rows=len(pairs)))
    message = _("the same weights, and {count} of {rows} answers") if pairs else _("the same weights")
    return _verdict(True, message.format(count=len(pairs) - differing, rows=len(pairs)))
