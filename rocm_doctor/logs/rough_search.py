"""Search much text for many of Python's regular expressions at once, with RE2, in time linear in the text.

RE2 gets a looser form of each expression. It may find a line that the expression then refuses, and never hides one.
"""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

import re2

_LOOKAROUND = r"\(\?<?[!=](?:\\.|[^()\\]|\([^()]*\))*\)"
_CLASS = r"\[\^?\]?(?:\\.|[^\]\\])*\]"
_TOKEN = re.compile(rf"{_LOOKAROUND}|{_CLASS}|\\.|[$^]|\{{\d*,\d+\}}")


def _loosen_token(found: re.Match[str]) -> str:
    token = found[0]
    if token.startswith("(") or token in ("^", "$", r"\A"):  # RE2 has no lookarounds, and lines still have prefixes.
        return "(?:)"
    if token.startswith("{"):  # RE2 would make a copy for each repetition.
        return "*" if token.startswith(("{0,", "{,")) else "+"
    if token == r"\n":
        return "(?s:.*)"
    return "." if r"\w" in token or r"\s" in token else token  # RE2's are ASCII only.


def loosened(expression: str) -> str:
    return "(?i)" + _TOKEN.sub(_loosen_token, expression)


@cache
def _compiled(expression: str) -> Any:
    options = re2.Options()
    options.never_capture = True
    return re2.compile(loosened(expression), options)


def may_match(expression: str, text: str) -> bool:
    return _compiled(expression).search(text.encode()) is not None


class ExpressionSet:
    """Many expressions, which one pass over a text narrows down to those that may match it."""

    def __init__(self, expressions: Iterable[str]) -> None:
        self._filter = re2.Filter()
        for expression in expressions:
            self._filter.Add(loosened(expression))
        self._filter.Compile()

    def indices_in(self, text: str) -> list[int]:
        return sorted(self._filter.Match(text) or ())
