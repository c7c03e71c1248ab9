"""Go down the ranking of torch builds until the index really has one."""

from collections.abc import Collection
from dataclasses import replace

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.facts.torch_family import COMPANIONS, in_family
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import satisfies
from rocm_doctor.wheels.choice.ranking import Candidate, ranked_builds
from rocm_doctor.wheels.resolving.mirrors import TorchIndex
from rocm_doctor.wheels.resolving.resolver import NotOnIndex, Resolution, Wanted, resolve
from rocm_doctor.wheels.resolving.uv import Uv


def usable_builds(case: Case, companions: Collection[str], *, online: bool) -> list[Candidate]:
    """Best first. Raises, saying what would have to change, when there is none."""
    ranked = ranked_builds(case, index_will_tell=online)
    if not ranked:
        raise DoctorError(_("Found no AMD GPU to choose wheels for. Name its target with --gpu, such as --gpu gfx942."))
    fitting = [candidate for candidate in ranked if not candidate.objections]
    if usable := [candidate for candidate in fitting if all(map(candidate.companion, companions))]:
        return usable
    if fitting:
        raise DoctorError(_("No torch build that fits is known to have {names}.").format(names=", ".join(companions)))
    nearest: dict[tuple[str, ...], str] = {}
    for candidate in ranked:
        if len(candidate.objections) == len(ranked[0].objections):
            nearest.setdefault(candidate.objections, candidate.build.torch)
    lines = [f"  torch {torch}: {'; '.join(objections)}" for objections, torch in list(nearest.items())[:5]]
    message = _(
        "No ROCm build of torch in the tables of {date} fits. These come nearest, and this would have to change:"
    )
    raise DoctorError("\n".join([message.format(date=case.tables.date), *lines]))


def with_build(wanted: Wanted, candidate: Candidate, companions: Collection[str]) -> Wanted:
    offered = {name: found for name in COMPANIONS if (found := candidate.companion(name))}
    family = (*candidate.requirements, *(offered[name] for name in companions))
    index = TorchIndex(candidate.build.index.url, candidate.build.channel.flat)
    return replace(wanted, family=family, torch_index=index, companions=offered, new_torch=True)


def resolve_with_new_torch(
    uv: Uv, case: Case, wanted: Wanted, companions: Collection[str]
) -> tuple[Candidate, Resolution, list[Candidate]]:
    """The build, the resolution around it, and the better builds that the index turned out to lack."""
    pins = [pin.specifier for name, pin in case.dependents("torch").items() if not in_family(name)]
    pins += [pin.specifier for pin in uv.user_constraints if pin.name == "torch"]
    candidates = usable_builds(case, companions, online=True)
    installed = case.build and case.build.torch
    candidates = [candidate for candidate in candidates if candidate.build.torch != installed] or candidates
    candidates.sort(key=lambda candidate: sum(not satisfies(candidate.build.torch, pin) for pin in pins))
    absent: list[Candidate] = []
    reasons: list[str] = []
    for candidate in candidates:
        if not absent or not uv.mirrors.torch_index:
            uv.progress(
                _("Looking for ROCm torch at {url}").format(url=uv.mirrors.torch_index or candidate.build.index.url)
            )
        try:
            resolution = resolve(uv, case, with_build(wanted, candidate, companions))
        except NotOnIndex as error:
            absent.append(candidate)
            reasons.append(str(error))
        else:
            return candidate, resolution, absent
    message = _("The index has none of the {count} torch builds that fit this machine. For the best, {torch}: {reason}")
    raise NotOnIndex(message.format(count=len(absent), torch=absent[0].build.torch, reason=reasons[0]))
