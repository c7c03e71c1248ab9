"""The corrections of files, and what they leave, as plain lines."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING

from rocm_doctor.core.i18n import _
from rocm_doctor.machine.outputs.next_steps import lock_of
from rocm_doctor.reports.lines import Line, Tone, finding_lines, paragraph
from rocm_doctor.workflows.events import LeftInFiles

if TYPE_CHECKING:
    from rocm_doctor.files.correcting import Correction

_TONES: dict[str, Tone] = {"+": "ok", "-": "error", "@": "dim"}


def diff_lines(diff: Iterable[str]) -> Iterator[Line]:
    return (Line(text, _TONES.get(text[:1])) for text in diff)


def correction_lines(correction: "Correction") -> Iterator[Line]:
    from rocm_doctor.files.correcting import diff_of  # It brings every reader of files, which `undo` never needs.

    for finding in correction.made:
        advice = finding.fix.summary if finding.fix and finding.id == "gpu-oom" else ""
        yield from paragraph(f"- {finding.id}: {finding.message} {advice}")
    if diff := list(diff_of(correction.before, correction.after)):
        yield from (Line(), *diff_lines(diff), Line())


def left_lines(result: LeftInFiles) -> Iterator[Line]:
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
