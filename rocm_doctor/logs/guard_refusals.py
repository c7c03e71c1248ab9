"""Tell an installer that the guard stopped from one whose index failed it, and name the safe way to the package."""

from collections.abc import Sequence
from dataclasses import replace

from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import COMPANIONS, TRITONS
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import requirement
from rocm_doctor.logs.signatures import CONCLUSIVE
from rocm_doctor.logs.symptoms import Symptom
from rocm_doctor.wheels.choice.ranking import companion_requirement

REFUSED = "guard-refused"


def with_guard_refusals(symptoms: Sequence[Symptom], case: Case | None) -> list[Symptom]:
    """Decide by this machine's guard whether a line that could be anyone's constraint is the guard's refusal."""
    settled = [_settled(symptom, case) if REFUSED in symptom.causes else symptom for symptom in symptoms]
    if any(symptom.causes.get(REFUSED, 0) >= CONCLUSIVE for symptom in settled):
        return [symptom for symptom in settled if "wheel-not-on-index" not in symptom.causes]
    return settled


def _settled(symptom: Symptom, case: Case | None) -> Symptom:
    guard = case.snapshot.workspace.guard if case else None
    held = next((text for text in guard or () if (found := requirement(text)) and found.name == symptom.package), None)
    # uv says "no version of" what the guard asks for, and also of whatever else the index lacks.
    if held and (held in symptom.line.text or "no version" not in symptom.line.text):
        message = _("The guard stopped this, since it holds {requirement}.").format(requirement=held)
        symptom = replace(symptom, causes={REFUSED: 95}, message=message)
    return replace(symptom, advice=_safe_way(symptom.package, case) or symptom.advice)


def _safe_way(package: str, case: Case | None) -> str:
    if package in TRITONS:
        return _(
            "torch's own Triton is installed already, under another name, and a second would overwrite it. Install "
            "the package that asked for it with --no-deps, and its other requirements by name."
        )
    if package not in COMPANIONS:
        return ""
    if not case or not (known := companion_requirement(case, package)):
        return _(
            "PyPI's {name} is built for CUDA. Take it from wherever this torch came from, after `rocm-doctor guard "
            "--off` if the guard refuses that one too, or make an environment that has both: `rocm-doctor install DIR "
            "--with {name}`."
        ).format(name=package)
    wanted, url, flat = known
    pip = (case.snapshot.python.executable, "-m", "pip", "install")
    command = shell(*pip, wanted, "--find-links" if flat else "--index-url", url)
    return _("Install the build that was made for this torch, then try again: {command}").format(command=command)
