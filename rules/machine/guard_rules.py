"""Has something got past the guard?"""

from collections.abc import Iterator

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import requirement, satisfies
from rocm_doctor.rules.base import Findings, Skip, found, manual, rule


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
