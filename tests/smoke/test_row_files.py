"""Every text comes out of every kind of file as it went in (D2, D3)."""

import csv
import json
import subprocess
import tracemalloc

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.rows import json_rows, sampling, sources
from tests.smoke.support import FIXTURES, delimited, jsonl, pairs, rows_of, write_files

ROWS = [
    {"text": f"第{number}句, “很好”; 00{number}", "label": ("好", "None", "NA")[number % 3]} for number in range(60)
]
EXPECTED = sorted((row["text"], row["label"]) for row in ROWS)
CSV, JSONL = delimited(ROWS, lineterminator="\n"), jsonl(ROWS)
AWKWARD = [
    "2026-07-28",
    "0",
    "007",
    "1e5",
    "NaN",
    "null",
    "    indented\n\tcode ",
    '"quoted"',
    '"open',
    "a\r\nb",
    "e\u0301",
]
TEXTS = st.text(st.sampled_from('",;|\t\r\n \\{]a') | st.characters(codec="utf-8", min_codepoint=1), min_size=1)


def as_turns(rows, column, role, content, user, assistant):
    return [{column: [{role: user, content: row["text"]}, {role: assistant, content: row["label"]}]} for row in rows]


WRITERS = {
    "rows.jsonl": jsonl,
    "escaped.jsonl": lambda rows: "\n".join(map(json.dumps, rows)),
    "array.json": lambda rows: json.dumps(rows, indent=2, ensure_ascii=False),
    "rows.csv": delimited,
    "semicolons.csv": lambda rows: delimited(rows, ";").encode("utf-8-sig"),
    "powershell.csv": lambda rows: delimited(rows, quoting=csv.QUOTE_ALL).encode("utf-16"),
    "rows.tsv": lambda rows: delimited(rows, "\t"),
    "excel.txt": lambda rows: delimited(rows, "\t").encode("utf-16"),
    "messages.jsonl": lambda rows: jsonl(as_turns(rows, "messages", "role", "content", "user", "assistant")),
    "sharegpt.json": lambda rows: json.dumps(as_turns(rows, "conversations", "from", "value", "human", "gpt")),
    "alpaca.json": lambda rows: json.dumps(
        [{"instruction": r["text"], "input": "", "output": r["label"]} for r in rows]
    ),
}


def around(texts):
    """Among enough ordinary rows, and without two that count as one text."""
    distinct = {" ".join(text.casefold().split()): text for text in texts if text.strip()}
    return [*({"text": text, "label": "NA"} for text in distinct.values()), *ROWS]


@pytest.mark.parametrize("name", WRITERS)
@settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
@given(st.lists(TEXTS | st.sampled_from(AWKWARD), max_size=4))
def test_any_text_survives_every_format(load, monkeypatch, name, texts):
    monkeypatch.setattr(json_rows, "CHUNK", 97)
    rows = around(texts)
    assert pairs(load(name, WRITERS[name](rows))) == sorted((row["text"], row["label"]) for row in rows)


@pytest.mark.slow
def test_any_text_survives_parquet(load, tmp_path, training_python):
    rows = around([*AWKWARD, "".join(map(chr, range(1, 0x3000, 7))), "😀\x00"])
    code = "import json, sys, pyarrow as a, pyarrow.parquet as p; p.write_table(a.Table.from_pylist(json.load(sys.stdin)), 'r.parquet')"  # noqa: E501
    subprocess.run([training_python, "-c", code], input=json.dumps(rows), text=True, check=True)
    found = rows_of(tmp_path / "r.parquet", python=training_python)
    assert pairs(found) == sorted((row["text"], row["label"]) for row in rows)
    named = load("n.parquet", (FIXTURES / "class-names.parquet").read_bytes(), python=training_python)
    assert named.labels == tuple("ABCDEF")
    with pytest.raises(InputError, match="Cannot read"):
        load("fake.parquet", CSV, python=training_python)


@pytest.mark.parametrize(
    "texts", [['"Great', '"Awful" it was'], ['"Opens', "between", 'closes"'], ['"Hello"'], ['5" x']]
)
def test_a_quote_in_a_tsv_that_no_spreadsheet_wrote_is_text(load, texts):
    rows = around(texts)
    content = "text\tlabel\n" + "".join(f"{row['text']}\t{row['label']}\n" for row in rows)
    assert pairs(load("plain.tsv", content)) == sorted((row["text"], row["label"]) for row in rows)


def test_numbers_in_json_keep_their_digits(load):
    numbers = ["0", "1.50", "1e5", "-0.0", "12345678901234567890123", "true", *map(str, range(100, 130))]
    content = "".join(f'{{"prompt": "q{number}", "completion": {number}}}\n' for number in numbers)
    assert pairs(load("n.jsonl", content)) == sorted((f"q{number}", number) for number in numbers)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("excel [1].CSV", "\ufeff" + CSV.replace('",', '";').replace("text,label", "Text;Label").replace("\n", "\r\n")),
        ("titled.csv", "My export,\n\n" + CSV.replace("\n", "\n\n") + ",\n"),
        ("two-cells.csv", "Content,2026-07-28\n" + CSV),
        ("hint.csv", "sep=,\n" + CSV),
        ("spaced.csv", CSV.replace('",', '", ').replace("text,label", "text, label")),
        ("joined.csv", CSV.replace('\n"第30', '\n\ufefftext,label\n"第30')),
        ("old-mac.csv", CSV.replace("\n", "\r")),
        ("excel.tsv", CSV.replace('",', '"\t').replace("text,label", " text\tlabel ")),
        ("gbk.csv", CSV.encode("gbk")),
        ("gbk.jsonl", JSONL.encode("gbk")),
        ("powershell.jsonl", JSONL.encode("utf-16")),
        ("notepad.jsonl", "\ufeff" + JSONL.replace("\n", "\r\n\r\n")),
        ("pretty.jsonl", "\n".join(json.dumps(row, indent=1) for row in ROWS)),
        ("array.json", json.dumps([{"Label": row["label"], "Text": row["text"]} for row in ROWS])),
    ],
    ids=lambda value: value[:16],
)
def test_a_file_as_people_save_it_gives_the_same_rows(load, name, content):
    found, clean = load(name, content), load("clean.csv", CSV)
    assert (found.train, found.test) == (clean.train, clean.test) and pairs(found) == EXPECTED


def test_gbk_is_read_where_only_the_labels_are_chinese_and_another_encoding_can_be_named(load):
    found = load("few.csv", delimited([{"text": f"row {n}", "label": "好坏"[n % 2]} for n in range(60)]).encode("gbk"))
    assert set(found.labels) == {"好", "坏"} and "read as GBK" in found.account.notes[0]
    western = delimited([{"text": f"café {n}", "label": n % 2} for n in range(60)]).encode("cp1252")
    with pytest.raises(InputError, match=r"line 31 .* not utf-8"):
        load("damaged.jsonl", JSONL.encode().replace(b"0030", b"\xff"), encoding="utf-8")
    assert pairs(load("western.csv", western, encoding="cp1252"))[0] == ("café 0", "0")


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("comma.csv", CSV.replace("label\n", 'label\n"a\nb",好\nunquoted, comma,好\n'), "line 4 .* 3 cells"),
        ("quote.csv", CSV.replace("label\n", 'label\n"never closed,好\n'), "line 2 .* quote"),
        ("ragged.tsv", "text\tlabel\n" + 'a"\tb\n' * 5 + "a\tb\tc\n", "line 7 .* 3 cells"),
        ("cut.jsonl", JSONL[:-9], "line 60 "),
        ("middle.jsonl", JSONL.replace('0030"', "0030"), "line 31 "),
        ("python.jsonl", JSONL + str(ROWS[0]), "line 61 "),
        ("cut.json", json.dumps(ROWS, indent=1)[:-1], "line 242 .* before its array"),
        ("numbers.json", "[1, 2]", "line 1 .* object or string"),
        ("deep.json", '{"a":' * 100_000, "nested too deeply"),
        ("twice.csv", "text,Text,label\na,b,c", "two columns called text"),
        ("header.csv", "text,label\n", "has no rows"),
        ("empty.csv", "", "is empty"),
        ("sheet.xlsx", CSV, "must be a .jsonl"),
    ],
    ids=lambda value: value[:12],
)
def test_a_file_that_cannot_be_read_says_where_and_why(load, name, content, words):
    with pytest.raises(InputError, match=words):
        load(name, content)


def test_a_large_array_is_streamed_and_sampled_throughout_with_its_rarest_class(tmp_path, monkeypatch):
    monkeypatch.setattr(sampling, "MOST_ROWS", 200)
    monkeypatch.setattr(json_rows, "CHUNK", 1 << 16)
    rows = [{"text": f"{n} " + "word " * 400, "label": "rare" if n == 7000 else "ab"[n // 5000]} for n in range(10_000)]
    file = write_files(tmp_path, {"big.json": json.dumps(rows)}) / "big.json"
    tracemalloc.start()
    found = rows_of(file, encoding="utf-8")
    peak, _ = tracemalloc.get_traced_memory()[1], tracemalloc.stop()
    assert peak < file.stat().st_size / 5
    assert [(one.label, one.read) for one in found.account.classes] == [("a", 5000), ("b", 4999), ("rare", 1)]
    assert found.account.left_out == {"unsampled": 10_000 - len(pairs(found))}
    assert [one.trained > 60 for one in found.account.classes] == [True, True, False] and "rare" in found.labels


def test_every_shard_is_read_and_other_files_are_named(tmp_path, monkeypatch):
    shards = {f"data/train-0000{n}-of-00002.jsonl": jsonl(ROWS[n:48:2]) for n in range(2)}
    write_files(tmp_path, shards | {"data/test.jsonl": jsonl(ROWS[48:]), "data/validation.jsonl": JSONL})
    found = rows_of(tmp_path)
    assert (pairs(found), len(found.test)) == (EXPECTED, 12) and found.account.notes[0].endswith("validation.jsonl")
    monkeypatch.setattr(sources, "MAX_BYTES", 2500)
    assert [file.name for file in sources.find_sources(tmp_path).unread][1:] == ["train-00001-of-00002.jsonl"]
    monkeypatch.setattr(sources, "MAX_BYTES", 100)
    with pytest.raises(InputError, match="larger than"):
        rows_of(tmp_path)
