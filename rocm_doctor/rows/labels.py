"""The classes of a data set: which spellings are one label, and what numbered labels are called."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets

MOST_LABELS = 100
LONGEST_LABEL = 60
ROWS_PER_ANSWER = 10


def _plain(label: str) -> str:
    """Reduce all the ways of typing one label to the same text."""
    return unicodedata.normalize("NFKC", label).casefold().strip().rstrip(".。") or label.strip()


def _numbered(written: Counter[str], given: Sequence[str], suggested: Sequence[str]) -> dict[str, str]:
    digits = {label: label.strip().partition(".")[0] for label in sorted(written, key=float)}
    # A recipe's names suit a user's numbers only when there are just as many: 0 and 1 are not sadness and joy.
    names = given or (suggested if set(map(int, digits.values())) == set(range(len(suggested))) else ())
    if set(map(int, digits.values())) == set(range(1, len(given) + 1)):  # Such as ratings of 1 to 5.
        names = ("", *given)
    if names and (beyond := [number for number in digits.values() if not 0 <= int(number) < len(names)]):
        message = _("The label {number} has no name: there are names for 0 to {last}.")
        raise InputError(message.format(number=beyond[0], last=len(names) - 1))
    return {label: names[int(number)] if names else number for label, number in digits.items()}


def label_names(written: Counter[str], given: Sequence[str], suggested: Sequence[str]) -> dict[str, str]:
    """Each spelling's label, in the order in which labels are shown."""
    words = [label for label in written if not re.fullmatch(r"-?[0-9]{1,9}(\.[0-9]+)?", label.strip())]
    if 0 < sum(written[word] for word in words) < written.total() / 10:
        raise InputError(_("The labels are numbers, except for “{label}”.").format(label=hide_secrets(words[0])[:80]))
    if not words and all(float(label).is_integer() for label in written):
        return _numbered(written, given, suggested)
    spellings: dict[str, str] = {_plain(name): name for name in given}
    for label, _count in written.most_common():
        if given and _plain(label) not in spellings:
            raise InputError(_("The label {label} is not one of: {names}.").format(label=label, names=", ".join(given)))
        spellings.setdefault(_plain(label), label.strip())
    return {label: spellings[_plain(label)] for label in sorted(written, key=_plain)}


def check_labels(labels: Sequence[str], rows: int) -> None:
    if len(labels) < 2:
        raise InputError(_("Every row has the label {label}, so there is nothing to learn.").format(label=labels[0]))
    if len(labels) > min(MOST_LABELS, rows // 3) or max(map(len, labels)) > LONGEST_LABEL:
        raise not_labels(labels, rows)


def not_labels(labels: Sequence[str], rows: int) -> InputError:
    message = _(
        "These do not look like labels: {count} different ones in {rows} rows, such as “{label}”. "
        "If they are free-form answers, say --columns prompt=…,completion=…"
    )
    return InputError(message.format(count=len(labels), rows=rows, label=hide_secrets(max(labels, key=len))[:80]))


def answers_are_labels(answers: Counter[str]) -> bool:
    """Tell whether conversations are a classification: their answers are few, short and spelt in one way."""
    few = 2 <= len(answers) <= min(MOST_LABELS, answers.total() // ROWS_PER_ANSWER)
    short = all(len(answer) <= LONGEST_LABEL and answer == answer.strip() for answer in answers)
    return few and short and len(set(map(_plain, answers))) == len(answers)
