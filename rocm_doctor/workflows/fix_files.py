"""`fix FILE`: preview the corrections, and write them to a copy, or with consent in place."""

import os
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Literal

import msgspec
from msgspec.structs import replace

from rocm_doctor.changes.actions.write_file import WriteFile
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.redaction import command_without_secrets
from rocm_doctor.environment.environment import Environment
from rocm_doctor.files.checking import for_files
from rocm_doctor.files.correcting import Correction, correct, diff_of
from rocm_doctor.files.pages.runnable_copy import runnable_copy
from rocm_doctor.files.saved_files import load_text
from rocm_doctor.machine.diagnosis import Request, examine
from rocm_doctor.machine.outputs.lock_steps import lock_of, lock_step
from rocm_doctor.machine.outputs.text import by_hand_lines, step_after_files
from rocm_doctor.projects.file_writing import write_wheels
from rocm_doctor.repair.repair_text import diff_lines
from rocm_doctor.reports.lines import MARKS, Line, finding_lines, next_line, paragraph
from rocm_doctor.system.user_files import is_stream, write_file
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.pin import ask_mirrors


class FileFixOptions(msgspec.Struct, frozen=True, kw_only=True):
    files: tuple[Path, ...]
    output: Path | None = None
    only: tuple[str, ...] = ()
    dry_run: bool = False
    files_only: bool = False
    mirrors: Mirrors = Mirrors()


class FileFixResult(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    status: Literal["nothing-to-do", "previewed", "refused", "applied"]
    diff: str
    corrected: tuple[Finding, ...]
    left: tuple[Finding, ...]  # Their lines are those of the corrected text.
    withdrawn: tuple[Finding, ...] = ()  # Those of `left` whose edit would have changed more than they name.
    written: tuple[str, ...] = ()
    transaction: int | None = None
    go_ahead: str | None = None  # After a refusal.

    @property
    def ok(self) -> bool:
        faults = [f for f in self.left if f.severity == "error" or (f.severity == "warning" and f in self.withdrawn)]
        return self.status != "refused" and not faults


def fix_files(request: Request, options: FileFixOptions, dialogue: Dialogue) -> FileFixResult:
    files, output = options.files, options.output
    if output and (len(files) > 1 or files[0].is_dir() or output.is_dir()):
        raise InputError(_("--output takes one file's copy, and the name of a file. Several are corrected in place."))
    case, mirrors = ask_mirrors(examine(for_files(request, files)[0]), options.mirrors, dialogue)
    chosen = partial(_is_chosen, options=options)
    correction = correct(files, case, chosen, request.ignore, here=not options.files_only, mirrors=mirrors)
    diff = list(diff_of(correction))
    result = FileFixResult(
        status="nothing-to-do",
        diff="\n".join(diff),
        corrected=correction.made,
        left=correction.left,
        withdrawn=correction.withdrawn,
    )
    preview = list(_preview(correction, diff))
    contents = {Path(name): saved.encoded() for name, saved in correction.after.items()}
    if output:
        saved = next(iter(correction.after.values()), None) or load_text(files[0])
        contents = {output: runnable_copy(files[0], saved, output)}
    for name, wheels in correction.beside.items():
        contents |= {(output or Path(name)).parent / path: data for path, data in wheels.items()}
    if not (streamed := bool(output and is_stream(output))):
        contents = {path: data for path, data in contents.items() if not path.is_file() or path.read_bytes() != data}
    if options.dry_run or not contents:
        dialogue.show(preview)
        result = replace(result, status="previewed" if contents and diff else "nothing-to-do")
    elif output and (streamed or not os.path.lexists(output)):
        dialogue.show(preview, aside=streamed)
        _write_copy(output, contents[output], files[0], next(iter(correction.beside.values()), {}))
        result = replace(result, status="applied", written=tuple(map(str, contents)))
    elif dialogue.approves(_("Change {names}?").format(names=", ".join(map(str, contents))), preview):
        number = _write_in_place(contents, correction, Environment(case.snapshot.python), dialogue)
        result = replace(result, status="applied", written=tuple(map(str, contents)), transaction=number)
    else:
        dialogue.show(_left_lines(result))
        return replace(result, status="refused", go_ahead=dialogue.refuse())
    closing = () if streamed else _closing_lines(result, case, [output] if output else files, options)
    dialogue.show([*_left_lines(result), *closing], aside=streamed)
    return result


def _is_chosen(finding: Finding, options: FileFixOptions) -> bool:
    """In place, what the files include from beside them changes too. A copy is of one file."""
    named = [path.resolve() for path in options.files]
    within = named if options.output else [path if path.is_dir() else path.parent for path in named]
    edited = {Path(edit.file).resolve() for edit in (finding.fix.edits if finding.fix else ())}
    return finding.id in (options.only or [finding.id]) and all(any(map(p.is_relative_to, within)) for p in edited)


def _write_copy(output: Path, data: bytes, original: Path, wheels: dict[Path, bytes]) -> None:
    write_file(output, data, like=original)
    write_wheels(output.parent, wheels)


def _write_in_place(
    contents: dict[Path, bytes], correction: Correction, environment: Environment, dialogue: Dialogue
) -> int:
    with transaction(environment, "fix", dialogue.cancel) as change:
        for name in correction.after:
            if Path(name).read_bytes() != correction.before[name].data:
                raise DoctorError(_("{path} has changed since it was read. Try again.").format(path=name))
        change.journal.fixes = [path.name for path in contents]
        change.apply([WriteFile(path.resolve(), os.fsdecode(data)) for path, data in contents.items()])
    return change.journal.id


def _preview(correction: Correction, diff: list[str]) -> Iterator[Line]:
    for finding in correction.made:
        advice = finding.fix.summary if finding.fix and finding.id == "gpu-oom" else ""
        yield from paragraph(f"- {finding.id}: {finding.message} {advice}")
    if diff:
        yield from (Line(), *diff_lines(diff), Line())


def _left_lines(result: FileFixResult) -> Iterator[Line]:
    left = [finding for finding in result.left if finding.severity != "info"]
    groups = {
        _("No edit is known for these, so they are left to you:"): [
            f for f in left if not lock_of(f) and f not in result.withdrawn
        ],
        _("An edit of these would break the file or change another setting, so they are left to you:"): [
            f for f in left if f in result.withdrawn
        ],
        _("These are in a lock file, which must be locked again:"): list(filter(lock_of, left)),
    }
    for heading, findings in (group for group in groups.items() if group[1]):
        yield Line(heading, "strong")
        yield from (line for finding in findings for line in (Line(), *finding_lines(finding)))
        yield Line()


def _closing_lines(result: FileFixResult, case: Case, files: Sequence[Path], options: FileFixOptions) -> Iterator[Line]:
    if result.status == "previewed":
        yield Line(_("Nothing was changed: this was a dry run."))
        return
    for path in result.written:
        yield Line(f"{MARKS['ok']} {_('Wrote {path}').format(path=path)}", "ok")
    if result.transaction:
        yield Line(_("To take it back: {command}").format(command=case.bare_command("undo")))
    if not result.written:
        yield Line(_("Nothing was changed.") if result.left else _("There is nothing to fix."))
    names, errors = list(map(str, files)), [finding for finding in result.left if finding.severity == "error"]
    problems = (finding for finding in result.left if finding.severity != "info")
    if relock := lock_step(case, problems, command_without_secrets(options.mirrors.options)[0]):
        yield from (Line(), next_line(relock))
    elif any(finding.id == "package-missing" for finding in result.left):
        yield from (Line(), next_line(case.command("heal", *names)))
    elif errors:
        yield from by_hand_lines(case.command("check", *names, *["--files-only"] * options.files_only))
    else:
        yield from (Line(), next_line(step_after_files(case, names)))
