"""Go through all the rows of the files once: count each, and keep a sample."""

import itertools
import random
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.rows.forms import TrainingRow, Unusable, as_text, training_row
from rocm_doctor.rows.labels import LONGEST_LABEL, MOST_LABELS, not_labels
from rocm_doctor.rows.layouts import Layout, column_key, layout_of
from rocm_doctor.rows.sources import Source
from rocm_doctor.rows.text_files import Table

MOST_ROWS = 20_000  # Of each split. No smoke run sees more.
ALWAYS_KEPT = 10  # The first of each class, so that sampling loses none.
MOST_SPELLINGS = 10 * MOST_LABELS
FIRST_ROWS = 100  # They show the columns.
MOST_COLUMNS = 200
MOST_PLACES = 5


class Placed(NamedTuple):
    row: TrainingRow
    place: str


class _Reservoir:
    def __init__(self) -> None:
        self.firsts: list[Placed] = []
        self.drawn: list[Placed] = []
        self.offered = 0
        self.random = random.Random(0)

    def offer(self, row: Placed) -> None:
        self.offered += 1
        if len(self.drawn) < MOST_ROWS:
            self.drawn.append(row)
        elif (at := self.random.randrange(self.offered)) < MOST_ROWS:
            self.drawn[at] = row


class Sample:
    """A sample of the rows, with a count for each answer as written. Those too long or many for labels are ""."""

    def __init__(self, *, prefer_labels: bool) -> None:
        self.prefer_labels = prefer_labels
        self.layouts: list[Layout] = []
        self.names: dict[str, str] = {}  # Of the columns, by their keys.
        self.notes: list[str] = []
        self.class_names: list[str] = []
        self.usable: Counter[str] = Counter()
        self.left_out: Counter[tuple[str, str]] = Counter()  # By class and reason.
        self.places: dict[str, list[str]] = {}
        self._splits = {False: _Reservoir(), True: _Reservoir()}

    def rows(self, *, held_out: bool) -> list[Placed]:
        return self._splits[held_out].firsts + self._splits[held_out].drawn

    def leave_out(self, answer: str, reason: str, place: str | None = None) -> None:
        self.left_out[answer, reason] += 1
        if place and len(places := self.places.setdefault(reason, [])) < MOST_PLACES:
            places.append(place)

    def add(self, table: Table, source: Source) -> None:
        if not (first := list(itertools.islice(table.rows, FIRST_ROWS))):
            raise InputError(_("{file} has no rows.").format(file=source.file))
        names = list(dict.fromkeys(name for _line, cells in first for name in cells))
        layout = layout_of(str(source.file), names, source.naming, prefer_labels=self.prefer_labels)
        if self.layouts and {layout.form, self.layouts[0].form} not in ({layout.form}, {"pairs", "conversations"}):
            raise InputError(_("The rows of {file} have another form than those before it.").format(file=source.file))
        self.layouts.append(layout)
        self.notes += [f"{source.file.name}: {note}" for note in table.notes]
        for name, classes in table.class_names.items():
            if [column_key(name)] == layout.roles.get("label"):
                self.class_names = classes
        file, split = source.file.name, self._splits[source.held_out]
        for line, cells in itertools.chain(first, table.rows):
            self._take(cells, layout, f"{file}:{line}", split)

    def _take(self, written: Mapping[str, Any], layout: Layout, place: str, split: _Reservoir) -> None:
        cells = {column_key(name): value for name, value in written.items()}
        if not cells.keys() <= self.names.keys() and len(self.names) < MOST_COLUMNS:
            self.names |= {column_key(name): name.strip() for name in written if column_key(name) not in self.names}
        if (
            all(
                isinstance(value, str) and value.strip("\ufeff").strip() == name.strip()
                for name, value in written.items()
            )
            and len(written) > 1
        ):
            self.leave_out("", "header", place)
            return
        try:
            row = training_row(cells, layout)
        except Unusable as unusable:
            self.leave_out(_label_of(cells, layout), unusable.args[0], place)
            return
        answer = row.completion
        if len(answer) > LONGEST_LABEL or (answer not in self.usable and len(self.usable) > MOST_SPELLINGS):
            if layout.form == "labelled":
                raise not_labels([*self.usable, answer], self.usable.total() + 1)
            answer = ""
        self.usable[answer] += 1
        if self.usable[answer] <= ALWAYS_KEPT and "" not in self.usable:
            split.firsts.append(Placed(row, place))
        else:
            split.offer(Placed(row, place))


def _label_of(cells: Mapping[str, Any], layout: Layout) -> str:
    try:
        return "".join(as_text(cells.get(key)) for key in layout.roles.get("label", ()))[:LONGEST_LABEL]
    except Unusable:
        return ""


def doubts(sample: Sample) -> Iterator[str]:
    """List the signs that rows were read without an error, yet not as they were meant."""
    placed = sample.rows(held_out=False) + sample.rows(held_out=True)
    form, texts = sample.layouts[0].form, [row.prompt + row.completion for row, _place in placed]
    if form == "labelled":
        endings = tuple(separator + label for label in sample.usable for separator in ",;\t|")
        lines = ((row.prompt.splitlines()[:-1], place) for row, place in placed)
        if merged := [place for parts, place in lines if parts and all(part.endswith(endings) for part in parts)]:
            message = _("A stray quote may have joined several rows into one text: {places}")
            yield message.format(places=", ".join(merged[:MOST_PLACES]))
    if form == "texts" and len(tabs := {text.count("\t") for text in texts}) == 1 and 0 not in tabs:
        yield _("Every line has a tab, but is taken as one text. For columns, say --columns text=1,label=2.")
