"""Take the goal of `heal`, `pin` or `install` from the user's files."""

from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.i18n import _
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.reports.lines import Remark
from rocm_doctor.rules.files.needs import whole_goal
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.workflows.dialogue import Dialogue


def for_job(request: Request, files: Sequence[Path], dialogue: Dialogue) -> Request:
    """Add the files' goal to a request, and report what is taken from them and what is not."""
    if not files:
        return request
    from rocm_doctor.files.reader import read_job

    goal, notes = whole_goal(read_job(files, load_tables(request.tables)))
    taken = ", ".join(filter(None, (goal.model_id, *goal.requirements))) or _("none")
    texts = (_("From the files: {names}").format(names=taken), *notes)
    dialogue.report(*(Remark(text, "dim") for text in texts), aside=True)
    return replace(request, job=goal)
