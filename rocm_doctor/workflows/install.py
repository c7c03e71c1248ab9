"""`install`: pin a stack, show the plan, and with consent build an environment from it."""

from msgspec.structs import replace

from rocm_doctor.changes.history import interrupted_lines
from rocm_doctor.changes.store import interrupted
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.lines import Line
from rocm_doctor.diagnosis.machine import Request
from rocm_doctor.environment.environment import Environment
from rocm_doctor.repair.new_environment import Installation, InstallOptions, build, is_venv, prepare_install
from rocm_doctor.repair.repair_text import installation_lines, plan_lines
from rocm_doctor.wheels.pin_text import choice_lines
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.undo import recover


def install(request: Request, options: InstallOptions, dialogue: Dialogue) -> Installation:
    existing = Environment.find(options.path) if is_venv(options.path) else None
    if existing and interrupted(existing) and (options.dry_run or recover(existing, dialogue).go_ahead):
        raise DoctorError(next(interrupted_lines()).text)  # No plan can be made for half a change.
    prepared = prepare_install(request, options, dialogue.progress, dialogue.cancel)
    result = Installation(folder=str(options.path), pin=prepared.pin, plan=prepared.plan)
    preview = [*choice_lines(prepared.pin), Line(), *plan_lines(prepared.plan), Line()]
    if options.dry_run:
        dialogue.show(preview)
        return result
    if not dialogue.approves(_("Install this in {path}?").format(path=options.path), preview):
        return replace(result, go_ahead=dialogue.refuse())
    result = build(prepared, dialogue.progress, dialogue.cancel)
    dialogue.show(installation_lines(result))
    return result
