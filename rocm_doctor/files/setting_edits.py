"""Turn the settings that a run's findings want changed into edits of the job's files, or of its command."""

import os
import shlex
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import Setting, WrittenJob
from rocm_doctor.core.findings import Edit, Finding, Location, NewSetting
from rocm_doctor.core.redaction import command_without_secrets, hide_secrets
from rocm_doctor.files.correcting import diff_of, edited_texts, try_edits
from rocm_doctor.files.reader import read_job
from rocm_doctor.files.saved_files import SavedFiles, SavedText
from rocm_doctor.tables.matrix import load_tables

COMMAND = "(command).sh"  # The file that an edit of the command names. Its text is `shlex.join` of the words.


def start_of(words: Sequence[str], folder: str, contents: Mapping[str, bytes]) -> tuple[Path, SavedFiles]:
    """Give the file that a job starts from: its notebook, or its command as a script that is only in memory.

    `contents` are read in place of the files at their paths.
    """
    home, files = Path(os.path.relpath(folder)), SavedFiles(held={os.path.realpath(p): c for p, c in contents.items()})
    if kind_of(words[0]) == "notebook":
        return home / words[0], files
    files.texts[str(home / COMMAND)] = SavedText(shlex.join(words), "utf-8", b"")
    return home / COMMAND, files


def _is_at(setting: Setting, line: Location | None) -> bool:
    here = setting.place.location
    return bool(line and (Path(here.file).name, here.line, here.cell) == (Path(line.file).name, line.line, line.cell))


def edits_for(new: NewSetting, job: WrittenJob, line: Location | None) -> Edits:
    """Give the edits for a setting if exactly one place can be meant, and otherwise none."""
    settings = [s for s in job.settings if s.place.context == "sure" and (not new.on_its_line or _is_at(s, line))]
    if stated := [s for s in settings if s.name in new.names]:
        meant = [s.place for s in stated if new.seen in (None, s.value)]
        options = {place.removed() if new.value is None else place.set_to(new.value) for place in meant}
    else:
        lacking = (s for s in settings if s.name in new.beside and not s.siblings.keys() & set(new.names))
        last_of_each = {id(s.siblings): s.place for s in lacking if new.value is not None}
        options = {place.beside(new.names[0], new.value) for place in last_of_each.values()}
    return options.pop() if len(options) == 1 else ()


def _shown(texts: dict[str, SavedText]) -> dict[str, SavedText]:
    def command(saved: SavedText) -> SavedText:
        return saved._replace(text=command_without_secrets(shlex.split(saved.text))[0])

    return {name: command(saved) if name.endswith(COMMAND) else saved for name, saved in texts.items()}


def _with_edit(finding: Finding, words: Sequence[str], folder: str) -> Finding:
    if not (finding.fix and finding.fix.settings):
        return finding
    (path, files), tables = start_of(words, folder, {}), load_tables()
    with suppress(InputError):
        job = read_job([path], tables, files)
        before, parts = dict(files.texts), [edits_for(new, job, finding.location) for new in finding.fix.settings]
        edits = tuple(edit for part in parts for edit in part)
        if all(parts) and try_edits([path], tables, files, job, set(edits)):
            lines = diff_of(_shown(before), _shown(edited_texts(before, set(edits))), context=0)
            diff = tuple(hide_secrets(line) for line in lines if not line.startswith("+++ "))
            return replace(finding, fix=replace(finding.fix, edits=edits, diff=diff))
    return finding


def with_edits(findings: Iterable[Finding], words: Sequence[str], folder: str) -> list[Finding]:
    """Give each finding the edits for its settings: all of them, if they change nothing else, or none."""
    return [_with_edit(finding, words, folder) for finding in findings]


def edited_job(
    words: Sequence[str], folder: str, edits: Iterable[Edit], held: Mapping[str, bytes] | None = None
) -> tuple[tuple[str, ...], dict[str, bytes]]:
    """Give a job's command after some edits, and the new content of its files, as a Variant takes that."""
    (path, files), wanted = start_of(words, folder, held or {}), set(edits)
    for edit in wanted:
        files.text(Path(edit.file))
    changed = edited_texts(files.texts, wanted)
    command = changed.pop(str(path), None) if path.name == COMMAND else None
    contents = {os.path.abspath(name): saved.encoded() for name, saved in changed.items()}
    return tuple(shlex.split(command.text) if command else words), contents
