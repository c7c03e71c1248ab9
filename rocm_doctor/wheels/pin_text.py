"""A pin and an installation as plain lines."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell_commands
from rocm_doctor.reports.lines import Line, paragraph
from rocm_doctor.wheels.pinning import Pin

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
