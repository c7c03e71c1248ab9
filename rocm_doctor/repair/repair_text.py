"""Plans, and what came of them, as plain lines."""

from collections.abc import Iterable, Iterator, Sequence

from rocm_doctor.changes.journal import PackageChange
from rocm_doctor.changes.transaction import Transaction
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.redaction import command_without_secrets
from rocm_doctor.core.text import shell, shell_commands, size
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.variables import Variables
from rocm_doctor.in_target.startup_hook import READ_AT_START
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.machine.torch_health import torch_is_wrong
from rocm_doctor.repair.apply import AppliedFix, Repair
from rocm_doctor.repair.copy_fates import CopyFate
from rocm_doctor.repair.new_environment import Installation
from rocm_doctor.repair.plan import FailedFix, Plan, PlannedFix
from rocm_doctor.reports.lines import MARKS, Line, Tone, finding_lines, next_line, paragraph

_TONES: dict[str, Tone] = {"+": "ok", "-": "error", "@": "dim"}
MOST_NAMED = 20
_FATES = {
    "removed": N_("Removed: {copy}"),
    "off-path": N_("Taken off the import path: {copy}"),
    "hidden": N_("Left as it is, behind the new one: {copy}"),
    "used": N_("Imported from now on: {copy}"),
    "in-the-way": N_("In the way: {copy}"),
}


def _copy_lines(fates: Sequence[CopyFate]) -> Iterator[Line]:
    """A package with one ordinary copy in the environment's own folder needs no more than its line of the diff."""
    names = [found.copy.name for found in fates]
    for copy, fate in ((found.copy, found.fate) for found in fates):
        plain = (copy.layer, copy.state, fate) == ("own", "imported", "removed") and copy.info and not copy.editable
        if not plain or names.count(copy.name) > 1:
            where = copy.folder if copy.is_there else copy.path
            described = f"{copy.name} {copy.version}, {where}" + (f" ({copy.installer})" if copy.installer else "")
            yield Line("  " + _(_FATES[fate]).format(copy=described))
    if edited := [path for found in fates for path in found.edited]:
        message = _("These files were edited after they were installed. They are moved aside, and never pruned:")
        yield from paragraph(f"{MARKS['warning']} {message}", "  ", "warning")
        yield from (Line(f"      {path}") for path in (*edited[:MOST_NAMED], *"…" * (len(edited) > MOST_NAMED)))


def change_lines(changes: Sequence[PackageChange], variables: Variables) -> Iterator[Line]:
    width = max((len(change.name) for change in changes), default=0)
    for change in sorted(changes, key=lambda change: not change.old):  # What is only added matters least.
        name = change.name.ljust(width)
        if not change.new:
            yield Line(f"  - {name}  {change.old}", "warning")
        elif not change.old:
            yield Line(f"  + {name}  {change.new}", "ok")
        elif change.old == change.new:
            yield Line(f"  ~ {name}  {change.new} ({_('installed again')})")
        else:
            yield Line(f"  ~ {name}  {change.old} → {change.new}")
    for command in shell_commands(variables):
        yield Line(f"  $ {command}")


def diff_lines(diff: Iterable[str]) -> Iterator[Line]:
    return (Line(text, _TONES.get(text[:1])) for text in diff)


def preview_lines(plan: Plan, heading: str) -> Iterator[Line]:
    yield from (Line(), Line(heading, "strong"), *plan_lines(plan), Line())


def plan_lines(plan: Plan) -> Iterator[Line]:
    for fix in plan.fixes:
        yield from paragraph(f"{fix.id}: {fix.summary}", "  ")
    if plan.fixes:
        yield Line()
    yield from change_lines(plan.changes, plan.variables)
    yield from _copy_lines(plan.copies)
    yield from diff_lines(plan.diff.splitlines())
    if plan.torch_index and plan.from_torch_index:
        arriving = [name for name in plan.downloads if name in plan.from_torch_index]
        for index in dict.fromkeys(map(plan.torch_index.source_of, arriving)):
            names = ", ".join(name for name in arriving if plan.torch_index.source_of(name) == index)
            yield from paragraph(_("From {url}: {names}").format(url=index.url, names=names), "  ", "dim")
    if plan.download_bytes:
        yield Line("  " + _("To download for torch: {size}").format(size=size(plan.download_bytes)), "dim")
    for warning in (*(obstacle.message for obstacle in plan.obstacles), *plan.notes):
        yield from paragraph(f"{MARKS['warning']} {warning}", "  ", "warning")
    for failure in plan.failures:
        yield Line(
            f"  {MARKS['error']} " + _("{id} is left out, since it cannot be fixed").format(id=failure.id), "error"
        )
        yield from paragraph(failure.reason, "    ")


def _has_sound_torch(diagnosis: Diagnosis) -> bool:
    return bool(diagnosis.case.snapshot.torch) and not torch_is_wrong(diagnosis.report)


def side_environment(diagnosis: Diagnosis) -> str:
    """The command that makes a side environment, which inherits torch only if that is sound."""
    python, inherit = diagnosis.case.snapshot.python.executable, _has_sound_torch(diagnosis)
    return shell("rocm-doctor", "install", "~/train-env", *["--inherit-torch"] * inherit, "--python", python)


def withheld_lines(withheld: Iterable[PlannedFix], diagnosis: Diagnosis, options: Sequence[str] = ()) -> Iterator[Line]:
    """Show the withheld fixes. `options` are words of the command line that the suggested commands need too."""
    case = diagnosis.case
    system = ["--allow-system"] if Environment(case.snapshot.python).is_system else []
    mirrors = command_without_secrets(options)[0]
    for fix in withheld:
        heading = _("{id} is left to you") if fix.manual else _("{id} needs your consent")
        yield Line(f"{MARKS['warning']} {heading.format(id=fix.id)}", "warning")
        for text in (fix.summary, *(obstacle.message for obstacle in fix.obstacles if obstacle.message)):
            yield from paragraph(text, "  ")
        kinds = {obstacle.kind for obstacle in fix.obstacles}
        if "no-rights" in kinds:
            yield from paragraph(_("Have its owner repair it, or train in a side environment of your own:"), "  ")
            yield Line(f"    {side_environment(diagnosis)} {mirrors}".rstrip(), "command")
            continue
        if fix.manual:
            yield from (Line(f"    {command}", "command") for command in fix.commands[1:])  # The first is `fix`.
            continue
        if "breaks-pin" in kinds and _has_sound_torch(diagnosis):
            yield from paragraph(_("To leave it alone, train in a side environment that inherits this torch:"), "  ")
            yield Line(f"    {side_environment(diagnosis)} {mirrors}".rstrip(), "command")
            yield Line("  " + _("Or break the pin:"))
        yield Line(f"    {case.command('fix', fix.id, '--yes', *system)} {mirrors}".rstrip(), "command")


def variable_lines(variables: Variables) -> Iterator[Line]:
    """Show how to set the variables that the calling shell does not have yet."""
    if not variables:
        return
    yield from paragraph(_("Every Python of this environment now starts with these. For other programs in this shell:"))
    yield from (Line(f"    {command}", "command") for command in shell_commands(variables))
    if any(name in variables for name in READ_AT_START):
        yield Line(_("A Jupyter kernel that is running gets them when it is restarted."))
        return
    yield from paragraph(_("In a Jupyter kernel that is running, restart it, or run this before importing torch:"))
    for name, value in variables.items():
        statement = f"os.environ.pop({name!r}, None)" if value is None else f"os.environ[{name!r}] = {value!r}"
        yield Line(f"    import os; {statement}", "command")


def outcome_lines(applied: Iterable[AppliedFix], failures: Iterable[FailedFix]) -> Iterator[Line]:
    for failure in failures:
        heading = _("{id} was not fixed, and nothing of it remains").format(id=failure.id)
        yield from (Line(f"{MARKS['error']} {heading}", "error"), *paragraph(failure.reason, "  "))
    for fix in applied:
        if fix.outcome == "fixed":
            yield Line(f"{MARKS['ok']} " + _("Fixed {id}").format(id=fix.id), "ok")
        elif fix.outcome == "not-tried":
            yield Line(f"{MARKS['skipped']} " + _("{id}: installed, not tried (--static)").format(id=fix.id))
        elif fix.outcome == "not-kept":
            heading = _("{id}: repaired for now, but the project's next sync undoes it").format(id=fix.id)
            yield Line(f"{MARKS['warning']} {heading}", "warning")
        else:
            yield Line(f"{MARKS['warning']} " + _("{id}: installed, but not proven").format(id=fix.id), "warning")
            yield from paragraph(fix.reason or "", "  ")


def applied_lines(repair: Repair) -> Iterator[Line]:
    change = repair.change
    yield from outcome_lines(repair.applied, repair.failures)
    if change.displaced.exists():
        yield Line(
            _("What was changed meanwhile by another program is in {path}.").format(path=change.displaced), "warning"
        )
    if any(plan.changes for plan in repair.plans):
        yield Line(_("A running Python or Jupyter kernel keeps the old packages until it is restarted."), "dim")
    if change.journal.started:
        yield undo_line(change)


def undo_line(change: Transaction) -> Line:
    words = ["undo", str(change.journal.id), "--python", change.environment.python.executable]
    command = shell("rocm-doctor", *words, *["--allow-system"] * change.environment.is_system)
    return Line(_("To take it back: {command}").format(command=command), "command")


def installation_lines(result: Installation) -> Iterator[Line]:
    errors = result.report.errors if result.report else ()
    for finding in errors:
        yield from finding_lines(finding)
    if errors:
        yield Line(
            _("Installed in {path}, but the check finds the errors above.").format(path=result.folder), "warning"
        )
    elif not result.report or result.report.static:
        yield Line(f"{MARKS['skipped']} " + _("{id}: installed, not tried (--static)").format(id=result.folder))
    else:
        yield Line(f"{MARKS['ok']} " + _("Installed in {path}, and checked.").format(path=result.folder), "ok")
    if result.kernel:
        yield Line(_("Its Jupyter kernel is in {path}.").format(path=result.kernel))
    yield from (Line(), next_line(f"{shell('.', f'{result.folder}/bin/activate')} && rocm-doctor heal"))
