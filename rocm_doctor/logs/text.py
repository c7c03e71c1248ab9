"""An explanation as a plain report."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.logs.causes import Cause, Explanation
from rocm_doctor.reports.lines import LAYER_NAMES, MARKS, Line, fix_lines, next_line, paragraph

CERTAINTY_NAMES = {"certain": N_("the cause"), "likely": N_("likely"), "possible": N_("possible")}
SHOWN_CHARACTERS = 300
MOST_POSSIBLE = 3


def explanation_lines(explanation: Explanation) -> Iterator[Line]:
    faults = explanation.faults
    harmless = explanation.causes[len(faults) :]
    yield from _opening(explanation)
    shown = _worth_a_paragraph(explanation)
    previous = explanation.unexplained
    if shown and not explanation.settled and not previous:
        yield from paragraph(shown[0].message, tone="strong")
        yield _quoted(shown[0])
        yield from paragraph(_("That does not settle the cause. These may give it, likeliest first:"))
        yield Line()
        previous = shown[0].line
    for cause in shown:
        yield from _cause_lines(cause, repeated=cause.line == previous)
        yield Line()
        previous = cause.line
    others = [cause for cause in faults if cause not in shown]
    if remaining := [f"{cause.id} ({cause.confidence:.0%})" for cause in others if not cause.machine]:
        lead = _("Less likely: {ids}") if shown else _("Guesses: {ids}")
        yield from paragraph(lead.format(ids=", ".join(remaining)), tone="dim")
    if absent := [cause.id for cause in others if cause.machine]:
        yield from paragraph(_("Not found on this machine: {ids}").format(ids=", ".join(absent)), tone="dim")
    for cause in harmless:
        yield from paragraph(f"{MARKS['info']} {cause.id}: {cause.message}", tone="info")
        yield _quoted(cause)
    yield from _ending(explanation)


def _worth_a_paragraph(explanation: Explanation) -> list[Cause]:
    count = 1 if explanation.settled else 0 if explanation.unexplained else MOST_POSSIBLE
    return [
        cause
        for place, cause in enumerate(explanation.faults)
        if place < count or cause.certainty == "certain" or cause.finding
    ]


def _opening(explanation: Explanation) -> Iterator[Line]:
    failure = explanation.failure
    if explanation.unmatched and failure:
        yield Line(_("No known cause matches this error:"), "strong")
        yield from (Line(f"    {_shortened(line)}", "dim") for line in failure.lines)
        if failure.layer:
            yield Line(_("Failing layer: {layer}").format(layer=_(LAYER_NAMES[failure.layer])))
        if failure.raised_in:
            words = {"package": failure.raised_in, "caller": failure.called_by or _("your code")}
            yield from paragraph(_("Raised in {package}, which {caller} called.").format(**words))
        yield Line()
    elif not explanation.faults:
        only_harmless = bool(explanation.causes)
        yield Line(_("Only harmless warnings were found.") if only_harmless else _("No known cause matches."), "strong")
        yield Line()


def _heading(cause: Cause) -> Iterator[Line]:
    verdict = f"{_(CERTAINTY_NAMES[cause.certainty])}, {cause.confidence:.0%}"
    if cause.machine == "not-found":
        certain = cause.certainty == "certain"
        verdict = _("the cause, though this machine does not show it") if certain else _("not found on this machine")
    tone = cause.severity if cause.certainty != "possible" else None
    mark = MARKS[cause.severity] if tone else "?"
    return paragraph(f"{mark} {cause.id} ({verdict}): {cause.title}", tone=tone)


def _cause_lines(cause: Cause, repeated: bool) -> Iterator[Line]:
    yield from _heading(cause)
    if not repeated:
        yield from paragraph(cause.message, "  ")
        yield _quoted(cause)
    if cause.certainty != "certain":
        yield from (Line("    " + _("also: {text}").format(text=_shortened(line)), "dim") for line in cause.support)
    if cause.finding:
        yield from paragraph(_("On this machine: {message}").format(message=cause.finding.message), "  ")
    elif cause.trial:
        yield from paragraph(_("Its trials passed on this GPU."), "  ")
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
    if explanation.kernel_lines:
        yield Line(_("This machine's kernel logged:"))
        yield from (Line(f"    {_shortened(line)}", "dim") for line in explanation.kernel_lines)
    if explanation.experiment:
        yield from paragraph(_("Try next: {text}").format(text=explanation.experiment))
    if explanation.python:
        yield Line(_("Examined: {python}").format(python=explanation.python), "dim")
    if explanation.other_errors and [cause.id for cause in explanation.faults[:1]] != ["user-code"]:
        ids = ", ".join(explanation.other_errors)
        yield from paragraph(_("This machine also has errors that the log does not show: {ids}").format(ids=ids))
    if explanation.next_command:
        if explanation.unmatched:
            whole = "--report" in explanation.next_command
            yield Line(
                _("To ask for help, post what the next command prints.")
                if whole
                else _("To ask for help, post the log together with the output of the next command.")
            )
        yield next_line(explanation.next_command)
