"""A pin, and the file that it was written to, as plain lines."""

from collections.abc import Iterator
from pathlib import Path

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell, shell_commands
from rocm_doctor.reports.lines import Line, next_line, paragraph
from rocm_doctor.wheels.exports import remarks, usage
from rocm_doctor.wheels.pinning import Pin
from rocm_doctor.workflows.pin_file import Written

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


def written_lines(written: Written) -> Iterator[Line]:
    chosen, export, file, changed, copy = written
    yield from choice_lines(chosen)
    yield Line((_("Wrote {path}") if changed else _("{path} holds these pins already.")).format(path=file), "ok")
    if copy:
        yield Line(_("What it replaced is in {path}.").format(path=copy), "dim")
    yield from (line for remark in remarks(chosen, export, _) for line in paragraph(remark))
    for command in usage(chosen, export)[:1]:
        place = f"cd {shell(str(file.parent))} && " * (export.form == "pyproject" and file.parent != Path())
        yield from (Line(), next_line(place + command.replace("FILE", shell(str(file)))))
