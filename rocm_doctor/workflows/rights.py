"""Refuse a change that this user has no rights to make."""

from msgspec.structs import replace

from rocm_doctor.changes.transaction import require_writable
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Diagnosis, Request, examine
from rocm_doctor.machine.judging import judge
from rocm_doctor.repair.new_environment import side_environment


def require_rights(environment: Environment, known: Case | Request) -> None:
    """Refuse an environment that this user may not change, and offer a side environment.

    Its case decides whether that inherits torch. A request is examined only for a refusal.
    """
    try:
        require_writable([environment.site, environment.data])
    except DoctorError as error:
        case = known if isinstance(known, Case) else examine(replace(known, python=environment.python.executable))
        advice = _("Nothing was changed. Run this as its owner, or make a side environment of your own:")
        raise DoctorError(f"{error} {advice}\n    {side_environment(Diagnosis(case, judge(case, ())))}") from error
