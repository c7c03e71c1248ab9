"""Divide a sample into training rows and test rows, so that no text is in both and each class keeps its share."""

import random
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.row_account import REASONS, ClassRows, RowAccount
from rocm_doctor.recipes.trainer.row_format import in_proportion
from rocm_doctor.rows.forms import TrainingRow, earlier_answers
from rocm_doctor.rows.labels import check_labels
from rocm_doctor.rows.sampling import MOST_PLACES, Placed, Sample

FEWEST_ROWS = 30
FEWEST_TEST_ROWS = 12


class Split(NamedTuple):
    train: list[TrainingRow]
    test: list[TrainingRow]  # Any first part of them has the classes in their shares.
    labels: tuple[str, ...]  # Empty for free-form text.
    account: RowAccount


def _identity(row: TrainingRow, labelled: bool) -> Hashable:
    """Identify a row regardless of case and spacing. A free-form question may come again with another answer."""
    texts = (*(turn.content for turn in row.earlier), row.prompt, "" if labelled else row.completion)
    return tuple(" ".join(text.casefold().split()) for text in texts)


def _too_few(sample: Sample, count: int) -> InputError:
    message = _("There are {count} different rows to train on; training and judging take at least {least}.")
    reasons = (f"{_(REASONS[reason])} ({', '.join(places)})" for reason, places in sample.places.items())
    left_out = _("Rows were left out for: {reasons}.").format(reasons="; ".join(reasons)) if sample.places else ""
    return InputError(f"{message.format(count=count, least=FEWEST_ROWS)} {left_out}".strip())


def _conflicts(alike: Mapping[Hashable, Sequence[Placed]]) -> list[str]:
    by_label = ({row.completion: place for row, place in rows} for rows in alike.values())
    return [", ".join(sorted(places.values())[:MOST_PLACES]) for places in by_label if len(places) > 1]


def split_sample(sample: Sample, names: Mapping[str, str], test_rows: int, seed: int) -> Split:
    """Split the sample; without a test file, a fifth is held out. `names` has each answer's label, if any."""
    labels, shuffler = tuple(dict.fromkeys(names.values())), random.Random(seed)

    def class_of(placed: Placed) -> str:
        return placed.row.completion if labels else ""

    def shuffled(rows: list[Placed]) -> list[Placed]:
        named = [Placed(replace(row, completion=names.get(row.completion, row.completion)), at) for row, at in rows]
        return shuffler.sample(named, len(named))

    train, test = (shuffled(sample.rows(held_out=held_out)) for held_out in (False, True))
    alike: dict[Hashable, list[Placed]] = {}
    for placed in train:
        alike.setdefault(_identity(placed.row, bool(labels)), []).append(placed)
    if len(alike) < FEWEST_ROWS:
        raise _too_few(sample, len(alike))
    if labels:
        check_labels(labels, sample.usable.total())
    conflicts, kept = _conflicts(alike), Counter(map(class_of, train + test))
    if test:
        test = in_proportion(test, class_of)
        for placed in test[test_rows:]:
            sample.leave_out(class_of(placed), "spare-test")
        test = test[:test_rows]
    else:
        test = _held_out(list(alike.values()), class_of, min(test_rows, max(FEWEST_TEST_ROWS, len(alike) // 5)))
    taken, train = {id(placed) for placed in test}, []
    for placed in test:
        for twin in alike.pop(_identity(placed.row, bool(labels)), ()):
            if id(twin) not in taken:
                sample.leave_out(class_of(twin), "also-held-out", twin.place)
    if not (train := [placed for rows in alike.values() for placed in rows]):
        raise InputError(_("Every training row is also a test row."))
    if unseen := sorted(set(map(class_of, test)) - set(map(class_of, train))):
        message = _("The label {label} is in no training row. Add some, or take out its test rows, such as {place}.")
        place = next(placed.place for placed in test if class_of(placed) == unseen[0])
        raise InputError(message.format(label=unseen[0], place=place))
    train, test = _with_earlier_answers(train, test, bool(labels))
    test = in_proportion(test, class_of)
    classes = _classes(sample, names, kept, Counter(map(class_of, train)), Counter(map(class_of, test)))
    account = RowAccount(form=sample.layouts[0].form, classes=classes, places=sample.places, conflicts=conflicts)
    return Split([placed.row for placed in train], [placed.row for placed in test], labels, account)


def _with_earlier_answers(train: list[Placed], test: list[Placed], labelled: bool) -> tuple[list[Placed], list[Placed]]:
    """Add each conversation's other answers to its own side. An opening that many share is added once, to training."""
    seen = {_identity(placed.row, labelled) for placed in train + test}

    def answers(side: list[Placed]) -> Iterator[Placed]:
        for last in side:
            for row in earlier_answers(last.row):
                if (identity := _identity(row, labelled)) not in seen:
                    seen.add(identity)
                    yield Placed(row, last.place)
            yield last

    return list(answers(train)), list(answers(test))


def _held_out(alike: list[list[Placed]], class_of: Callable[[Placed], str], count: int) -> list[Placed]:
    """Choose the rows to hold out. One text of each class always stays, to be trained on."""
    spared = {class_of(placed): id(rows) for rows in alike for placed in rows}.values()
    return in_proportion([rows[0] for rows in alike if id(rows) not in spared], class_of)[:count]


def _classes(
    sample: Sample, names: Mapping[str, str], kept: Counter[str], train: Counter[str], test: Counter[str]
) -> list[ClassRows]:
    known = {label: label for label in names.values()} | dict(names)
    left_out = {label: Counter[str]() for label in (*names.values(), "")}
    for answer, count in sample.usable.items():
        left_out[names.get(answer, "")]["unsampled"] += count
    for (answer, reason), count in sample.left_out.items():
        # The rows that were left out of the split have their names already.
        left_out[answer if reason in ("spare-test", "also-held-out") else known.get(answer, "")][reason] += count
    classes = []
    for label, reasons in left_out.items():
        reasons["unsampled"] -= kept[label]
        if read := train[label] + test[label] + reasons.total():
            classes.append(
                ClassRows(label=label, read=read, trained=train[label], tested=test[label], left_out=dict(+reasons))
            )
    return classes
