import json
import os
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.facts.recipe import load_recipe
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.proof.inputs import row_files as reading
from rocm_doctor.proof.inputs.rows import Table, TrainingRow, split_tables
from rocm_doctor.proof.inputs.sentences import built_in
from rocm_doctor.proof.smoke_plan import SmokeOptions
from rocm_doctor.proof.trainer_task import Trainer
from tests.proof.support import FIXTURES, write_files

ROWS = [[f"第{number}句, “naïve”; 00{number}", ("好", "None", "NA")[number % 3]] for number in range(60)]
CSV = "text,label\n" + "".join(f'"{text}",{label}\n' for text, label in ROWS)
JSONL = "".join(json.dumps({"text": text, "label": label}, ensure_ascii=False) + "\n" for text, label in ROWS)


def table(rows, columns=("text", "label"), **more):
    return Table(list(columns), list(range(1, len(rows) + 1)), rows, file="rows.csv", **more)


def split(train, test=None, **options):
    return split_tables(train, test, **{"free_form": False, "test_rows": 400, "seed": 0} | options)


def labelled(*labels):
    return table([[f"text {number}", labels[number % len(labels)]] for number in range(60)])


@pytest.fixture
def load(warm_python, tmp_path):
    def read(name, content):
        path, target = (
            write_files(tmp_path, {name: content}) / name,
            Trainer(TaskRunner(str(warm_python), os.environ), lambda _: None),
        )
        return reading.load_rows(load_recipe("gemma4-tiny"), path, SmokeOptions(data=path), target)

    return read


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("clean.csv", CSV),
        ("excel [1].CSV", "\ufeff" + CSV.replace('",', '";').replace("text,label", "Text;Label").replace("\n", "\r\n")),
        ("titled.csv", "My export,\n\n" + CSV.replace("\n", "\n\n") + ",\n"),
        ("tabs.tsv", CSV.replace('",', '"\t').replace("text,label", " text\tlabel ")),
        ("clean.jsonl", JSONL),
        ("notepad.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("array.json", json.dumps([{"Label": label, "Text": text} for text, label in ROWS], indent=2)),
    ],
    ids=lambda value: value[:16],
)
def test_a_file_as_people_save_it_gives_the_same_rows(load, name, content):
    assert load(name, content) == split(table(ROWS))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("gbk.csv", CSV.replace("ï", "i").encode("gbk"), "not UTF-8"),
        ("wide.jsonl", JSONL.encode("utf-16"), "not UTF-8"),
        ("comma.csv", CSV.replace("label\n", "label\nunquoted, comma,好\n"), "Expected 2 fields in line 2"),
        ("cut.jsonl", JSONL[:-9], "Cannot read"),
        ("fake.parquet", CSV, "Cannot read"),
        ("one.csv", "text\nhello\n", "no header that names two columns"),
        ("empty.csv", "", "is empty"),
        ("sheet.xlsx", CSV, "must be a .jsonl"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_says_why(load, name, content, words):
    with pytest.raises(InputError, match=words):
        load(name, content)


@pytest.mark.slow
def test_parquet_keeps_its_class_names(load):
    assert load("rows.parquet", (FIXTURES / "class-names.parquet").read_bytes()).labels == tuple("ABCDEF")


@pytest.mark.slow
def test_a_long_file_is_sampled_throughout_and_a_huge_one_refused(load, monkeypatch):
    monkeypatch.setattr(reading, "MOST_ROWS", 40)
    rows = load("sorted.csv", "text,label\n" + "".join(f"row {number},{number // 100}\n" for number in range(300)))
    assert (len(rows.train + rows.test), rows.labels) == (40, ("0", "1", "2"))
    monkeypatch.setattr(reading, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        load("big.csv", CSV)


@pytest.mark.parametrize(
    ("labels", "options", "names"),
    [
        (("Joy.", "joy ", "joy", "\uff4aoy", "fear"), {}, ("fear", "joy")),
        ((10, 2.0, "2", -1), {}, ("-1", "2", "10")),
        ((0, 1), {"given_labels": ["no", "yes"]}, ("no", "yes")),
        ((0, 1), {"recipe_labels": ["a", "b", "c"]}, ("0", "1")),
        ((2, 1, 0), {"recipe_labels": ["a", "b", "c"]}, ("a", "b", "c")),
        (("x", "y"), {"recipe_labels": ["a", "b"]}, ("x", "y")),
    ],
)
def test_labels_may_be_names_or_numbers(labels, options, names):
    assert split(labelled(*labels), **options).labels == names


@pytest.mark.parametrize(
    ("tables", "words"),
    [
        ([labelled("a")], "Every row has the label a"),
        ([labelled(*range(60))], "do not look like labels"),
        ([labelled(*[0, 1] * 15, "n/a")], "numbers, except for “n/a”"),
        ([labelled("a", "b", None)], "Row 3 of rows.csv has no label"),
        ([labelled(["a", "b"])], "several values for label"),
        ([labelled("a", "b"), table([["new", "c"]])], "label c is in the test rows"),
        ([labelled("a", "b"), labelled("a", "b")], "also a test row"),
        ([table(ROWS[:5] * 20)], "has 5 different rows"),
        ([table(ROWS, ("body", "kind"))], "It has: body, kind"),
        ([table(ROWS, ("prompt", "completion"))], "--recipe gemma4-text"),
    ],
)
def test_rows_that_cannot_be_judged_are_refused(tables, words):
    with pytest.raises(InputError, match=words):
        split(*tables)


def test_free_form_rows_may_have_an_instruction_and_an_input():
    rows = [[f"Double {number}", "in digits" * (number % 2), number * 2] for number in range(40)]
    found = split(table(rows, ("instruction", "input", "output")), free_form=True)
    assert {TrainingRow("Double 0", "0"), TrainingRow("Double 1\n\nin digits", "2")} <= {*found.train, *found.test}


@given(st.lists(st.integers(0, 80), max_size=100), st.integers(0, 9))
def test_held_out_texts_are_never_trained_on_and_every_label_is(repeats, seed):
    rows = [[f"text {number}", "rare" if number == 7 else "ab"[number % 2]] for number in [*range(40), *repeats]]
    train, test, labels = split(table(rows), seed=seed)
    assert len(test) >= 12 and not {row.prompt for row in train} & {row.prompt for row in test}
    assert {row.completion for row in train} == set(labels)


def test_the_built_in_test_rows_are_balanced_and_unseen():
    train, test, labels = built_in(240, 5, free_form=False)
    assert Counter(row.completion for row in test) == dict.fromkeys(labels, 40)
    assert not set(train) & set(test)
