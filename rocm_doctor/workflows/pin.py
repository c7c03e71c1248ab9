"""`pin`: choose the wheels for this machine, or for another."""

import threading

import msgspec

from rocm_doctor.core.facts.torch_family import COMPANIONS, in_family
from rocm_doctor.diagnosis.machine import Diagnosis
from rocm_doctor.diagnosis.torch_health import sound_family, torch_works
from rocm_doctor.environment.environment import Environment
from rocm_doctor.wheels.choice.other_machine import elsewhere, holding_only
from rocm_doctor.wheels.pinning import Pin, PinOptions, pin_stack
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.wheels.resolving.uv import OnProgress, Uv


def make_pin(
    diagnosis: Diagnosis,
    wishes: PinOptions,
    mirrors: Mirrors | None = None,
    progress: OnProgress | None = None,
    cancel: threading.Event | None = None,
) -> Pin:
    case, mirrors = diagnosis.case, mirrors or Mirrors()
    other_machine = bool(wishes.driver or wishes.python_version or case.snapshot.hardware == "declared")
    if other_machine:
        case = elsewhere(case, wishes.driver, wishes.python_version)
    needed = [name for name in COMPANIONS if not all(map(in_family, case.dependents(name)))]
    keep = not other_machine and not wishes.fresh and torch_works(diagnosis)
    family = sound_family(diagnosis) if keep else {}
    wishes = msgspec.structs.replace(wishes, extras=(*wishes.extras, *needed))
    other_python = case.snapshot.python.version if other_machine else None
    with Uv(Environment(case.snapshot.python), mirrors, progress, cancel, other_python) as uv:
        return pin_stack(uv, holding_only(case, family), wishes)[0]
