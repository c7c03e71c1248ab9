"""Rows are read as they were meant: in their code page, under a wrapping key, and with every answer."""

import json

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.rows import json_rows
from tests.smoke.support import delimited, jsonl, pairs

ROWS = [{"text": f"row {n}", "label": "ab"[n % 2]} for n in range(40)]


def chat(*texts, **marks):
    turns = [{"role": ("user", "assistant")[at % 2], "content": text} for at, text in enumerate(texts)]
    turns[1] |= marks
    return {"messages": turns}


@pytest.mark.parametrize("name", ["rows.csv", "rows.jsonl"])
@pytest.mark.parametrize("every", [1, 40])
@pytest.mark.parametrize(
    ("encoding", "text"),
    [
        ("cp1252", "I don’t like it"),
        ("cp1252", "“fine” – for £5…"),
        ("cp1252", "Gebühr"),
        ("cp1252", "café à 25°C"),
        ("cp1252", "el niño comió"),
        ("gbk", "好坏"),
        ("gbk", "服务很好，下次再来"),
        ("cp950", "正面 負面"),
        ("cp950", "服務很好\uff5e下次再來 5€"),
        ("cp932", "サービスがとても良かった①"),
        ("cp932", "表示 ソフト"),  # Their second bytes are backslashes.
    ],
)
def test_a_windows_code_page_gives_the_text_that_was_typed(load, name, every, encoding, text):
    rows = [row | {"text": f"{text} {n}"} if n % every == 0 else row for n, row in enumerate(ROWS)]
    found = load(name, (delimited if name.endswith("csv") else jsonl)(rows).encode(encoding))
    assert pairs(found) == sorted((row["text"], row["label"]) for row in rows)
    assert "It is not UTF-8" in found.account.notes[0]


@pytest.mark.parametrize(("encoding", "text"), [("cp1252", "è"), ("cp1250", "Dziękuję, świetna"), ("cp949", "긍정")])
def test_an_unclear_encoding_is_refused_by_name(load, encoding, text):
    content = delimited([{"text": text, "label": "a"}, *ROWS]).encode(encoding)
    with pytest.raises(InputError, match=f"unclear: it may be .*{encoding}.* --encoding"):
        load("rows.csv", content)
    assert (text, "a") in pairs(load("rows.csv", content, encoding=encoding))


@pytest.mark.parametrize("text", ["don’t", "服务很好"])
def test_utf8_with_a_stray_byte_is_refused_there_and_not_garbled(load, text):
    content = delimited([row | {"text": f"{text} {row['text']}"} for row in ROWS]).encode() + b"caf\xe9,a\n"
    with pytest.raises(InputError, match=r"line 42 .* not utf-8"):
        load("rows.csv", content)


@pytest.mark.parametrize("indent", [None, 1])
@pytest.mark.parametrize(
    "document",
    [
        {"data": ROWS},
        {"total": 123456789, "labels": ["a", "b"], "meta": {"by": [{}]}, "items": ROWS, "errors": [], "ok": True},
        {"conversations": [chat(row["text"], row["label"]) for row in ROWS]},
    ],
)
def test_rows_under_one_key_are_streamed(load, monkeypatch, document, indent):
    clean = load("clean.jsonl", jsonl(ROWS))
    monkeypatch.setattr(json_rows, "CHUNK", 13)
    monkeypatch.setattr(json_rows, "LONGEST_ROW", 400)
    found = load("rows.json", json.dumps(document, indent=indent))
    assert (found.train, found.test) == (clean.train, clean.test) and "from the key" in found.account.notes[0]


def test_a_list_in_a_row_is_no_wrapper_and_a_wrapped_row_keeps_its_line(load):
    assert len(pairs(load("rows.jsonl", jsonl({"spans": [{"at": 1}]} | row for row in ROWS)))) == 40
    lines = ",\n".join(map(json.dumps, [*ROWS, {"text": "", "label": "a"}]))
    assert load("rows.json", f'{{"data": [\n{lines}]}}').account.places == {"no-text": ["rows.json:42"]}


@pytest.mark.parametrize("document", [{"train": ROWS, "test": ROWS}, {"text": ["a", "b"], "label": [0, 1]}])
def test_several_lists_are_refused_by_name(load, document):
    with pytest.raises(InputError, match="several lists: " + ", ".join(document)):
        load("rows.json", json.dumps(document))


def test_every_answer_is_taught_after_its_own_turns_and_on_one_side_of_the_split(load):
    chats = [
        chat("Hi", "Hello", f"Order {n}?", f"{n} has left.", "Thanks", ("Welcome!", "Bye!")[n % 2], "Bye")
        for n in range(60)
    ]
    found = load("chats.jsonl", jsonl(chats))
    assert not found.labels and not found.account.left_out
    assert found.account.read == len(found.train + found.test) == 2 * 60 + 1
    assert [(row.prompt, row.earlier) for row in found.train if row.completion == "Hello"] == [("Hi", ())]
    orders = [{row.completion for row in side if row.prompt.startswith("Order")} for side in (found.train, found.test)]
    assert orders[0] | orders[1] == {f"{n} has left." for n in range(60)}
    assert {row.earlier[-1].content for row in found.test if row.prompt == "Thanks"} == orders[1]
    assert {len(row.earlier) for row in found.train if row.prompt.startswith("Order")} == {2}


def test_history_is_taught_and_what_a_file_gives_as_context_is_not(load):
    def first_answers(rows):
        return sum(answer.startswith("first") for _prompt, answer in pairs(load("rows.jsonl", jsonl(rows))))

    said = [(f"Q{n}", f"first {n}", "and?", f"last {n}") for n in range(40)]
    assert first_answers({"history": [one[:2]], "instruction": one[2], "output": one[3]} for one in said) == 40
    assert first_answers(chat(*one, weight=0) for one in said) == 0
    turns = (chat(*one)["messages"] for one in said)
    assert first_answers({"prompt": one[:3], "completion": one[3:]} for one in turns) == 0


def test_conversations_whose_answers_are_all_labels_stay_a_classification(load):
    found = load("shots.jsonl", jsonl(chat("example", "a", row["text"], row["label"]) for row in ROWS))
    assert found.labels == ("a", "b") and len(pairs(found)) == 41
