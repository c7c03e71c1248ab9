"""Compare a job with what it was before some edits, to find what they changed without being asked to."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from typing import NamedTuple

from rocm_doctor.core.files.places import Spot
from rocm_doctor.core.files.written_job import Setting, WrittenJob
from rocm_doctor.core.findings import Edit
from rocm_doctor.files.formats.python_loads import MODEL_KEYS

_CARRIERS = ("", "dict", "add_argument", "field")  # Their keywords only hold a value for a setting elsewhere.


class _Stated(NamedTuple):
    """A setting without its position, which any edit above it moves."""

    file: str
    callee: str
    name: str
    value: str


def reads_worse(before: WrittenJob, after: WrittenJob) -> bool:
    return any(
        len(getattr(after, part)) > len(getattr(before, part)) for part in ("unread", "passed_over", "irregular")
    )


def unasked_changes(before: WrittenJob, after: WrittenJob, edits: Collection[Edit]) -> set[str]:
    """Name the settings that differ although no edit was meant for them, or in more places than edits were."""
    old, new = _tally(before), _tally(after)
    gone, come = (Counter(stated[:3] for stated in difference.elements()) for difference in (old - new, new - old))
    asked = Counter(edit.setting for edit in edits) + Counter(_holders(before, edits))
    # What stood inside a text that was replaced goes with it, and what is spelt out in the new text comes.
    erased = {s.name for s in before.settings if any(_covers(edit, s.place.expression) for edit in edits)}
    spelt = {word for edit in edits for word in re.findall(r"\w+", edit.text)}
    unasked = {edit.setting for edit in edits if (edit.file, edit.setting) in before.read_back}
    unasked |= {"effective batch"} if _changes_a_step(before, after) else set()
    for key in gone.keys() | come.keys():
        is_explained = key[2] in (erased if gone[key] > come[key] else spelt)
        if (min if is_explained else max)(gone[key], come[key]) > asked[key[2]]:
            unasked.add(key[2])
    return unasked


def _changes_a_step(before: WrittenJob, after: WrittenJob) -> bool:
    """Tell whether a launch gets another number of rows in a step, as one may that shares a script's defaults."""
    return len(before.uses) == len(after.uses) and any(
        old.batch * (old.accumulation or 1) != new.batch * (new.accumulation or 1)
        for old, new in zip(before.uses, after.uses, strict=True)
        if old.batch and new.batch
    )


def _holders(job: WrittenJob, edits: Collection[Edit]) -> Iterator[str]:
    """Name the settings that only carry an edited value, and those that hold a string that is itself at fault."""
    spots = {(edit.file, edit.cell, edit.start, edit.end) for edit in edits if not edit.setting}
    respelt = {text for text, place in job.strings if text and place.value and place.value[:4] in spots}
    for setting in _settings(job):
        carries = setting.callee in _CARRIERS and any(_covers(edit, setting.place.value) for edit in edits)
        if carries or (isinstance(setting.value, str) and any(text in setting.value for text in respelt)):
            yield setting.name


def _settings(job: WrittenJob) -> list[Setting]:
    """A script's model counts once, though its name is also given to its tokenizer."""
    models = [use.stated["model"]._replace(callee="model") for use in job.uses]
    return [*models, *(s for s in job.settings if s.name not in MODEL_KEYS or not _is_python(s))]


def _is_python(setting: Setting) -> bool:
    return bool(setting.place.expression and setting.place.expression.syntax == "python")


def _tally(job: WrittenJob) -> Counter[_Stated]:
    """A file that is read twice states its settings once."""
    places = {
        (s.place.location, _Stated(s.place.location.file, s.callee.removeprefix("dict"), s.name, repr(s.value)))
        for s in _settings(job)
    }
    return Counter(stated for _location, stated in places)


def _covers(edit: Edit, spot: Spot | None) -> bool:
    return bool(spot and (spot.file, spot.cell) == (edit.file, edit.cell) and edit.start <= spot.start < edit.end)
