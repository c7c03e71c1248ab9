"""Make the edits that findings carry, in memory, until the files have none left."""

import difflib
import io
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.files.written_job import GivenMirrors, WrittenJob
from rocm_doctor.core.findings import Edit, Finding
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.tables import Tables
from rocm_doctor.files.checking import judge_job
from rocm_doctor.files.ipynb import cells_of, with_sources
from rocm_doctor.files.reader import read_job
from rocm_doctor.files.saved_files import SavedFiles, SavedText
from rocm_doctor.files.side_effects import reads_worse, unasked_changes
from rocm_doctor.projects.pins import wheels_beside
from rocm_doctor.wheels.choice.ranking import ranked_builds, working_override

MOST_ROUNDS = 100


class Correction(NamedTuple):
    before: dict[str, SavedText]  # Every file that was read.
    after: dict[str, SavedText]  # Those that change.
    made: tuple[Finding, ...]
    left: tuple[Finding, ...]
    withdrawn: tuple[Finding, ...]  # Those of `left` whose edit did harm.
    beside: dict[str, dict[Path, bytes]]  # The new files that a changed one needs, by their paths from its folder.


def correct(
    paths: Sequence[Path],
    case: Case,
    chosen: Callable[[Finding], bool],
    ignore: Sequence[str],
    *,
    here: bool,
    mirrors: GivenMirrors | None = None,
    files: SavedFiles | None = None,
) -> Correction:
    """Correct the files, in rounds. A correction that breaks a file, or changes another setting, is withdrawn."""
    files, made, withdrawn = files or SavedFiles(), list[Finding](), set[Finding]()
    job = read_job(paths, case.tables, files, here=here)
    job.mirrors = mirrors or job.mirrors
    before, findings = dict(files.texts), judge_job(job, case, ignore)[0]
    for _round in range(MOST_ROUNDS):
        # What was withdrawn comes last, since the other edits may clear its way.
        pending = [finding for finding in findings if _edits(finding) and chosen(finding)]
        batches = [_apart(f for f in pending if f not in withdrawn), *([f] for f in pending if f in withdrawn)]
        if not (kept := _first_sound(batches, partial(try_edits, paths, case.tables, files, job), withdrawn)):
            if withdrawn.issuperset(pending):
                break
            continue
        batch, job = kept
        findings, made, before = judge_job(job, case, ignore)[0], made + batch, files.texts | before
    after = {name: saved for name, saved in files.texts.items() if saved.text != before[name].text}
    needed = (working_override(case), *(build.env for build in ranked_builds(case)))
    variables = {pair for env in needed for pair in env.items()}
    beside = {name: _wheels_for(saved.text, variables) for name, saved in after.items()}
    return Correction(before, after, tuple(made), findings, tuple(f for f in findings if f in withdrawn), beside)


def _wheels_for(text: str, variables: set[tuple[str, str]]) -> dict[Path, bytes]:
    return {path: data for name, value in variables for path, data in wheels_beside(text, {name: value}).items()}


def _first_sound(
    batches: list[list[Finding]], attempt: Callable[[set[Edit]], WrittenJob | None], withdrawn: set[Finding]
) -> tuple[list[Finding], WrittenJob] | None:
    """Halve a batch that does harm, until a part of it does none."""
    while batches:
        batch = batches.pop(0)
        if job := attempt({edit for finding in batch for edit in _edits(finding)}):
            return batch, job
        if len(batch) > 1:
            batches[:0] = batch[: len(batch) // 2], batch[len(batch) // 2 :]
        else:
            withdrawn.update(batch)
    return None


def try_edits(
    paths: Sequence[Path], tables: Tables, files: SavedFiles, job: WrittenJob, edits: set[Edit]
) -> WrittenJob | None:
    """Make the edits and read the files again. If they did harm or nothing, take them back and give None."""
    texts = dict(files.texts)
    with suppress(InputError, UnicodeError):
        files.texts |= (changed := edited_texts(texts, edits))
        if [name for name, saved in changed.items() if saved.encoded() != texts[name].encoded()]:
            reread = read_job(paths, tables, files, here=job.here)
            if not reads_worse(job, reread) and not unasked_changes(job, reread, edits):
                reread.mirrors, reread.uncorrected = job.mirrors, job.uncorrected or job
                return reread
    files.texts = texts
    return None


def _edits(finding: Finding) -> tuple[Edit, ...]:
    return finding.fix.edits if finding.fix else ()


def _apart(findings: Iterable[Finding]) -> list[Finding]:
    """Pick findings whose edits do not touch. The others are found again in the next round."""
    taken: dict[tuple[str, int | None], list[Edit]] = {}
    batch = []
    for finding in findings:
        near = ((edit, other) for edit in _edits(finding) for other in taken.get((edit.file, edit.cell), ()))
        if not any(edit.start <= other.end and other.start <= edit.end for edit, other in near):
            batch.append(finding)
            for edit in _edits(finding):
                taken.setdefault((edit.file, edit.cell), []).append(edit)
    return batch


def edited_texts(texts: dict[str, SavedText], edits: set[Edit]) -> dict[str, SavedText]:
    changed = {}
    for name in {edit.file for edit in edits}:
        text, own = texts[name].text, [edit for edit in edits if edit.file == name]
        if kind_of(name) == "notebook":
            cells = cells_of(text, name)
            numbers = {edit.cell for edit in own if edit.cell}
            sources = {n: _applied(cells[n - 1].text, [edit for edit in own if edit.cell == n]) for n in numbers}
            changed[name] = texts[name]._replace(text=with_sources(text, name, sources))
        else:
            changed[name] = texts[name]._replace(text=_applied(text, own))
    return changed


def _applied(text: str, edits: list[Edit]) -> str:
    line_end = found[0] if (found := re.search(r"\r\n?|\n", text)) else "\n"
    parts, copied = [], 0
    for edit in sorted(edits, key=lambda edit: (edit.start, edit.end, edit.text)):
        parts += [text[copied : edit.start], edit.text.replace("\n", line_end)]
        copied = max(copied, edit.end)
    return "".join([*parts, text[copied:]])


def _lines(text: str) -> list[str]:
    """Split as an editor does: `splitlines` also breaks at a form feed."""
    return [line.removesuffix("\n") for line in io.StringIO(text, newline=None)]


def diff_of(before: dict[str, SavedText], after: dict[str, SavedText], context: int = 2) -> Iterator[str]:
    """A notebook's is that of its cells."""
    for name, saved in after.items():
        pairs = {name: (before[name].text, saved.text)}
        if kind_of(name) == "notebook":
            cells = enumerate(zip(*(cells_of(text, name) for text in pairs[name]), strict=True), 1)
            pairs = {f"{name}, cell {number}": (old.text, new.text) for number, (old, new) in cells}
        for title, (old_text, new_text) in pairs.items():
            yield from difflib.unified_diff(_lines(old_text), _lines(new_text), title, title, n=context, lineterm="")
