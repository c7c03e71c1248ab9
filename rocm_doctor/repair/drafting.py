"""Resolve some fixes into changes of packages and variables, and find their obstacles. Nothing is changed here."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace

import msgspec
from packaging.utils import canonicalize_name

from rocm_doctor.core.errors import Cancelled, DoctorError
from rocm_doctor.core.findings import (
    Finding,
    FixAction,
    InstallFromTorchIndex,
    Remove,
    ReplaceTorch,
    Require,
    SetVariable,
    UseCopy,
)
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.copies import using
from rocm_doctor.core.machine.devices import OVERRIDE
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import COMPANIONS, TorchIndex, in_family, is_runtime, is_sdk
from rocm_doctor.core.versions import PackageChange, excludes, name_of, same_version, series
from rocm_doctor.environment.variables import Variables
from rocm_doctor.repair.copy_fates import changes_of, fates_of, hidden_copies_for, pythonpath_after, with_edits
from rocm_doctor.repair.ownership import Obstacle, ownership_obstacles, sdk_obstacles
from rocm_doctor.repair.plan import Plan
from rocm_doctor.wheels.choice.leftovers import kept_under, left_behind
from rocm_doctor.wheels.choice.ranking import absent_companions, installed_index
from rocm_doctor.wheels.resolving.builds import Found, resolve_with_new_torch
from rocm_doctor.wheels.resolving.index_faults import IndexFault
from rocm_doctor.wheels.resolving.offers import ask_indexes
from rocm_doctor.wheels.resolving.resolver import BrokenPin, Resolution, Wanted, pins_broken_by, resolve
from rocm_doctor.wheels.resolving.uv import Uv


def actions_of(findings: Sequence[Finding]) -> list[FixAction]:
    return [action for finding in findings if finding.fix for action in finding.fix.actions]


def draft(uv: Uv, case: Case, findings: Sequence[Finding]) -> Plan:
    """The hidden copies are uncovered first, and the other fixes resolved around them."""
    actions = actions_of(findings)
    paths = {action.path for action in actions if isinstance(action, UseCopy)}
    if not (used := [package for package in case.snapshot.packages if package.path in paths]):
        return _resolved(uv, case, actions)
    uncovered = Case(using(case.snapshot, used), case.tables, case.goal)
    rest = _resolved(uv, uncovered, actions)
    moved = {change.name for change in rest.changes}
    used = [copy for copy in used if copy.name not in moved]
    versions = {copy.name: copy.version for copy in used if copy != case.packages[copy.name]}
    pins = [obstacle for obstacle in rest.obstacles if obstacle.kind == "breaks-pin"]
    pins += [_breaking(pin) for pin in pins_broken_by(case, uncovered) if pin.package not in moved]
    changes = (PackageChange(change.name, case.versions.get(change.name), change.new) for change in rest.changes)
    plan = msgspec.structs.replace(rest, changes=tuple(changes), obstacles=(*pins, *_against_constraints(uv, versions)))
    also = (found.copy.path for found in rest.copies if found.fate == "used" and found.copy.name in moved)
    paths = {*also, *(copy.path for copy in used)}
    return with_copies(uv, case, plan, [package for package in case.snapshot.packages if package.path in paths])


def _resolved(uv: Uv, case: Case, actions: Sequence[FixAction]) -> Plan:
    variables = {action.name: action.value for action in actions if isinstance(action, SetVariable)}
    required = [action for action in actions if isinstance(action, Require)]
    wanted = Wanted(
        requirements=tuple(text for action in required for text in action.requirements),
        remove=frozenset(
            canonicalize_name(n) for action in actions if isinstance(action, Remove) for n in action.packages
        ),
        reinstall=frozenset(name_of(text) for action in required if action.reinstall for text in action.requirements),
    )
    from_index = [action for action in actions if isinstance(action, InstallFromTorchIndex)]
    if wanted.requirements:
        uv.progress(_("Resolving {requirements}").format(requirements=", ".join(dict.fromkeys(wanted.requirements))))
    if ReplaceTorch() not in actions:
        return _around_this_torch(uv, case, wanted, from_index, variables)
    libraries = tuple(text for text in wanted.requirements if not in_family(name_of(text)))
    wanted = replace(wanted, requirements=libraries, remove=wanted.remove.difference(COMPANIONS))
    companions = [name for name in COMPANIONS if name in case.packages]
    found = resolve_with_new_torch(uv, ask_indexes(uv, case), wanted, companions)
    return new_torch_plan(uv, case, found, variables, wanted.reinstall)


def new_torch_plan(uv: Uv, case: Case, found: Found, variables: Variables, reinstall: Collection[str] = ()) -> Plan:
    build, family = found.candidate.build, found.resolution.family
    stale = {OVERRIDE: None} if OVERRIDE in case.snapshot.env else {}
    # The device packages and Triton share their folders with what replaced the old torch.
    afresh = (family - {name for name in kept_under(case, build) if is_sdk(name)}).union(reinstall)
    plan = plan_of(uv, case, found.resolution, {**variables, **stale, **found.candidate.env}, afresh)
    return msgspec.structs.replace(plan, notes=tuple(_notes_on(case, found)))


def _notes_on(case: Case, found: Found) -> Iterator[str]:
    build, former = found.candidate.build, left_behind(case)
    if former and former.fit(build.torch):
        yield _("This puts back the build that these were installed for: {names}.").format(names=former.names)
    elif former:
        message = _(
            "These were installed for another build, which the index lacks or which does not suit this machine: "
            "{names}. --torch-index names the index that has it."
        )
        yield message.format(names=former.names)
    elif found.absent:
        yield _("torch {torch} is the best build that fits and that the index has.").format(torch=build.torch)
    if not build.wheel.in_tables:
        message = _("torch {torch} is not in the tables. `rocm-doctor kernels` shows whether it computes correctly.")
        yield message.format(torch=build.torch)


def _around_this_torch(
    uv: Uv, case: Case, wanted: Wanted, from_index: Sequence[InstallFromTorchIndex], variables: Variables
) -> Plan:
    family = tuple(dict.fromkeys(text for action in from_index for text in action.requirements))
    index = TorchIndex(from_index[0].index_url, from_index[0].flat) if from_index else installed_index(case)
    companions = absent_companions(case)  # For a library that needs one.
    try:
        resolution = resolve(uv, case, replace(wanted, family=family, torch_index=index, companions=companions))
    except DoctorError as error:
        dispensable = {name_of(text) for action in from_index if action.removal_will_do for text in action.requirements}
        if not dispensable or isinstance(error, Cancelled):
            raise
        needed = [action for action in from_index if not action.removal_will_do]
        plan = _around_this_torch(uv, case, replace(wanted, remove=wanted.remove | dispensable), needed, variables)
        note = _("The torch index did not supply {names}. Nothing requires it, so it is removed instead.")
        cause = [str(error)] * isinstance(error, IndexFault)
        return msgspec.structs.replace(plan, notes=(*cause, note.format(names=", ".join(sorted(dispensable)))))
    # torch is named only for its device extras.
    plan = plan_of(uv, case, resolution, variables, wanted.reinstall.union(map(name_of, family)) - {"torch"})
    if any(change.name == "torch" for change in plan.changes):
        raise DoctorError(_("Refusing a plan that touches the installed torch."))
    return plan


def plan_of(uv: Uv, case: Case, resolution: Resolution, variables: Variables, reinstall: Collection[str] = ()) -> Plan:
    now = case.versions
    changes = [PackageChange(name, now[name], None) for name in resolution.removed if name in now]
    for name, version in resolution.versions.items():
        if not same_version(now.get(name), version) or name in reinstall:
            changes.append(PackageChange(name, now.get(name), version))
    # What an inherited torch brought along is not ours to tidy up, and does no harm where it is.
    if any(change.name == "torch" for change in changes):
        own = {package.name for package in case.snapshot.packages if package.layer == "own"}
        changes = [c for c in changes if c.new or not (in_family(c.name) or is_runtime(c.name)) or c.name in own]
    plan = Plan(
        changes=tuple(changes),
        variables=dict(variables),
        torch_index=resolution.torch_index,
        from_torch_index=tuple(sorted(resolution.family)),
        obstacles=tuple(map(_breaking, resolution.broken_pins)),
    )
    found = hidden_copies_for(case.snapshot.packages, [change for change in changes if change.name not in reinstall])
    plan = with_copies(uv, case, plan, found)
    family = {name: version for name, version in plan.downloads.items() if in_family(name)}
    return msgspec.structs.replace(
        plan,
        download_bytes=download_size(uv, case, resolution.torch_index, family),
        # The resolver has met the user's constraints on all other packages.
        obstacles=(*plan.obstacles, *_against_constraints(uv, {c.name: c.new for c in changes if in_family(c.name)})),
    )


def with_copies(uv: Uv, case: Case, plan: Plan, used: Collection[Package]) -> Plan:
    """Add what the plan does to each installed copy, with all that follows from it. `used` are to be uncovered."""
    snapshot = case.snapshot
    fates = fates_of(snapshot.packages, plan.changes, used)
    changes = sorted((*plan.changes, *changes_of(snapshot.packages, fates, plan.changes)), key=lambda c: c.name)
    replaced = {change.name for change in changes if change.new}
    obstacles = [*(() if uv.for_snapshot else ownership_obstacles(snapshot, fates, replaced)), *sdk_obstacles(changes)]
    return msgspec.structs.replace(
        plan,
        changes=tuple(changes),
        copies=fates if uv.for_snapshot else tuple(map(with_edits, fates)),
        variables={**plan.variables, **pythonpath_after(snapshot, fates)},
        obstacles=tuple(dict.fromkeys((*plan.obstacles, *obstacles))),
    )


def _breaking(pin: BrokenPin) -> Obstacle:
    message = _("{package} {version} requires {requirement}, which this breaks.")
    return Obstacle("breaks-pin", message.format(**msgspec.structs.asdict(pin)))


def _against_constraints(uv: Uv, arriving: Mapping[str, str | None]) -> Iterator[Obstacle]:
    for pin in uv.user_constraints if any(arriving.values()) else ():
        if (version := arriving.get(pin.name)) and excludes(pin, version):
            message = _("Your constraints for pip or uv hold {requirement}, which this breaks.")
            yield Obstacle("breaks-pin", message.format(requirement=pin))


def download_size(uv: Uv, case: Case, index: TorchIndex | None, arriving: Mapping[str, str]) -> int | None:
    if not index:
        return None
    python = series(case.snapshot.python.version)
    sizes = {name: uv.pages.size(index, name, version, python) for name, version in arriving.items()}
    return None if sizes.get("torch", 0) is None else sum(filter(None, sizes.values())) or None
