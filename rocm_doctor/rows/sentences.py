"""The built-in rows. They are model-written: each sets one word of feeling into a frame and an occasion."""

import itertools
import random
from collections import Counter

from rocm_doctor.core.runs.row_account import ClassRows, RowAccount
from rocm_doctor.rows.forms import TrainingRow
from rocm_doctor.rows.splitting import Split

FEELINGS = {
    "sadness": ("gloomy", "miserable", "heartbroken", "lonely"),
    "joy": ("cheerful", "delighted", "glad", "merry"),
    "love": ("tender", "devoted", "affectionate", "smitten"),
    "anger": ("furious", "irritated", "outraged", "bitter"),
    "fear": ("terrified", "nervous", "anxious", "scared"),
    "surprise": ("astonished", "amazed", "startled", "stunned"),
}
FRAMES = (
    "I felt {feeling} {occasion}",
    "I was so {feeling} {occasion}",
    "{occasion} I became {feeling}",
    "{occasion} we were all {feeling}",
    "she seemed {feeling} {occasion}",
    "it left him {feeling} {occasion}",
)
OCCASIONS = (
    "after the call",
    "on the train",
    "at dinner",
    "this morning",
    "during the meeting",
    "when the letter came",
    "last night",
    "at the station",
)
HELD_OUT_SETTINGS = 10


def built_in(test_rows: int, seed: int, *, free_form: bool) -> Split:
    """The held-out rows pair frames and occasions as no training row does, and have as many of each label."""
    shuffler = random.Random(seed)
    settings = list(itertools.product(FRAMES, OCCASIONS))
    shuffler.shuffle(settings)

    def rows(chosen: list[tuple[str, str]], most: int | None = None) -> list[TrainingRow]:
        by_label = []
        for label, feelings in FEELINGS.items():
            found = [
                TrainingRow(
                    frame.format(feeling=feeling, occasion=occasion),
                    f"Being {feeling} is a kind of {label}." if free_form else label,
                )
                for frame, occasion in chosen
                for feeling in feelings
            ]
            by_label.append(shuffler.sample(found, len(found)))
        return [row for turn in zip(*by_label, strict=True) for row in turn][:most]

    labels = () if free_form else tuple(FEELINGS)
    train, test = rows(settings[HELD_OUT_SETTINGS:]), rows(settings[:HELD_OUT_SETTINGS], test_rows)
    trained, tested = (Counter(row.completion if labels else "" for row in part) for part in (train, test))
    classes = [
        ClassRows(label=name, read=n + tested[name], trained=n, tested=tested[name]) for name, n in trained.items()
    ]
    return Split(train, test, labels, RowAccount(form="pairs" if free_form else "labelled", classes=classes))
