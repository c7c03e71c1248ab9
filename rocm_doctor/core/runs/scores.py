"""Score generated answers against their labels."""

import math
import re
import statistics
from collections.abc import Sequence

import msgspec

from rocm_doctor.recipes.trainer.protocol import Evaluation

Z = 1.96  # For 95%.


class Scores(msgspec.Struct, frozen=True, kw_only=True):
    """The scores of one evaluation. Free-form text has no labels, so its first three are None."""

    accuracy: float | None = None
    macro_f1: float | None = None
    invalid: int | None = None  # Answers that name no label.
    rows: int | None = None
    loss: float | None = None
    latency_ms: float | None = None  # For one answer, when they are made in batches.
    accuracy_interval: tuple[float, float] | None = None
    recall: dict[str, float] = {}  # Of each label that the evaluated rows have.


def predictions(answers: Sequence[str], labels: Sequence[str]) -> list[str | None]:
    """Find the first label that each answer names as a word, so that an untrained model's `**Joy**.` counts."""
    by_spelling = {label.casefold(): label for label in labels}
    longest_first = "|".join(map(re.escape, sorted(by_spelling, key=len, reverse=True)))
    # Chinese has no spaces between words, so only ASCII neighbours rule a match out.
    pattern = re.compile(rf"(?<![a-z0-9])(?:{longest_first})(?![a-z0-9])")
    found = (pattern.search(answer.casefold()) for answer in answers)
    return [by_spelling[match[0]] if match else None for match in found]


def confusion(guesses: Sequence[str | None], truths: Sequence[str], labels: Sequence[str]) -> list[list[int]]:
    """A row for each true label; a column for each label, and a last one for invalid answers."""
    place = {label: index for index, label in enumerate([*labels, None])}
    counts = [[0] * len(place) for _label in labels]
    for guess, truth in zip(guesses, truths, strict=False):
        counts[place[truth]][place[guess]] += 1
    return counts


def wilson_interval(right: int, rows: int) -> tuple[float, float]:
    """Return Wilson's interval, which unlike the usual ± keeps a width when every answer is right."""
    middle, half = right + Z**2 / 2, Z * math.sqrt(right * (rows - right) / rows + Z**2 / 4)
    return round(abs(middle - half) / (rows + Z**2), 4), round((middle + half) / (rows + Z**2), 4)


def loss_margin(before: Evaluation, after: Evaluation) -> float | None:
    """Return the margin of error of the change in loss, taken row by row."""
    changes = [second - first for first, second in zip(before.losses, after.losses, strict=False)]
    return round(Z * statistics.stdev(changes) / math.sqrt(len(changes)), 4) if len(changes) > 1 else None


def score(evaluation: Evaluation | None, truths: Sequence[str], labels: Sequence[str]) -> Scores:
    if not evaluation:
        return Scores()
    latency = round(1000 * evaluation.seconds_per_answer, 2)
    scores = Scores(rows=evaluation.rows, loss=round(evaluation.loss, 6), latency_ms=latency)
    if not labels:
        return scores
    counts = confusion(predictions(evaluation.answers, labels), truths, labels)
    f1 = [2 * row[at] / (sum(row) + sum(other[at] for other in counts)) for at, row in enumerate(counts) if sum(row)]
    right = sum(row[at] for at, row in enumerate(counts))
    return msgspec.structs.replace(
        scores,
        accuracy=round(right / evaluation.rows, 4),
        accuracy_interval=wilson_interval(right, evaluation.rows),
        recall={labels[at]: round(row[at] / sum(row), 4) for at, row in enumerate(counts) if sum(row)},
        macro_f1=round(sum(f1) / len(f1), 4),
        invalid=sum(row[-1] for row in counts),
    )
