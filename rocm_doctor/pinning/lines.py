"""A pin and an installation as plain lines."""

from collections.abc import Iterator

from rocm_doctor.i18n import _
from rocm_doctor.pinning.install import Installation
from rocm_doctor.pinning.pin import Pin
from rocm_doctor.repair.lines import shell_commands
from rocm_doctor.reports.lines import MARKS, Line, finding_lines, paragraph
from rocm_doctor.text import shell

BUILDS_NAMED = 4


def choice_lines(pin: Pin) -> Iterator[Line]:
    yield Line(f"torch {pin.torch}", "strong")
    if pin.index_url:
        yield Line(f"  {pin.index_url}", "dim")
    for reason in pin.reasons:
        yield from paragraph(reason, "  ")


def pin_lines(pin: Pin) -> Iterator[Line]:
    yield from choice_lines(pin)
    if pin.why_not:
        yield from (Line(), Line(_("Why not a newer one"), "strong"))
    for group in pin.why_not:
        builds = ", ".join(group.builds[:BUILDS_NAMED]) + (", …" if group.builds[BUILDS_NAMED:] else "")
        yield from paragraph(f"{builds}: {group.reason}", "  ")
    heading = _("Requirements, resolved on the indexes") if pin.resolved else _("Requirements, from the tables alone")
    yield from (Line(), Line(heading, "strong"))
    yield from (Line(f"  {text}") for text in pin.family)
    yield from paragraph(" ".join(pin.libraries), "  ")
    if pin.env:
        yield from (Line(), Line(_("Variables"), "strong"))
        yield from (Line(f"  {command}", "command") for command in shell_commands(pin.env))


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
    yield Line(_("Next:"))
    yield Line(f"    {shell('.', f'{result.folder}/bin/activate')} && rocm-doctor smoke", "command")
