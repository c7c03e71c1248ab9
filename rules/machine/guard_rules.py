"""Has something got past the guard, or would a constraint of the user's replace torch?"""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.versions import excludes, name_of, requirement, satisfies
from rocm_doctor.rules.base import Findings, Skip, found, manual, rule
from rocm_doctor.rules.machine.helpers import need_rocm_torch


def breaches(case: Case) -> Iterator[str]:
    for held in filter(None, map(requirement, case.snapshot.workspace.guard or ())):
        package = case.packages.get(held.name)
        if satisfies(package.version, held.specifier) is False if package else held.name == "torch":
            message = _("The guard holds {requirement}; installed: {have}")
            yield message.format(requirement=held, have=package.version if package else _("none"))


@rule("torch")
def guard_breached(case: Case) -> Findings:
    """A package that the guard holds has been replaced.

    conda, `uv sync`, and uv in a shell that was activated before the guard was turned on all get past it. pip
    then refuses every installation that involves that package.

    Repair: Let `rocm-doctor fix` put a ROCm build back. If the change was meant, run `rocm-doctor guard` again,
    which holds what is there now.

    Source: docs/repair.md
    """
    if case.snapshot.workspace.guard is None:
        raise Skip(_("the guard is off"))
    if evidence := list(breaches(case)):
        summary = _("Repair what else is reported. If the change was meant, have the guard hold what is there now.")
        fix = manual(summary, case.bare_command("guard"))
        yield found("warning", _("Something got past the guard, and changed the torch family."), evidence, fix)


@rule("torch")
def constraint_replaces_torch(case: Case) -> Findings:
    """A constraint that pip or uv obeys excludes the installed ROCm torch, or a package that is built for it.

    Images pin their torch through `PIP_CONSTRAINT` or `pip.conf`. Once torch is another version, installing any package
    that requires it puts the pinned one back, which from PyPI is the CUDA build.

    Repair: Make the constraint name the installed version, or delete it.

    Source: https://pip.pypa.io/en/stable/user_guide/#constraints-files
    """
    need_rocm_torch(case)
    evidence, wanted = [], []
    for file, text in case.snapshot.workspace.constraints:
        pin = requirement(text)
        package = pin and case.packages.get(name_of(text))
        # The settings of a project that owns the environment are judged with that project.
        if pin and package and excludes(pin, package.version) and (file or not case.snapshot.owner):
            evidence.append(f"{file or 'constraint-dependencies'}: {text}")
            wanted.append(f"{package.name}=={package.version}")
    if evidence:
        message = _("Your constraints for pip or uv exclude the installed build, so the next install may replace it.")
        summary = _("Change them to {requirements}, or delete them.")
        yield found("warning", message, evidence, manual(summary.format(requirements=", ".join(dict.fromkeys(wanted)))))
