"""An explanation as a plain report."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.lines import MARKS, Line, fix_lines, next_line, paragraph
from rocm_doctor.diagnosis.logs.causes import Cause, Explanation

CERTAINTY_NAMES = {"certain": N_("the cause"), "likely": N_("likely"), "possible": N_("possible")}
SHOWN_CHARACTERS = 300


def explanation_lines(explanation: Explanation) -> Iterator[Line]:
    faults = explanation.faults
    harmless = explanation.causes[len(faults) :]
    if explanation.unexplained:
        yield Line(_("No known cause matches this error:"), "strong")
        yield Line(f"    {_shortened(explanation.unexplained)}", "dim")
        yield Line()
    elif not faults:
        yield Line(_("Only harmless warnings were found.") if harmless else _("No known cause matches."), "strong")
        yield Line()
    settled = bool(faults) and (faults[0].certainty == "certain" or faults[0].machine == "confirmed")
    others = [cause for cause in faults[1:] if cause.certainty != "certain" and not cause.finding] if settled else []
    previous = None
    for cause in faults:
        if cause not in others:
            yield from _cause_lines(cause, repeated=cause.line == previous)
            yield Line()
            previous = cause.line
    if remaining := [cause.id for cause in others if not cause.machine]:
        yield from paragraph(_("Less likely: {ids}").format(ids=", ".join(remaining)), tone="dim")
    if absent := [cause.id for cause in others if cause.machine]:
        yield from paragraph(_("Not found on this machine: {ids}").format(ids=", ".join(absent)), tone="dim")
    for cause in harmless:
        yield from paragraph(f"{MARKS['info']} {cause.id}: {cause.message}", tone="info")
        yield _quoted(cause)
    yield from _ending(explanation)


def _heading(cause: Cause) -> Iterator[Line]:
    verdict = _("not found on this machine") if cause.machine == "not-found" else _(CERTAINTY_NAMES[cause.certainty])
    if cause.machine == "not-found" and cause.certainty == "certain":
        verdict = _("the cause, though this machine does not show it")
    tone = cause.severity if cause.certainty != "possible" else None
    return paragraph(f"{MARKS[cause.severity]} {cause.id} ({verdict}): {cause.title}", tone=tone)


def _cause_lines(cause: Cause, repeated: bool) -> Iterator[Line]:
    yield from _heading(cause)
    if not repeated:
        yield from paragraph(cause.message, "  ")
        yield _quoted(cause)
    if cause.finding:
        yield from paragraph(_("On this machine: {message}").format(message=cause.finding.message), "  ")
    if cause.fix:
        yield from fix_lines(cause.fix)
    else:
        yield from paragraph(_("Repair: {text}").format(text=cause.repair), "  ")


def _shortened(text: str) -> str:
    return text if len(text) <= SHOWN_CHARACTERS else text[:SHOWN_CHARACTERS] + "…"


def _quoted(cause: Cause) -> Line:
    words = {"cell": cause.cell, "number": cause.line_number, "text": _shortened(cause.line)}
    text = _("line {number}: {text}") if cause.line_number else "{text}"
    return Line("    " + (_("output of cell {cell}: {text}") if cause.cell else text).format(**words), "dim")


def _ending(explanation: Explanation) -> Iterator[Line]:
    if explanation.python:
        yield Line(_("Examined: {python}").format(python=explanation.python), "dim")
    if explanation.other_errors and [cause.id for cause in explanation.faults[:1]] != ["user-code"]:
        ids = ", ".join(explanation.other_errors)
        yield from paragraph(_("This machine also has errors that the log does not show: {ids}").format(ids=ids))
    if explanation.next_command:
        if explanation.unmatched:
            yield Line(_("To ask for help, post the log together with the output of the next command."))
        yield next_line(explanation.next_command)
