"""Cut a text that is redacted only later. Half of a secret would no longer be known for one."""

import string

_OF_A_WORD = string.ascii_letters + string.digits + string.punctuation


def beginning(text: str, most: int) -> str:
    """Give at most so many characters, without a word that the cut would split."""
    splits = len(text) > most and text[most] in _OF_A_WORD
    return text[:most].rstrip(_OF_A_WORD if splits else "")
