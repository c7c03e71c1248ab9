"""The words that a line must have for a regular expression to match it, read from the tree that `re` itself builds.

Whatever is not understood here counts as "any letters". That can make a search slower, and never hides a match.
"""

import importlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from typing import Any, NamedTuple

_parser = importlib.import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

WORD_EDGE = "(?:(?<![a-z])|(?![a-z]))"
MOST_SPELLINGS = 100
_ANY, _NO_LETTER = "\0", "\1"
_NO_LETTERS = {"CATEGORY_DIGIT", "CATEGORY_SPACE", "CATEGORY_NOT_WORD"}


class Spelling(NamedTuple):
    """One way through the alternatives of an expression."""

    words: frozenset[bytes]  # Whole runs of letters, given a WORD_EDGE at each end of the expression.
    terms: tuple[str, ...]  # Its literal runs, in lower case.


@cache
def spellings(expression: str) -> tuple[Spelling, ...]:
    return tuple(
        Spelling(
            frozenset(word.encode() for word in re.findall("[a-z\0]+", outline) if _ANY not in word),
            tuple(re.findall("[ -~]+", outline)),
        )
        for outline in _outlines(_parser.parse(expression))
    )


def _outlines(nodes: Iterable[tuple[Any, Any]]) -> list[str]:
    outlines = [""]
    for kind, value in nodes:
        endings = [chr(value).lower()] if kind is _parser.LITERAL else _choices(kind.name, value)
        if len(outlines) * len(endings) > MOST_SPELLINGS:
            endings = [_ANY]
        outlines = [outline + ending for outline in outlines for ending in endings]
    return list(dict.fromkeys(outlines))


def _choices(kind: str, value: Any) -> list[str]:
    if kind in ("ASSERT", "ASSERT_NOT"):
        return [""]
    if kind == "AT":
        return ["" if value is _parser.AT_NON_BOUNDARY else _NO_LETTER]
    if kind == "SUBPATTERN":
        return _outlines(value[-1])
    if kind == "BRANCH":
        return [outline for branch in value[1] for outline in _outlines(branch)]
    if kind == "IN":
        return [_NO_LETTER if all(_is_no_letter(*member) for member in value) else _ANY]
    if kind in ("MAX_REPEAT", "MIN_REPEAT"):
        least, most, body = value
        once = _outlines(body)
        if most > 1:
            once = [_ANY if re.search("[a-z\0]", "".join(once)) else _NO_LETTER]
        return once if least or once == [_ANY] else [*once, ""]
    return [_ANY]


def _is_no_letter(kind: Any, value: Any) -> bool:
    if kind is _parser.LITERAL:
        return not chr(value).isalpha()
    if kind is _parser.RANGE:
        return bool(value[1] < ord("A"))
    return kind is _parser.CATEGORY and value.name in _NO_LETTERS
