"""Plans, results, the history and the guard as plain lines."""

import shlex
from collections.abc import Iterable, Iterator, Sequence

from rocm_doctor.case import Case
from rocm_doctor.changes.history import Entry, History
from rocm_doctor.changes.journal import PackageChange
from rocm_doctor.changes.undo import UndoPlan
from rocm_doctor.environment.child.startup_hook import LOADER_VARIABLES
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.variables import Variables
from rocm_doctor.i18n import N_, _
from rocm_doctor.redaction import command_without_secrets
from rocm_doctor.repair.apply import Repair
from rocm_doctor.repair.guard import NO_VERSION, Guard
from rocm_doctor.repair.plan import Plan, PlannedFix
from rocm_doctor.reports.lines import MARKS, Line, Tone, paragraph
from rocm_doctor.text import shell, size

STATE_NAMES = {
    "applied": N_("applied"),
    "undone": N_("undone"),
    "unfinished": N_("unfinished"),
    "damaged": N_("damaged"),
}


def shell_commands(variables: Variables) -> list[str]:
    return [
        f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}" for name, value in variables.items()
    ]


def change_lines(changes: Sequence[PackageChange], variables: Variables) -> Iterator[Line]:
    width = max((len(change.name) for change in changes), default=0)
    for change in sorted(changes, key=lambda change: not change.old):  # What is only added matters least.
        name = change.name.ljust(width)
        if not change.new:
            yield Line(f"  - {name}  {change.old}", "warning")
        elif not change.old:
            yield Line(f"  + {name}  {change.new}", "ok")
        else:
            yield Line(f"  ~ {name}  {change.old} → {change.new}")
    for command in shell_commands(variables):
        yield Line(f"  $ {command}")


def plan_lines(plan: Plan) -> Iterator[Line]:
    for fix in plan.fixes:
        yield from paragraph(f"{fix.id}: {fix.summary}", "  ")
    if plan.fixes:
        yield Line()
    yield from change_lines(plan.changes, plan.variables)
    if plan.torch_index and plan.from_torch_index:
        source = _("From {url}: {names}").format(url=plan.torch_index.url, names=", ".join(plan.from_torch_index))
        yield from paragraph(source, "  ", "dim")
    for warning in (*(obstacle.message for obstacle in plan.obstacles), *plan.notes):
        yield from paragraph(f"{MARKS['warning']} {warning}", "  ", "warning")


def withheld_lines(withheld: Iterable[PlannedFix], case: Case, options: Sequence[str] = ()) -> Iterator[Line]:
    """`options` are words of the command line that the suggested commands need too."""
    python = case.snapshot.python
    system = ["--allow-system"] if Environment(python).is_system else []
    mirrors = command_without_secrets(options)[0]
    for fix in withheld:
        heading = _("{id} is left to you") if fix.manual else _("{id} needs your consent")
        yield Line(f"{MARKS['warning']} {heading.format(id=fix.id)}", "warning")
        for text in (fix.summary, *(obstacle.message for obstacle in fix.obstacles if obstacle.message)):
            yield from paragraph(text, "  ")
        if fix.manual:
            yield from (Line(f"    {command}", "command") for command in fix.commands[1:])  # The first is `fix`.
            continue
        if any(obstacle.kind == "breaks-pin" for obstacle in fix.obstacles) and case.snapshot.torch:
            yield from paragraph(_("To leave it alone, train in a side environment that inherits this torch:"), "  ")
            side = shell("rocm-doctor", "install", "~/train-env", "--inherit-torch", "--python", python.executable)
            yield Line(f"    {side} {mirrors}".rstrip(), "command")
            yield Line("  " + _("Or break the pin:"))
        yield Line(f"    {case.command('fix', fix.id, '--yes', *system)} {mirrors}".rstrip(), "command")


def variable_lines(variables: Variables) -> Iterator[Line]:
    """For variables that the calling shell does not have yet."""
    if not variables:
        return
    yield from paragraph(_("Every Python of this environment now starts with these. For other programs in this shell:"))
    yield from (Line(f"    {command}", "command") for command in shell_commands(variables))
    if any(name in variables for name in LOADER_VARIABLES):
        yield Line(_("A Jupyter kernel that is running gets them when it is restarted."))
        return
    yield from paragraph(_("In a Jupyter kernel that is running, restart it, or run this before importing torch:"))
    for name, value in variables.items():
        statement = f"os.environ.pop({name!r}, None)" if value is None else f"os.environ[{name!r}] = {value!r}"
        yield Line(f"    import os; {statement}", "command")


def applied_lines(repair: Repair) -> Iterator[Line]:
    change = repair.change
    for failure in repair.failures:
        heading = _("{id} was not fixed, and nothing of it remains").format(id=failure.id)
        yield from (Line(f"{MARKS['error']} {heading}", "error"), *paragraph(failure.reason, "  "))
    for fix in repair.applied:
        if fix.outcome == "fixed":
            yield Line(f"{MARKS['ok']} " + _("Fixed {id}").format(id=fix.id), "ok")
        elif fix.outcome == "not-tried":
            yield Line(f"{MARKS['skipped']} " + _("{id}: installed, not tried (--static)").format(id=fix.id))
        else:
            yield Line(f"{MARKS['warning']} " + _("{id}: installed, but not proven").format(id=fix.id), "warning")
            yield from paragraph(fix.reason or "", "  ")
    if change.displaced.exists():
        yield Line(
            _("What was changed meanwhile by another program is in {path}.").format(path=change.displaced), "warning"
        )
    if any(plan.changes for plan in repair.plans):
        yield Line(_("A running Python or Jupyter kernel keeps the old packages until it is restarted."), "dim")
    if change.journal.started:
        words = ["undo", str(change.journal.id), "--python", change.environment.python.executable]
        command = shell("rocm-doctor", *words, *["--allow-system"] * change.environment.is_system)
        yield Line(_("To take it back: {command}").format(command=command), "command")


def _heading(entry: Entry) -> Line:
    what = " ".join([entry.command, *entry.fixes])
    kept = "  " + _("({size} kept)").format(size=size(entry.kept_bytes)) if entry.kept_bytes else ""
    when = entry.time[:16].replace("T", " ")
    tone: Tone = "dim" if entry.state == "undone" else "strong" if entry.state == "applied" else "error"
    return Line(f"{entry.id}  {when} UTC  {_(STATE_NAMES[entry.state])}  {what}{kept}", tone)


def entry_lines(entry: Entry) -> Iterator[Line]:
    yield _heading(entry)
    if entry.problem:
        yield from paragraph(entry.problem, "  ")
    elif entry.state != "undone":
        yield from change_lines(entry.changes, entry.variables)


def undo_plan_lines(entry: Entry, plan: UndoPlan) -> Iterator[Line]:
    yield _heading(entry)
    yield Line(_("Taking it back does this:"))
    yield from change_lines(plan.changes, {})
    yield from (Line("  " + _("as before: {path}").format(path=path), "dim") for path in plan.files)
    for staying in plan.staying:
        yield from paragraph(_("{name} stays: {reason}").format(name=staying.name, reason=staying.reason), "  ")
    warnings = [_("Changed since, and moved aside: {name}").format(name=name) for name in plan.overwrites]
    warnings += [_("This breaks: {requirement}").format(requirement=text) for text in plan.breaks]
    for warning in warnings:
        yield from paragraph(f"{MARKS['warning']} {warning}", "  ", "warning")


def history_lines(history: History) -> Iterator[Line]:
    if history.pruned:
        freed = size(sum(entry.kept_bytes for entry in history.pruned))
        yield Line(
            _("Changes pruned: {count}, which frees {size}.").format(count=len(history.pruned), size=freed), "ok"
        )
    elif not history.entries:
        yield Line(_("No changes are on record."))
    for prefix in dict.fromkeys(entry.prefix for entry in history.entries):
        yield Line(prefix, "dim")
        for entry in history.entries:
            yield from entry_lines(entry) if entry.prefix == prefix else ()


def guard_lines(guard: Guard) -> Iterator[Line]:
    if not guard.trials:
        yield Line(_("The guard is off."))
    elif guard.breaches:
        yield Line(f"{MARKS['error']} " + _("Something got past the guard, and changed the torch family."), "error")
        yield from (Line(f"    {breach}") for breach in guard.breaches)
        yield from paragraph(_("`rocm-doctor fix` repairs torch. `rocm-doctor guard` holds what is there now."))
    elif not guard.active:
        yield Line(f"{MARKS['error']} " + _("The guard does not hold. `rocm-doctor guard` sets it up again."), "error")
    else:
        yield Line(f"{MARKS['ok']} " + _("The guard is on. No other version of these can be installed:"), "ok")
        yield from (Line(f"    {text}") for text in guard.constraints if not text.endswith(NO_VERSION))
        if barred := [text.removesuffix(NO_VERSION) for text in guard.constraints if text.endswith(NO_VERSION)]:
            yield from paragraph(
                _("Kept out, since they would not match: {names}").format(names=", ".join(barred)), "  "
            )
    for trial in guard.trials:
        if trial.held:
            yield Line(f"  {MARKS['ok']} " + _("held in a trial: {tool}").format(tool=trial.how), "ok")
        else:
            yield Line(f"  {MARKS['warning']} " + _("NOT held: {tool}").format(tool=trial.how), "warning")
    if guard.shell:
        yield Line(_("In this shell, run:"))
        yield from (Line(f"    {command}", "command") for command in guard.shell)
    for limit in guard.limits:
        yield from paragraph(limit, tone="dim")
