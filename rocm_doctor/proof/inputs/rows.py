"""From the cells of a user's file to training rows and held-out rows, with their labels checked."""

import random
import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _

TEXT_COLUMNS = (
    "text",
    "sentence",
    "content",
    "review",
    "comment",
    "tweet",
    "message",
    "prompt",
    "文本",
    "内容",
    "句子",
)
LABEL_COLUMNS = (
    "label_text", "label_name", "label", "labels", "emotion", "sentiment", "category", "class", "target",
    "标签", "类别", "情绪", "情感",
)  # fmt: skip
PROMPT_COLUMNS = ("prompt", "instruction", "question", "input")
COMPLETION_COLUMNS = ("completion", "response", "output", "answer")
MOST_LABELS = 100
LONGEST_LABEL = 60
FEWEST_ROWS = 30
FEWEST_TEST_ROWS = 12


class Table(msgspec.Struct, frozen=True):
    """One file, as recipes/trainer/read.py reads it."""

    columns: list[str]
    numbers: list[int]  # Of each row in its file, since a large file is sampled.
    rows: list[list[Any]]
    class_names: dict[str, list[str]] = {}
    file: str = ""


class TrainingRow(msgspec.Struct, frozen=True):
    prompt: str
    completion: str


class Split(NamedTuple):
    train: list[TrainingRow]
    test: list[TrainingRow]
    labels: tuple[str, ...]  # Empty for free-form text.


def _cell(value: Any) -> str:
    return unicodedata.normalize("NFC", "" if value is None else str(value)).replace("\r\n", "\n").strip()


def _find(table: Table, names: Sequence[str]) -> int | None:
    headers = [re.sub(r"[ -]", "_", _cell(column).casefold()) for column in table.columns]
    name = next((name for name in names if name in headers), None)
    if name and headers.count(name) > 1:
        raise InputError(_("{file} has two columns called {name}.").format(file=table.file, name=name))
    return headers.index(name) if name else None


def _columns(table: Table, free_form: bool) -> tuple[list[int], int]:
    """Those that make up the question, and that of the answer."""
    question = _find(table, PROMPT_COLUMNS if free_form else TEXT_COLUMNS)
    answer = _find(table, COMPLETION_COLUMNS if free_form else LABEL_COLUMNS)
    if question is not None and answer is not None:
        context = _find(table, ["input"]) if free_form else None  # Alpaca's rows have an instruction and an input.
        return [question] if context in (None, question) else [question, context or 0], answer
    if free_form:
        message = _("{file} needs columns called prompt and completion. It has: {columns}.")
    elif _find(table, PROMPT_COLUMNS) is not None and _find(table, COMPLETION_COLUMNS) is not None:
        message = _("{file} has free-form rows ({columns}) and no labels. Train on it with --recipe gemma4-text.")
    else:
        message = _("{file} needs columns called text and label. It has: {columns}.")
    raise InputError(message.format(file=table.file, columns=", ".join(map(_cell, table.columns))[:200]))


def _rows(table: Table, free_form: bool) -> list[TrainingRow]:
    question, answer = _columns(table, free_form)
    found = []
    for number, cells in zip(table.numbers, table.rows, strict=True):
        row = TrainingRow("\n\n".join(filter(None, (_cell(cells[index]) for index in question))), _cell(cells[answer]))
        if not (row.prompt or row.completion) or cells == table.columns:  # Joined files repeat their header.
            continue
        for index, text in ((question[0], row.prompt), (answer, row.completion)):
            where = {"number": number, "file": table.file, "column": table.columns[index]}
            if isinstance(cells[index], list | dict):
                raise InputError(_("Row {number} of {file} has several values for {column}; give one.").format(**where))
            if not text:
                raise InputError(_("Row {number} of {file} has no {column}.").format(**where))
        found.append(row)
    return found


def _plain(label: str) -> str:
    """The same for all the ways of typing one label."""
    return unicodedata.normalize("NFKC", label).casefold().rstrip(".。")


def _label_names(written: list[str], given: Sequence[str], suggested: Sequence[str]) -> dict[str, str]:
    """Each spelling's label, in the order in which labels are shown."""
    counts = Counter(written)
    words = [label for label in written if not re.fullmatch(r"-?[0-9]{1,9}(\.0+)?", label)]
    if 0 < len(words) < len(written) / 10:
        raise InputError(_("The labels are numbers, except for “{label}”.").format(label=words[0][:80]))
    if not words:
        numbers = {label: int(float(label)) for label in sorted(counts, key=float)}
        # A recipe's names suit a user's numbers only when there are just as many: 0 and 1 are not sadness and joy.
        names = given or (suggested if set(numbers.values()) == set(range(len(suggested))) else ())
        if names and (beyond := [number for number in numbers.values() if not 0 <= number < len(names)]):
            message = _("The label {number} has no name: there are names for 0 to {last}.")
            raise InputError(message.format(number=beyond[0], last=len(names) - 1))
        return {label: names[number] if names else str(number) for label, number in numbers.items()}
    spellings: dict[str, str] = {_plain(name): name for name in given}
    for label, _count in counts.most_common():
        if given and _plain(label) not in spellings:
            raise InputError(_("The label {label} is not one of: {names}.").format(label=label, names=", ".join(given)))
        spellings.setdefault(_plain(label), label)
    return {label: spellings[_plain(label)] for label in sorted(counts, key=_plain)}


def _check_labels(train: list[TrainingRow], test: list[TrainingRow], labels: tuple[str, ...]) -> None:
    if len(labels) < 2:
        raise InputError(_("Every row has the label {label}, so there is nothing to learn.").format(label=labels[0]))
    if len(labels) > min(MOST_LABELS, len(train) // 3) or max(map(len, labels)) > LONGEST_LABEL:
        message = _(
            "These do not look like labels: {count} different ones in {rows} rows, such as “{label}”. "
            "For free-form answers use --recipe gemma4-text."
        )
        raise InputError(message.format(count=len(labels), rows=len(train + test), label=max(labels, key=len)[:80]))
    if unseen := sorted({row.completion for row in test} - {row.completion for row in train}):
        raise InputError(_("The label {label} is in the test rows but in no training row.").format(label=unseen[0]))


def _hold_out(rows: list[TrainingRow], count: int, by_label: bool) -> list[TrainingRow]:
    """Shuffled rows in; a sample out that has each label's share, and takes no label's last row."""
    totals, seen = Counter(row.completion for row in rows), Counter[str]()
    ranked = []
    for row in rows:
        seen[row.completion] += 1
        if not by_label or seen[row.completion] < totals[row.completion]:
            ranked.append((seen[row.completion] / totals[row.completion] if by_label else 0, row))
    return [row for _share, row in sorted(ranked, key=lambda pair: pair[0])[:count]]


def split_tables(
    train_table: Table,
    test_table: Table | None,
    *,
    free_form: bool,
    test_rows: int,
    seed: int,
    given_labels: Sequence[str] = (),
    recipe_labels: Sequence[str] = (),
) -> Split:
    """No held-out text is also trained on. Without `test_table`, a fifth of the rows is held out."""
    parts = [_rows(table, free_form) if table else [] for table in (train_table, test_table)]
    labels: tuple[str, ...] = ()
    if not free_form and parts[0]:
        stored = train_table.class_names.get(train_table.columns[_columns(train_table, free_form)[1]], ())
        names = _label_names([row.completion for part in parts for row in part], given_labels or stored, recipe_labels)
        parts = [[TrainingRow(row.prompt, names[row.completion]) for row in part] for part in parts]
        labels = tuple(dict.fromkeys(names.values()))
    shuffler = random.Random(seed)
    train, test = (shuffler.sample(part, len(part)) for part in parts)
    distinct = list({row.prompt: row for row in train}.values())
    if len(distinct) < FEWEST_ROWS:
        message = _("{file} has {count} different rows; training and judging take at least {least}.")
        raise InputError(message.format(file=train_table.file, count=len(distinct), least=FEWEST_ROWS))
    if not test:
        test = _hold_out(distinct, min(test_rows, max(FEWEST_TEST_ROWS, len(distinct) // 5)), bool(labels))
        shuffler.shuffle(test)
    test = test[:test_rows]
    held_out = {row.prompt for row in test}
    if not (train := [row for row in train if row.prompt not in held_out]):
        raise InputError(_("Every training row of {file} is also a test row.").format(file=train_table.file))
    if labels:
        _check_labels(train, test, labels)
    return Split(train, test, labels)
