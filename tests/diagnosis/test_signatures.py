import re

import pytest

from rocm_doctor.diagnosis.finding_pages import pages
from rocm_doctor.diagnosis.logs.log_input import explain_text
from rocm_doctor.diagnosis.logs.scanner import Scanner
from rocm_doctor.diagnosis.logs.signatures import load_patterns, load_signatures, required_terms, spellings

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
    assert [pattern.text for pattern in load_patterns() if not (pattern.regex and pattern.words)] == []


@pytest.mark.parametrize(
    ("expression", "words"),
    [
        (r"No HIP GPUs", {"no", "hip", "gpus"}),
        (r"lib(a|b)\.so cannot open", {"so", "cannot", "open"}),
        (r"requires? torch.*GLIBCXX_[\d.]+", {"torch", "glibcxx"}),
        (r"blasLt\w+ failed\b", {"failed"}),
        (r"loss\W{1,5}nan", {"loss", "nan"}),
        (r"one|other", set()),
    ],
)
def test_required_terms(expression, words):
    assert set(required_terms(expression)) == words


def test_spellings():
    assert spellings(r"a(b|c(d)?) \(e\) [(]") == [r"ab \(e\) [(]", r"acd \(e\) [(]", r"ac \(e\) [(]"]
    assert spellings(r"(?P<x>a|b) (c|d)+") == [r"(?P<x>a|b) (c|d)+"]


def test_the_word_filter_hides_no_match():
    """It would, if an expression began or ended in the middle of a word."""
    text = "\n".join([*(log for _cause, log in CASES), *HARMLESS])
    for pattern in load_patterns():
        if all(term in text.lower() for term in pattern.terms) and (found := pattern.regex.search(text)):
            line = text[text.rfind("\n", 0, found.start()) + 1 :].partition("\n")[0]
            assert "\n" in found[0] or pattern.words <= set(re.findall(rb"[a-z]+", line.lower().encode())), pattern.text
