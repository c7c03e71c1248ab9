"""What became of every row of a data set. Saved runs hold it, so a new field needs a default."""

from collections import Counter

import msgspec

from rocm_doctor.core.i18n import N_

UNUSABLE = {
    "no-text": N_("no text"),
    "no-answer": N_("no label or answer"),
    "ends-unanswered": N_("a conversation whose last turn is the user's"),  # In saved runs only.
    "not-text": N_("a list or an object where one text or one label belongs"),
    "broken-character": N_("half of a character"),
    "turns": N_("turns that do not alternate between user and assistant"),
    "tools": N_("tool calls"),
    "media": N_("images, audio or video"),
}
REASONS = UNUSABLE | {
    "header": N_("a repeat of the header"),
    "also-held-out": N_("the same text as a test row"),
    "unsampled": N_("not in the sample of a large file"),
    "spare-test": N_("more test rows than the recipe uses"),
    "too-long": N_("too long for the recipe's `shortest`"),
    "not-reached": N_("not reached in the steps and the time of this run"),
}


class ClassRows(msgspec.Struct, kw_only=True):
    """The rows of one class. `read` is the sum of `trained`, `tested` and `left_out`."""

    label: str  # Empty for free-form rows, and for those that lack a label.
    read: int = 0
    trained: int = 0  # Different rows, however often each was seen.
    tested: int = 0
    cut: int = 0  # Of those two, by the length limit.
    left_out: dict[str, int] = {}  # By a key of REASONS.


class RowAccount(msgspec.Struct, kw_only=True):
    form: str  # "labelled", "pairs", "conversations" or "texts".
    columns: dict[str, list[str]] = {}  # By their role.
    unused_columns: list[str] = []
    notes: list[str] = []  # Whatever was decided while reading.
    doubts: list[str] = []  # Whether they were read as they were meant.
    classes: list[ClassRows] = []
    places: dict[str, list[str]] = {}  # Of the first rows left out for each reason.
    conflicts: list[str] = []  # The places of each text that has several labels.

    @property
    def read(self) -> int:
        return sum(rows.read for rows in self.classes)

    @property
    def left_out(self) -> Counter[str]:
        return sum((Counter(rows.left_out) for rows in self.classes), Counter())
