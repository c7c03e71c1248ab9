"""Guesses from the vocabulary of an error, by rules/data/logs/hints.toml."""

import re
from functools import cache

from rocm_doctor.core.tables import Row
from rocm_doctor.tables.sets import read_table


class Hint(Row, frozen=True, kw_only=True):
    said: tuple[str, ...]  # Kinds of words, all of which the error must have.
    around: str = ""  # A kind that the error, its frames or the lines above it must have.
    suspects: dict[str, int]


class Vocabulary(Row, frozen=True, kw_only=True):
    hints: tuple[Hint, ...]
    words: dict[str, str]  # A kind of words, and the expression that finds them.


@cache
def vocabulary() -> Vocabulary:
    return read_table("logs/hints.toml", Vocabulary)


def hinted(said: str, around: str) -> dict[str, int]:
    """Return each cause that an error's words hint at, with the weight of its heaviest hint."""

    @cache
    def has(kind: str, text: str) -> bool:
        return bool(re.search(vocabulary().words[kind], text, re.IGNORECASE))

    fitting = (
        hint
        for hint in vocabulary().hints
        if all(has(kind, said) for kind in hint.said) and (not hint.around or has(hint.around, around))
    )
    return dict(sorted((pair for hint in fitting for pair in hint.suspects.items()), key=lambda pair: pair[1]))
