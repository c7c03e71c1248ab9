"""The guard's status as plain lines."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.repair.guard_state import NO_VERSION, Guard
from rocm_doctor.reports.lines import MARKS, Line, Remark, paragraph, remark_lines


def guard_lines(guard: Guard) -> Iterator[Line]:
    if not guard.trials:
        yield Line(_("This environment has no guard of its own.") if guard.limits else _("The guard is off."))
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
    for limit in guard.limits:
        yield from paragraph(limit, tone="dim")
    if guard.shell:
        yield from remark_lines(Remark(_("In this shell, run:"), commands=guard.shell))
