"""Name the encoding of a user's file. By itself chardet reads short Chinese labels among English as cp1252."""

import re

UNICODE = ("ascii", "utf-8", "utf-8-sig", "utf-16")
USUAL_CODE_PAGES = ("cp1252", "gb18030", "big5hkscs", "cp932")
RARE_CODE_PAGES = ("cp949", "euc_jis_2004", "cp874", "cp1250", "cp1251", "cp1253", "cp1254", "cp1255", "cp1256")
RARE_WEIGHT = 0.3  # Without it, Italian passes for Russian.
NOISE = 0.003  # A confidence that says nothing.
RIVAL_SHARE = 0.7  # Of the score of the likeliest usual encoding, which a rare one therefore never rules out.
_AS_SAVED = {"ascii": "utf-8", "big5hkscs": "cp950"}  # Windows' Big5 has its own punctuation.
_BIG5_EURO = b"\xa3\xe1"  # It is Windows' addition too, for which chardet would rule Big5 out.
_WORD = re.compile(rb"[^\x00-/]+[\x00-/]?")  # No code page has these bytes within a character.


def _telling_words(data: bytes) -> bytes:
    """Keep the words that tell encodings apart, which the plain English around them would outvote."""
    if b"\0" in data:  # UTF-16 cannot be split by bytes.
        return data
    return b"".join(
        word for word in dict.fromkeys(_WORD.findall(data)) if not word.isascii() and _BIG5_EURO not in word
    )


def likely_encodings(data: bytes) -> list[str]:
    """List the encodings that the data may well have, the likeliest first, and one for each different reading."""
    import chardet

    words = _telling_words(data)
    guesses = chardet.detect_all(
        words,
        ignore_threshold=True,
        max_bytes=len(words) + 1,
        compat_names=False,
        include_encodings=UNICODE + USUAL_CODE_PAGES + RARE_CODE_PAGES,
        no_match_encoding="utf-8",
    )
    scores = {guess["encoding"] or "utf-8": guess["confidence"] + NOISE for guess in guesses}
    usual = max((score for name, score in scores.items() if name not in RARE_CODE_PAGES), default=0)
    scores |= {name: scores[name] * RARE_WEIGHT for name in RARE_CODE_PAGES if name in scores}
    readings: dict[str, str] = {}
    for name in sorted(scores, key=scores.__getitem__, reverse=True):
        if scores[name] >= RIVAL_SHARE * usual:
            readings.setdefault(words.decode(name, "replace"), _AS_SAVED.get(name, name))
    return list(readings.values())
