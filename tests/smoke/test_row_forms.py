"""The forms in which users have their rows (D2, D3)."""

import json

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.rows.forms import TrainingRow, Turn
from rocm_doctor.tables.recipes import load_recipe, suited_recipe
from tests.smoke.support import delimited, jsonl, rows_of, write_files

SYSTEM, HISTORY = Turn("system", "S"), (Turn("user", "hi"), Turn("assistant", "ho"))


def numbered(row):
    """Forty rows, with a number for each #."""
    return [json.loads(json.dumps(row).replace("#", str(number))) for number in range(40)]


def said(*turns, role="role", content="content"):
    return [{role: speaker, content: text} for speaker, text in turns]


@pytest.mark.parametrize(
    ("row", "columns", "expected", "unused"),
    [
        ({"prompt": "Q#", "completion": "A#"}, None, ("Q7", "A7"), []),
        ({"instruction": "Q#", "input": "I", "output": "A#", "text": "all"}, None, ("Q7\n\nI", "A7"), ["text"]),
        ({"input": "Q#", "output": "A#"}, None, ("Q7", "A7"), []),
        ({"instruction": "Q#", "context": "C", "response": "A#", "category": "qa"}, None, ("Q7\n\nC", "A7"), ["category"]),
        ({"instruction": "Q#", "output": "A#", "system": "S", "history": [["hi", "ho"]]}, None, ("Q7", "A7", (SYSTEM, *HISTORY)), []),
        ({"messages": said(("system", "S"), ("user", "hi"), ("assistant", "ho"), ("user", "Q#"), ("assistant", "A#"))}, None, ("Q7", "A7", (SYSTEM, *HISTORY)), []),
        ({"conversations": said(("human", "Q#"), ("gpt", "A#"), role="from", content="value"), "system": "S", "id": 1}, None, ("Q7", "A7", (SYSTEM,)), ["id"]),
        ({"messages": said(("user", [{"type": "text", "text": "Q#"}]), ("assistant", "A#"))}, None, ("Q7", "A7"), []),
        ({"messages": json.dumps(said(("user", "Q#"), ("assistant", "A#")))}, None, ("Q7", "A7"), []),
        ({"prompt": said(("system", "S"), ("user", "Q#")), "completion": said(("assistant", "A#"))}, None, ("Q7", "A7", (SYSTEM,)), []),
        ({"text": " T#", "url": "u"}, None, ("", " T7"), ["url"]),
        ("T#", None, ("", "T7"), []),
        ({"poem": "T#", "label": "x"}, "text=poem,label=", ("", "T7"), ["label"]),
        ({"Subject": "Q#", "Mail body": "B", "reply": "A#"}, "prompt=subject, prompt=Mail body, completion=reply", ("Q7\n\nB", "A7"), []),
    ],
)  # fmt: skip
def test_each_form_gives_its_question_and_its_answer(load, row, columns, expected, unused):
    found = load("rows.jsonl", jsonl(numbered(row)), columns=columns)
    assert TrainingRow(*expected) in found.train + found.test
    assert (found.labels, found.account.unused_columns, found.account.left_out) == ((), unused, {})


def test_a_column_that_only_late_rows_have_is_used(load):
    rows = [{"instruction": f"Q{n}", "output": f"A{n}"} for n in range(150)]
    found = load("late.json", json.dumps([*rows, {"instruction": "Q", "input": "I", "output": "A", "note": ""}]))
    assert TrainingRow("Q\n\nI", "A") in found.train + found.test and found.account.unused_columns == ["note"]


@pytest.mark.parametrize(
    ("name", "start", "line", "columns", "expected"),
    [
        ("one.csv", "text\n", '"T{n}, too"', None, ("", "T7, too")),
        ("lines.txt", "", 'T{n}, "too"\tand', None, ("", 'T7, "too"\tand')),
        ("sms.tsv", "", "k{kind}\tT{n}", "label=1,text=2", ("T7", "k1")),
        ("other.csv", "Export,today\nbody,kind,who\n", "T{n},k{kind},me", "text=body,label=kind", ("T7", "k1")),
    ],
)
def test_plain_texts_and_columns_without_usual_names(load, name, start, line, columns, expected):
    found = load(name, start + "\n".join(line.format(n=n, kind=n % 2) for n in range(40)), columns=columns)
    assert TrainingRow(*expected) in found.train + found.test and found.account.read == 40


@pytest.mark.parametrize(
    ("row", "options", "words"),
    [
        ({"body": "T#", "kind": "k"}, {}, "columns are: body, kind. Say so with --columns"),
        ({"text": "T#", "kind": "k"}, {}, "not clear what to train on"),
        ({"text": "T#", "label": "k"}, {"columns": "label=kind"}, "no column called kind. It has: text, label"),
        ({"text": "T#"}, {"columns": "body"}, "takes ROLE=COLUMN"),
        ({"text": "T#"}, {"labels": "a,b"}, "have none"),
        ({"text": "T#"}, {"dataset": "mine"}, "needs --data to be a dataset_info.json"),
        ({"messages": said(("user", "Q#")), "chosen": "a"}, {}, r"0 different .* no label or answer \(rows.jsonl:1,"),
    ],
)
def test_what_is_unclear_is_not_guessed(load, row, options, words):
    with pytest.raises(InputError, match=words):
        load("rows.jsonl", jsonl(numbered(row)), **options)


def test_a_classification_written_as_conversations_is_judged_as_one(load):
    content = jsonl({"messages": said(("user", f"Q{n}"), ("assistant", "ab"[n % 2]))} for n in range(40))
    assert load("rows.jsonl", content).labels == ("a", "b")
    assert load("rows.jsonl", content, recipe="gemma4-text").labels == ()


@pytest.fixture
def registry(tmp_path):
    tags = {"role_tag": "who", "content_tag": "what", "user_tag": "me", "assistant_tag": "it"}
    info = {
        "plain": {"file_name": "plain.json"},
        "named": {"file_name": "more", "columns": {"prompt": "ask", "response": "say", "system": "be"}},
        "chats": {"file_name": "chats.jsonl", "formatting": "sharegpt", "columns": {"messages": "talk"}, "tags": tags},
        "corpus": {"file_name": "corpus.txt", "columns": {"prompt": "text"}},
        "ranked": {"file_name": "plain.json", "ranking": True},
        "remote": {"hf_hub_url": "me/rows"},
    }
    files = {
        "dataset_info.json": json.dumps(info),
        "plain.json": json.dumps(numbered({"instruction": "Q#", "input": "I", "output": "A#", "system": "unnamed"})),
        "more/part.csv": delimited(numbered({"ask": "N#", "say": "A#", "be": "S"})),
        "chats.jsonl": jsonl(numbered({"talk": said(("me", "C#"), ("it", "A#"), role="who", content="what")})),
        "corpus.txt": "\n".join(numbered("T#")),
    }
    return write_files(tmp_path, files)


def test_dataset_info_is_read_as_llama_factory_reads_it(registry):
    found = rows_of(registry, dataset="plain,named,chats")
    expected = {TrainingRow("Q7\nI", "A7"), TrainingRow("N7", "A7", (SYSTEM,)), TrainingRow("C7", "A7")}
    assert expected < {*found.train, *found.test} and found.account.unused_columns == ["system"]
    assert rows_of(registry / "dataset_info.json", dataset="corpus").account.form == "texts"


@pytest.mark.parametrize(
    ("dataset", "words"),
    [
        (None, "--dataset: plain, named, chats, corpus, ranked"),
        ("remote", "--dataset: plain"),
        ("ranked", "not for supervised"),
        ("plain,corpus", "another form"),
    ],
)
def test_a_data_set_that_cannot_be_used_is_refused(registry, dataset, words):
    with pytest.raises(InputError, match=words):
        rows_of(registry, dataset=dataset)


@pytest.mark.parametrize("name", ["gemma4-emotion", "smollm2-emotion", "gemma4-text"])
def test_a_built_in_recipe_asks_for_the_users_labels_and_adds_nothing_to_their_prompts(name):
    """D4: tickets were once trained under a prompt that asked for an emotion."""
    labelled = suited_recipe(load_recipe(name), "labelled", True).data
    assert "{labels}" in labelled.system + labelled.prompt and "motion" not in labelled.system + labelled.prompt
    for form, has_labels in (("pairs", False), ("conversations", True), ("texts", False)):
        data = suited_recipe(load_recipe(name), form, has_labels).data
        assert (data.system, data.prompt, data.chat) == ("", "{text}", form != "texts")
    assert suited_recipe(load_recipe(name), "pairs", False).training.max_length == 1024
