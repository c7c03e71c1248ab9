"""The log signatures of rules/data/signatures/, typed. docs/explain.md says how to add one."""

import re
from functools import cache, cached_property
from typing import Literal

import msgspec

from rocm_doctor.core.facts.tables import DATA, Row

CONCLUSIVE = 80  # From this weight on, the line alone proves the cause.


class Signature(Row, frozen=True, kw_only=True):
    match: tuple[str, ...]  # Regular expressions for one line; any one will do.
    near: str = ""  # Must be found in that line or the lines around it.
    unless: str = ""  # Must not be found in that line.
    causes: dict[str, int] = msgspec.field(default_factory=dict)  # Finding id -> weight.
    favours: dict[str, int] = msgspec.field(default_factory=dict)  # Added to causes that other lines raised.
    rules_out: tuple[str, ...] = ()  # Unless another line proves them.
    reading: Literal["memory", "requirement", "argument"] | None = None  # A function of clues.py reads the line.
    survivable: bool = False  # The program carries on after printing it.
    message: str = ""
    advice: str = ""  # Replaces the repair on the first cause's page.
    source: str


class Pattern:
    """One spelling of a signature. It is compiled only once a log has all of its words."""

    def __init__(self, signature: Signature, text: str) -> None:
        self.signature, self.text = signature, text
        self.terms = required_terms(text)
        self.words = frozenset(re.findall(rb"[a-z]+", " ".join(self.terms).encode()))

    @cached_property
    def regex(self) -> re.Pattern[str]:
        return re.compile(self.text, re.IGNORECASE)

    @cached_property
    def unanchored(self) -> re.Pattern[str]:
        """For lines that still have their prefix."""
        return re.compile(self.text.removeprefix("^"), re.IGNORECASE)


_GROUP = re.compile(r"\\.|\[[^\]]+\]|\((?!\?)((?:\\.|\[[^\]]+\]|[^()\[\\])*)\)(?![*+{])(\??)")
_UNKNOWN = "\0"
_MASKS = [
    (re.compile(r"\\[^wS]"), " "),
    (re.compile(r"\\.|\[[^\]]*[A-Za-z^][^\]]*\]"), _UNKNOWN),  # Whatever may be a letter.
    (re.compile(r"\[[^\]]+\]"), " "),
    (re.compile(r"\((?:[^()]|\([^()]*\))*\)"), _UNKNOWN),
    (re.compile(r"\.(?:[*+]|\{[^}]*\})?(?!\?)| \{[1-9][^}]*\}"), " "),
    (re.compile(r".(?:[?*]|\{[^}]*\})\??|\w\+"), _UNKNOWN),
]


def spellings(expression: str) -> list[str]:
    """`a (b|c)` is `a b` and `a c`. Each has more words to be found by than the whole."""
    group = next((found for found in _GROUP.finditer(expression) if found[1]), None)
    if not group:
        return [expression]
    choices = [*group[1].split("|"), *([""] if group[2] else [])]
    before, after = expression[: group.start()], expression[group.end() :]
    return list(dict.fromkeys(spelling for choice in choices for spelling in spellings(before + choice + after)))


@cache
def required_terms(expression: str) -> list[str]:
    """The runs of letters and digits that every match has in full, longest first. `.` and `.*` end a word."""
    for mask, replacement in _MASKS:
        expression = mask.sub(replacement, expression)
    terms = re.findall(r"[a-z0-9\0]+", expression.lower())
    return [] if "|" in expression else sorted((term for term in terms if _UNKNOWN not in term), key=len, reverse=True)


@cache
def load_signatures() -> dict[str, Signature]:
    found: dict[str, Signature] = {}
    for file in sorted((DATA / "signatures").iterdir(), key=lambda file: file.name):
        found |= msgspec.toml.decode(file.read_bytes(), type=dict[str, Signature])
    return found


@cache
def load_patterns() -> tuple[Pattern, ...]:
    return tuple(
        Pattern(signature, spelling)
        for signature in load_signatures().values()
        for expression in signature.match
        for spelling in spellings(expression)
    )
