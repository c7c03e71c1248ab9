"""The gates. Each is a pure function of the record, and gives None when the run did not get as far as its evidence."""

import math
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

import msgspec

from rocm_doctor.core.facts.run_record import Record
from rocm_doctor.core.facts.scores import predictions
from rocm_doctor.core.i18n import N_, _

# The relative error of the worst adapter tensor. The known faults give 0.25 and more.
GRADIENT_TOLERANCE = {"fp32": 0.02, "fp16": 0.05, "bf16": 0.15}
LOSS_MUST_FALL_BY = 0.01
STANDARD_ERRORS = 2
MOST_INVALID = 0.05
ROWS_PER_TIE = 20  # A GPU may break a near tie between two labels either way.
ENOUGH_ROWS = 50

Verdict = tuple[bool, str] | None


class Gate(msgspec.Struct, frozen=True):
    id: str
    passed: bool
    status: Literal["passed", "failed", "undecided", "skipped"]
    title: str
    detail: str


def _device(record: Record) -> Verdict:
    if not (hardware := record.observed.hardware):
        return None
    if record.expected == "cpu":
        return True, _("the CPU; no GPU was tested")
    if hardware.device == "cpu":
        return False, _("the CPU instead of the GPU; torch is a {backend} build").format(backend=hardware.backend)
    if record.expected == "amd-gpu" and hardware.backend != "rocm":
        return False, _("{name} instead of the AMD GPU; --device cuda accepts it").format(name=hardware.name)
    return True, hardware.name


def _weights(record: Record) -> Verdict:
    if not (loaded := record.observed.loaded):
        return None
    if loaded.missing:
        message = _("{count} were not in the checkpoint and are random, such as {name}")
        return False, message.format(count=len(loaded.missing), name=loaded.missing[0])
    return True, _("{count:,} parameters").format(count=loaded.parameters)


def _gradients(record: Record) -> Verdict:
    if not (agreement := record.observed.agreement):
        return None
    limit = GRADIENT_TOLERANCE[record.job.dtype]
    if agreement.error <= limit:
        return True, _("an error of {error:.0e} on a small model").format(error=agreement.error)
    message = _("{error:.0%} wrong in {name}; {limit:.0%} is allowed")
    return False, message.format(error=agreement.error, name=_short(agreement.tensor), limit=limit)


def _finite(record: Record) -> Verdict:
    failure, trained = record.observed.failure, record.observed.trained
    if failure and failure.kind == "nan":
        message = (
            _("the loss is not finite in {dtype}")
            if failure.detail == "loss"
            else _("a gradient is not finite in {dtype}")
        )
        return False, message.format(dtype=record.job.dtype)
    return (
        (True, _("{steps} steps in {dtype}").format(steps=trained.steps, dtype=record.job.dtype)) if trained else None
    )


def _short(name: str) -> str:
    return name.removeprefix("base_model.model.").removeprefix("model.").removesuffix(".default.weight")


def _adapters(record: Record) -> Verdict:
    if not (trained := record.observed.trained):
        return None
    # While B stays zero A gets no gradient, so an idle optimizer is the cause when both are seen.
    idle = [name for name in trained.unchanged if name not in trained.without_gradient]
    for names, message in (
        (idle, _("{count} of {total} tensors had gradients but did not change, such as {name}")),
        (trained.without_gradient, _("{count} of {total} tensors got no gradient, such as {name}")),
    ):
        if names:
            return False, message.format(count=len(names), total=trained.adapters, name=_short(names[0]))
    return True, _("{total} tensors").format(total=trained.adapters)


def _loss(record: Record) -> Verdict:
    before, after = record.observed.before, record.observed.after
    if not (before and after):
        return None
    return after.loss < before.loss * (1 - LOSS_MUST_FALL_BY), f"{before.loss:.3f} → {after.loss:.3f}"


def _accuracy(record: Record) -> Verdict:
    before, after = record.observed.before, record.observed.after
    if not (before and after):
        return None
    truths = record.truths[: after.rows]
    was, now = (
        [guess == truth for guess, truth in zip(predictions(run.answers, record.job.labels), truths, strict=True)]
        for run in (before, after)
    )
    accuracy, majority = sum(now) / len(now), max(Counter(truths).values()) / len(truths)
    luck = STANDARD_ERRORS * math.sqrt(majority * (1 - majority) / len(truths))
    # McNemar's test: only the rows that changed tell the two apart.
    changed = sum(first != second for first, second in zip(was, now, strict=True))
    if sum(was) - sum(now) > STANDARD_ERRORS * math.sqrt(changed):
        message = _("{accuracy:.3f} is worse than the {before:.3f} before training")
        return False, message.format(accuracy=accuracy, before=sum(was) / len(was))
    message = _("{accuracy:.3f}; guessing scores {majority:.3f} ± {luck:.3f}")
    return accuracy > majority + luck, message.format(accuracy=accuracy, majority=majority, luck=luck)


def _valid(record: Record) -> Verdict:
    if not (after := record.observed.after):
        return None
    invalid = predictions(after.answers, record.job.labels).count(None)
    message = _("{invalid} of {rows} name no label").format(invalid=invalid, rows=after.rows)
    return invalid <= MOST_INVALID * after.rows, message


def _reload(record: Record) -> Verdict:
    reloaded, trained, after = record.observed.reloaded, record.observed.trained, record.observed.after
    if not (reloaded and trained):
        return None
    if reloaded.error:
        return False, reloaded.error
    if reloaded.digest != trained.digest:
        return False, _("the saved weights are not the trained ones")
    pairs = list(zip(reloaded.answers, after.answers if after else (), strict=False))
    if (differing := sum(first != second for first, second in pairs)) > len(pairs) // ROWS_PER_TIE:
        return False, _("{count} of {rows} answers changed").format(count=differing, rows=len(pairs))
    if not pairs:
        return True, _("the same weights")
    return True, _("the same weights, and {count} of {rows} answers").format(
        count=len(pairs) - differing, rows=len(pairs)
    )


class Rule(NamedTuple):
    title: str
    judge: Callable[[Record], Verdict]
    about_learning: bool = False  # A run that is too short may fail it on a sound stack.
    needs_labels: bool = False


GATES = {
    "device": Rule(N_("It ran on the right device"), _device),
    "weights-loaded": Rule(N_("Every weight was loaded"), _weights),
    "gradients-correct": Rule(N_("Gradients match the reference"), _gradients),
    "finite": Rule(N_("Loss and gradients are finite"), _finite),
    "adapters-trained": Rule(N_("Every adapter was trained"), _adapters),
    "loss-fell": Rule(N_("Held-out loss fell"), _loss, about_learning=True),
    "accuracy": Rule(N_("Accuracy beats guessing"), _accuracy, about_learning=True, needs_labels=True),
    "valid-answers": Rule(N_("Invalid answers are rare"), _valid, about_learning=True, needs_labels=True),
    "adapter-reloads": Rule(N_("The saved adapter reloads"), _reload),
}


def too_short(record: Record) -> bool:
    """Whether there were too few steps, or too few rows were evaluated, for learning to show."""
    trained, after = record.observed.trained, record.observed.after
    if not (trained and after):
        return False
    return trained.steps < record.min_steps or after.rows < min(ENOUGH_ROWS, len(record.truths))


def mechanics_hold(record: Record) -> bool:
    verdicts = (rule.judge(record) for rule in GATES.values() if not rule.about_learning)
    return all(verdict and verdict[0] for verdict in verdicts)


def judge(record: Record) -> list[Gate]:
    rules = {name: rule for name, rule in GATES.items() if record.job.labels or not rule.needs_labels}
    verdicts = {name: rule.judge(record) for name, rule in rules.items()}
    excused = mechanics_hold(record) and (too_short(record) or (record.job.build_tiny and record.data is not None))
    gates = []
    for name, verdict in verdicts.items():
        title = _(rules[name].title)
        if verdict is None:
            gates.append(Gate(name, False, "skipped", title, _("not reached")))
        elif verdict[0]:
            gates.append(Gate(name, True, "passed", title, verdict[1]))
        else:
            gates.append(Gate(name, False, "undecided" if excused else "failed", title, verdict[1]))
    return gates
