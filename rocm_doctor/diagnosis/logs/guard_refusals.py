"""Tell an installer that the guard stopped from one whose index failed it, and name the safe way to the package."""

from collections.abc import Sequence
from dataclasses import replace

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.facts.torch_family import COMPANIONS, TRITONS
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import requirement
from rocm_doctor.diagnosis.logs.clues import Clue
from rocm_doctor.diagnosis.logs.signatures import CONCLUSIVE
from rocm_doctor.wheels.choice.ranking import companion_requirement

REFUSED = "guard-refused"


def with_guard_refusals(clues: Sequence[Clue], case: Case | None) -> list[Clue]:
    """A line that could be anyone's constraint is settled by this machine's guard."""
    settled = [_settled(clue, case) if REFUSED in clue.causes else clue for clue in clues]
    if any(clue.causes.get(REFUSED, 0) >= CONCLUSIVE for clue in settled):
        return [clue for clue in settled if "wheel-not-on-index" not in clue.causes]
    return settled


def _settled(clue: Clue, case: Case | None) -> Clue:
    guard = case.snapshot.workspace.guard if case else None
    held = next((text for text in guard or () if (found := requirement(text)) and found.name == clue.package), None)
    # uv says "no version of" what the guard asks for, and also of whatever else the index lacks.
    if held and (held in clue.line.text or "no version" not in clue.line.text):
        message = _("The guard stopped this, since it holds {requirement}.").format(requirement=held)
        clue = replace(clue, causes={REFUSED: 95}, message=message)
    return replace(clue, advice=_safe_way(clue.package, case) or clue.advice)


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
