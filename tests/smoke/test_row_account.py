"""Labels, the split, the order of training, and the account of every row (D1)."""

import itertools
from collections import Counter

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from rocm_doctor.core.errors import InputError
from rocm_doctor.recipes.trainer.row_format import shortest_share, training_order
from rocm_doctor.rows.sentences import built_in
from tests.smoke.support import jsonl, pairs, rows_of, write_files

QUICK = settings(max_examples=40, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))


def labelled(*labels, rows=60):
    return jsonl({"text": f"text {number}", "label": labels[number % len(labels)]} for number in range(rows))


def warnings_of(path):
    events = []
    found = rows_of(path, on_event=events.append)
    return found, {warning.id: warning for event in events for warning in event.warnings}


@pytest.mark.parametrize(
    ("labels", "options", "names"),
    [
        (("Joy.", "joy", "joy", "\uff4aoy ", "fear"), {}, ("fear", "joy")),
        ((10, 2.0, "2", -1), {}, ("-1", "2", "10")),
        (("007", "010"), {}, ("007", "010")),
        ((*[4.0] * 19, 4.5), {}, ("4.0", "4.5")),
        ((True, False), {}, ("false", "true")),
        ((0, 1), {"labels": "no,yes"}, ("no", "yes")),
        (range(6), {"recipe": "gemma4-emotion"}, tuple("012345")),
    ],
)
def test_labels_may_be_names_or_numbers_and_a_renaming_is_told(load, labels, options, names):
    found = load("rows.jsonl", labelled(*labels), **options)
    assert found.labels == names
    assert bool(found.account.notes) == ({str(label).lower() for label in labels} != set(names))


@pytest.mark.parametrize(
    ("train", "test", "words"),
    [
        (labelled("a"), None, "Every row has the label a"),
        (labelled(*range(60)), None, "do not look like labels"),
        (labelled("a", "long " * 20), None, "do not look like labels"),
        (labelled(*[0, 1] * 15, "n/a"), None, "numbers, except for “n/a”"),
        (labelled(["a", "b"]), None, "a list or an object"),
        (labelled("a", "b"), jsonl([{"text": "new", "label": "c"}]), "label c is in no training row.*test.jsonl:1"),
        (labelled("a", "b"), labelled("a", "b"), "also a test row"),
        (labelled("a", "b", rows=5) * 20, None, "are 5 different rows"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_rows_that_cannot_be_judged_are_refused(tmp_path, train, test, words):
    with pytest.raises(InputError, match=words):
        rows_of(write_files(tmp_path, {"train.jsonl": train} | ({"test.jsonl": test} if test else {})))


def test_what_would_spoil_the_run_is_said_with_its_lines(tmp_path):
    more = [
        {"text": " ", "label": "a"},
        {"text": "unlabelled"},
        {"text": "text 1", "label": "a"},
        {"text": "Held  OUT", "label": "b"},
        {"text": "typo", "label": "bb"},
    ]
    train = labelled("a", "b") + jsonl(more) + '{"text": "\\ud83d", "label": "b"}'
    write_files(tmp_path, {"train.jsonl": train, "test.jsonl": jsonl([{"text": "held out", "label": "b"}])})
    found, warnings = warnings_of(tmp_path)
    assert {name: warning.evidence for name, warning in warnings.items()} == {
        "rows-unusable": (
            "no text (1): train.jsonl:61",
            "half of a character (1): train.jsonl:66",
            "no label or answer (1): train.jsonl:62",
        ),
        "duplicates-across-split": ("train.jsonl:64",),
        "labels-conflict": ("train.jsonl:2, train.jsonl:63",),
        "class-too-small": ("bb (1)",),
    }
    assert {one.label: (one.read, one.trained, one.tested, one.left_out) for one in found.account.classes} == {
        "a": (32, 31, 0, {"no-text": 1}),
        "b": (33, 30, 1, {"broken-character": 1, "also-held-out": 1}),
        "bb": (1, 1, 0, {}),
        "": (1, 0, 0, {"no-answer": 1}),
    }
    assert not warnings_of(write_files(tmp_path, {"clean.jsonl": labelled("a", "b")}) / "clean.jsonl")[1]


@pytest.mark.parametrize(
    ("turns", "reason"),
    [
        ([{"role": "assistant", "content": "A"}], "turns"),
        ([{"role": "user", "content": "Q"}, {"role": "assistant", "tool_calls": [{}]}], "tools"),
        ([{"from": "human", "value": "Q"}, {"from": "function_call", "value": "{}"}], "tools"),
        ([{"role": "user", "content": [{"type": "image"}]}, {"role": "assistant", "content": "A"}], "media"),
        ([{"role": "user", "content": "Q"}], "no-answer"),
        ([], "no-text"),
        (["Q", "A"], "not-text"),
    ],
)
def test_a_conversation_that_cannot_be_taught_is_left_out_with_its_reason(load, turns, reason):
    good = [[{"role": "user", "content": f"Q{n}"}, {"role": "assistant", "content": f"A{n}"}] for n in range(40)]
    account = load("rows.jsonl", jsonl({"messages": messages} for messages in [*good, turns])).account
    assert (account.left_out, account.places) == ({reason: 1}, {reason: ["rows.jsonl:41"]})


@QUICK
@given(st.lists(st.tuples(st.integers(0, 80), st.sampled_from(["a", "A", "b", ""])), max_size=100), st.integers(0, 9))
def test_every_row_is_counted_once_and_no_test_text_is_trained_on(load, more, seed):
    rows = [(number, "rare" if number == 7 else "ab"[number % 2]) for number in range(40)] + more
    found = load("rows.jsonl", jsonl({"text": f"text {number}", "label": label} for number, label in rows), seed=seed)
    assert len(found.test) >= 12 and not {row.prompt for row in found.train} & {row.prompt for row in found.test}
    assert {row.completion for row in found.train} == set(found.labels)
    assert {one.label.lower(): one.read for one in found.account.classes} == Counter(label.lower() for _, label in rows)
    assert len(pairs(found)) + found.account.left_out.total() == len(rows)


def test_the_built_in_test_rows_are_balanced_and_unseen():
    train, test, labels, account = built_in(240, 5, free_form=False)
    assert Counter(row.completion for row in test) == dict.fromkeys(labels, 40)
    assert not set(train) & set(test) and account.read == len(train + test)


def of_lengths(*counts):
    """Each class has longer texts than the one before."""
    return [
        {"prompt": "x" * (100 * kind + number % 97), "completion": str(kind)}
        for kind, count in enumerate(counts)
        for number in range(count)
    ]


@QUICK
@given(st.lists(st.integers(1, 300), min_size=2, max_size=5), st.integers(1, 24), st.integers(0, 9))
def test_wherever_training_stops_the_classes_have_their_shares(counts, batch, seed):
    rows, seen = of_lengths(*counts), Counter()
    order = list(itertools.islice(training_order(rows, batch, seed, labelled=True), 2 * len(rows)))
    assert sorted(order[: len(rows)]) == sorted(order[len(rows) :]) == list(range(len(rows)))
    for done, number in enumerate(order, 1):
        seen[int(rows[number]["completion"])] += 1
        for kind, share in enumerate(count / len(rows) for count in counts):
            assert abs(seen[kind] - done * share) <= 1 + share * len(counts)


def test_the_shortest_share_is_taken_of_each_class():
    kept = shortest_share(of_lengths(1500, 1500), 0.55, labelled=True)
    assert Counter(row["completion"] for row in kept) == {"0": 826, "1": 826}
    assert max(len(row["prompt"]) % 100 for row in kept) < 55


def test_batches_hold_rows_of_like_length():
    rows = [{"prompt": "x" * (1 + number // 40), "completion": "ab"[number % 2]} for number in range(4000)]
    lengths = [len(rows[n]["prompt"]) for n in itertools.islice(training_order(rows, 8, 0, labelled=True), 2000)]
    assert sum(8 * max(lengths[at : at + 8]) for at in range(0, 2000, 8)) < 1.1 * sum(lengths)
    assert 45 < sum(lengths) / 2000 < 55


REVIEWS = [f"review {n} is fine,{'good' if n % 2 else 'bad'}" for n in range(80)]


@pytest.mark.parametrize(
    ("name", "content", "said"),
    [
        ("b.csv", "\n".join(["text,label", *REVIEWS, '"slow,good', REVIEWS[0], 'it is 27",bad']), "b.csv:82"),
        ("c.txt", "\n".join(REVIEWS).replace(",", "\t"), "text=1,label=2"),
        ("e.csv", "\n".join(["text,label", *REVIEWS, '"one, good\nand, two",bad']), ""),
        ("f.csv", "\n".join(["text,label", *REVIEWS]).replace("fine", "wifi和app很好").encode("gbk"), ""),
    ],
)
def test_rows_that_may_have_been_misread_are_doubted_before_training(load, name, content, said):
    events = []
    load(name, content, on_event=events.append)
    doubts = [found.message for event in events for found in event.warnings if found.id == "rows-misread"]
    assert len(doubts) == bool(said) and said in "".join(doubts)


def test_ratings_from_one_take_as_many_names(load):
    rows = "text,label\n" + "".join(f"row {n},{n % 3 + 1}\n" for n in range(60))
    assert ("row 0", "low") in pairs(load("stars.csv", rows, labels="low,mid,high"))


def test_a_test_file_without_labels_says_how_to_go_on(tmp_path):
    write_files(tmp_path, {"train.csv": "\n".join(["text,label", *REVIEWS]), "test.csv": "id,text\n1,fine\n"})
    with pytest.raises(InputError, match=r"--data .*train\.csv"):
        rows_of(tmp_path)
