"""Signs that rows were read without an error, yet not as they were meant."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.rows.sampling import MOST_PLACES, Sample


def doubts(sample: Sample) -> Iterator[str]:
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
