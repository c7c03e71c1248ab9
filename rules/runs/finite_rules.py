"""Whether a job's losses and weights stay finite."""

import math
from typing import NamedTuple

from rocm_doctor.core.findings import Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.core.runs.job_steps import Batch, NotFinite
from rocm_doctor.rules.base import Findings, rule
from rocm_doctor.rules.runs.job_helpers import found_in

LASTING = 3  # Of the last steps that were looked at.
_FORWARD, _OPTIMIZER = ("forward", "train"), ("optimizer", "train")


class _Sighting(NamedTuple):
    step: int
    message: str
    lines: tuple[str, ...] = _FORWARD
    lasting: bool = False
    advice: str = ""  # Where the precision of the whole job is not the point.


def _events(record: JobRecord, found_in: str) -> list[NotFinite]:
    return sorted((event for event in record.all("not_finite") if event.found_in == found_in), key=lambda e: e.step)


def _has_labels(batch: Batch) -> bool:
    return not batch.rows or any(row.trained or not row.labels for row in batch.rows)


def _losses(record: JobRecord) -> list[_Sighting]:
    """The losses that were not finite, but for those of a batch without labels, and a loss scaler's overflows."""
    scaled = record.ranks_with("loss-scaled")
    seen = [b for b in record.batches if _has_labels(b) and not (scaled and math.isinf(b.loss))]
    lasting = len(seen) >= LASTING and not any(math.isfinite(batch.loss) for batch in seen[-LASTING:])
    text, first = _("The loss is {value} at step {step}."), _("The first module that gives such a value is {name}.")
    sightings = []
    for batch in (batch for batch in seen if not math.isfinite(batch.loss)):
        origin = " " + first.format(name=batch.not_finite_in) if batch.not_finite_in else ""
        sightings.append(
            _Sighting(batch.step, text.format(value=batch.loss, step=batch.step) + origin, lasting=lasting)
        )
    unlabelled = {batch.step for batch in record.batches if not _has_labels(batch)}
    return sightings + [
        _Sighting(event.step, text.format(value=event.value, step=event.step), lasting=event.lasting)
        for event in _events(record, "loss")
        if event.lasting or event.step not in unlabelled
    ]


def _gradients(record: JobRecord) -> list[_Sighting]:
    text = _("At step {step} the loss is finite, but the gradient of {name} is not.")
    lasting = record.steps >= LASTING and all(update.bad_gradient for update in record.updates[-LASTING:])
    return [
        _Sighting(update.step, text.format(step=update.step, name=name or _("a weight")), lasting=lasting)
        for update in record.updates
        for name in update.bad_gradient
    ]


def _ruin(record: JobRecord) -> _Sighting | None:
    """The first sight of weights that are not finite."""
    text = _("After step {step}, {name} is NaN or infinite.")
    found = [(update.step, name, update.dtype) for update in record.updates for name in update.bad_weight]
    found += [(event.step, event.name, event.dtype) for event in _events(record, "step") + _events(record, "weights")]
    if not found:
        return None
    step, name, dtype = min(found, key=lambda sight: sight[0])
    advice = _("Adam's epsilon is 0 in float16. Keep the trained weights in float32, or use bf16.")
    message = text.format(step=step, name=name or _("a weight"))
    return _Sighting(step, message, _OPTIMIZER, True, advice if dtype == "float16" else "")


def ruined_files(record: JobRecord) -> list[str]:
    """A sentence for the first file that was saved with weights that are not finite, if there is one."""
    text = _("{file}, saved after step {step}, holds NaN or infinity in {name}.")
    return [text.format(file=e.saved_in, step=e.step, name=e.name) for e in _events(record, "file")[:1]]


def _saved(record: JobRecord) -> _Sighting | None:
    if not (events := _events(record, "file")):
        return None
    advice = _("Find where these values come from: they were loaded, or changed outside the optimizer's steps.")
    if events[0].dtype == "float16":
        advice = _("float16 holds no number above 65504. Save the weights in bf16 or float32.")
    return _Sighting(events[0].step, ruined_files(record)[0], (), True, advice)


def _advice(record: JobRecord) -> str:
    if record.model.precision == "float16":
        return _("Train in bf16 or float32. If it stays, lower the learning rate and run `rocm-doctor kernels`.")
    return _(
        "Look in that step's batch for NaN, a division by 0 or the logarithm of 0. "
        "If it is sound, lower the learning rate, clip the gradients and run `rocm-doctor kernels`."
    )


def _by_the_trainer(record: JobRecord, step: int) -> str | None:
    counts = (event.trainer_step for event in record.all("not_finite") if event.step == step)
    other = next((count for count in counts if count not in (None, step)), None)
    return _("By the Trainer's count, that is step {step}.").format(step=other) if other else None


@rule("model", after=["labels-all-masked"])
def nan_precision(record: JobRecord) -> Findings:
    passes, ruin = _losses(record) + _gradients(record), _ruin(record)
    consequences = ruined_files(record)
    if ruin and (cause := next((sighting for sighting in passes if sighting.step == ruin.step), None)):
        sighting, consequences = cause._replace(lasting=True), [ruin.message, *consequences]
    elif worst := ruin or _saved(record) or min(passes, key=lambda s: (not s.lasting, s.step), default=None):
        sighting = worst
    elif record.ranks_with("steps-skipped"):
        sighting = _Sighting(
            0, _("The gradients overflow at every loss scale, so every step is skipped."), lasting=True
        )
    else:
        return
    evidence = (_by_the_trainer(record, sighting.step), *(text for text in consequences if text != sighting.message))
    advice = sighting.advice or _advice(record)
    severity: Severity = "error" if sighting.lasting else "warning"
    yield found_in(record, sighting.lines, severity, sighting.message, advice, *filter(None, evidence))
