"""`guard`: turn it on or off, or find out where it holds."""

from msgspec.structs import replace

from rocm_doctor.changes.transaction import transaction
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.variables import UV_CONSTRAINT
from rocm_doctor.machine.diagnosis import Diagnosis, Request, diagnose, examine
from rocm_doctor.repair.guard_state import Guard, can_be_guarded, guard_status, switching
from rocm_doctor.reports.lines import Remark
from rocm_doctor.workflows.dialogue import Dialogue, Question
from rocm_doctor.workflows.rights import require_rights
from rocm_doctor.workflows.undo import recover


def status(request: Request, dialogue: Dialogue, *, changed: bool = False) -> Guard:
    case = examine(request)
    result = replace(guard_status(Environment(case.snapshot.python), case), changed=changed)
    dialogue.report(result)
    return result


def switch(request: Request, on: bool, dialogue: Dialogue) -> Guard:
    request = replace(request, static=True)
    environment = Environment.find(request.python)
    if go_ahead := recover(environment, dialogue).go_ahead:
        return replace(status(request, Dialogue()), go_ahead=go_ahead)
    diagnosis = diagnose(request, cancel=dialogue.cancel)
    environment, action = Environment(diagnosis.case.snapshot.python), switching(diagnosis, on)
    if not (paths := action.paths(environment)):
        return status(request, dialogue)
    require_rights(environment, diagnosis.case)
    question = _("Turn the guard on?") if on else _("Lift the guard?")
    details = [Remark(_("This changes:"), items=list(map(str, paths)))]
    if not dialogue.approves(question, details, environment):
        return replace(status(request, Dialogue()), go_ahead=dialogue.refuse(environment))
    with transaction(environment, "guard" if on else "guard --off") as change:
        change.journal.variables = {UV_CONSTRAINT: environment.guard_file.as_uri() if on else None}
        diagnosis = diagnose(request, cancel=dialogue.cancel)  # Again, now that nothing else of ours can change it.
        change.apply([switching(diagnosis, on)])
    return status(request, dialogue, changed=True)


def offer(request: Request, diagnosis: Diagnosis, dialogue: Dialogue) -> Guard | None:
    """Offer the guard after a repair, since the next `pip install` is what would break it again."""
    case = diagnosis.case
    is_ours = Environment(case.snapshot.python).is_writable
    if case.snapshot.workspace.guard is not None or not (is_ours and can_be_guarded(diagnosis)):
        return None
    why = _("The guard keeps the next `pip install` from replacing this torch.")
    if dialogue.agrees(Question("offer", _("Turn the guard on?"), [Remark(why)])):
        return switch(request, True, dialogue.with_yes(True))
    system = ["--allow-system"] * Environment(case.snapshot.python).is_system
    lead = why if dialogue.is_unattended else _("To turn it on later:")
    dialogue.report(Remark(lead, "dim", commands=[case.bare_command("guard", "--yes", *system)]))
    return None
