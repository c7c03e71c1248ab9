import json
import re
import string
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rocm_doctor.logs.causes import log_repairs
from rocm_doctor.logs.log_input import explain_text
from rocm_doctor.logs.required_words import spellings
from rocm_doctor.logs.scanner import Scanner
from rocm_doctor.logs.signatures import load_patterns, load_signatures
from rocm_doctor.logs.unknown_errors import origins
from rocm_doctor.logs.weighing import UNLISTED
from rocm_doctor.rules.pages import pages

from .messages import FIRST_CAUSES, HARMLESS, HEALTHY

CASES = [(cause, log) for cause, logs in FIRST_CAUSES.items() for log in logs]


def first_cause(log):
    return next((cause.id for cause in explain_text(log).faults), None)


@pytest.mark.parametrize("cause", FIRST_CAUSES)
def test_the_cause_comes_first(cause):
    assert {log: found for log in FIRST_CAUSES[cause] if (found := first_cause(log)) != cause} == {}


@pytest.mark.parametrize("log", HARMLESS)
def test_a_harmless_warning_is_called_that(log):
    assert [(cause.id, cause.severity) for cause in explain_text(log).causes] == [("harmless-warning", "info")]


@pytest.mark.parametrize("log", HEALTHY)
def test_a_healthy_log_has_no_cause(log):
    assert explain_text(log).causes == ()


# Rebuilt from public reports, with personal details replaced. Their causes are model-labelled from the threads.
REPORTED = list(map(json.loads, Path(__file__).with_name("reported_logs.jsonl").read_text("utf-8").splitlines()))


@pytest.mark.parametrize("report", REPORTED, ids=[report["source"].partition("//")[2] for report in REPORTED])
def test_a_reported_log(report):
    blamed = [cause.id for cause in explain_text(report["log"]).faults] or ["harmless-warning"]
    assert report["cause"] in blamed[: 1 if report["log_is_enough"] else 3]


def test_every_signature_has_an_example():
    found = []
    for log in [*(log for _cause, log in CASES), *HARMLESS, *HEALTHY]:
        scanner = Scanner()
        scanner.feed(log.encode())
        found += [hit.signature for hit in scanner.finish().hits]
    assert [name for name, signature in load_signatures().items() if signature not in found] == []


def test_every_signature_is_complete():
    for name, signature in load_signatures().items():
        assert signature.source, name
        assert bool(signature.message) == bool(signature.causes), name
        assert {*signature.causes, *signature.favours, *signature.rules_out} <= set(pages()), name
        re.compile(signature.near), re.compile(signature.unless)


def test_every_pattern_compiles_and_has_a_word_to_be_found_by():
    assert [p.text for p in load_patterns() if not (p.regex and all(way.words for way in p.spellings))] == []


def test_the_tables_of_origins_and_repairs_name_real_causes():
    assert {*log_repairs(), *(cause for origin in origins().values() for cause in origin.suspects)} <= set(pages())
    assert max(weight for origin in origins().values() for weight in origin.suspects.values()) < UNLISTED


@pytest.mark.parametrize(
    ("expression", "ways"),
    [
        (r"No HIP GPUs", ["gpus hip no"]),
        (r"lib(ab|cd)\.so cannot", ["cannot libab so", "cannot libcd so"]),
        (r"requires? torch.*GLIBCXX_[\d.]+", ["requires", "require"]),
        (r"blasLt\w+ failed\b", ["failed"]),
        (r"loss\W{1,5}nan", ["loss nan"]),
        (r"loss\W*nan", ["loss nan", "lossnan"]),
        (r"one|other", ["one", "other"]),
        (r"[(|] (?P<x>a b)+ []x] end(?! not)", ["end"]),
    ],
)
def test_the_words_of_an_expression(expression, ways):
    assert [b" ".join(sorted(way.words)).decode() for way in spellings(expression)] == ways


@settings(max_examples=300)
@given(st.data())
def test_the_word_filter_hides_no_match(data):
    pattern = data.draw(st.sampled_from(load_patterns()))
    line = data.draw(st.from_regex(re.compile(pattern.text, re.ASCII), alphabet=string.printable[:95])).lower()
    words = set(re.findall(rb"[a-z]+", line.encode()))
    if pattern.regex.search(line):
        assert any(way.words <= words and all(term in line for term in way.terms) for way in pattern.spellings)
