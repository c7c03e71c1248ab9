"""Score generated answers against their labels."""

import re
from collections.abc import Sequence

import msgspec

from rocm_doctor.recipes.trainer.protocol import Evaluation


class Scores(msgspec.Struct, frozen=True, kw_only=True):
    """Free-form text has no labels, so its first three are None."""

    accuracy: float | None = None
    macro_f1: float | None = None
    invalid: int | None = None  # Answers that name no label.
    rows: int | None = None
    loss: float | None = None
    latency_ms: float | None = None  # For one answer, when they are made in batches.


def predictions(answers: Sequence[str], labels: Sequence[str]) -> list[str | None]:
    """The first label that each answer names as a word, so that an untrained model's `**Joy**.` counts."""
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


def score(evaluation: Evaluation | None, truths: Sequence[str], labels: Sequence[str]) -> Scores:
    if not evaluation:
        return Scores()
    latency = round(1000 * evaluation.seconds_per_answer, 2)
    scores = Scores(rows=evaluation.rows, loss=round(evaluation.loss, 4), latency_ms=latency)
    if not labels:
        return scores
    counts = confusion(predictions(evaluation.answers, labels), truths, labels)
    f1 = [2 * row[at] / (sum(row) + sum(other[at] for other in counts)) for at, row in enumerate(counts) if sum(row)]
    return msgspec.structs.replace(
        scores,
        accuracy=round(sum(row[at] for at, row in enumerate(counts)) / evaluation.rows, 4),
        macro_f1=round(sum(f1) / len(f1), 4),
        invalid=sum(row[-1] for row in counts),
    )
