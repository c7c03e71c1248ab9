"""Will the project that owns the environment keep what works?"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name, canonicalize_version

from rocm_doctor.core.findings import Fix, KeepInProject, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.owner import CONDA, Owner, Synced
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import COMPANIONS, ROCM_SOURCE, TRITONS, in_family, is_runtime
from rocm_doctor.core.versions import is_below, local_tag, numbers, requirement, satisfies
from rocm_doctor.rules.base import Findings, Irrelevant, Skip, found, manual, rule
from rocm_doctor.rules.machine.helpers import automatic

_OTHER_BACKEND = re.compile(r"\b(cu[0-9]{2,3}|cpu|xpu)\b")


class Loss(NamedTuple):
    """A package that the next sync would change for the worse."""

    name: str
    have: str | None
    gets: Synced | None  # None: it is removed.
    needed: str | None  # The requirement that keeps it. None: it must stay away.
    certain: bool = True  # False: only some syncs do it, or what comes may work too.

    @property
    def evidence(self) -> str:
        if not (gets := self.gets):
            return _("{name} {version} would be removed.").format(name=self.name, version=self.have)
        coming = gets.version or gets.specifier or _("the newest")
        origin = f" ({gets.source})" if gets.source else ""
        return f"{self.name}: {self.have or _('none')} → {coming}{origin}"


def losses(case: Case) -> list[Loss]:
    """List what the next sync would undo: torch, then the job's libraries, then the rest of the repairs."""
    if not (owner := case.snapshot.owner):
        return []
    first: dict[str, Loss] = {}
    for loss in (*_of_torch(case, owner), *_of_libraries(case, owner), *_of_repairs(case, owner)):
        first.setdefault(loss.name, loss)
    return list(first.values())


def may_be(synced: Synced, version: str) -> bool:
    if synced.version:
        return canonicalize_version(synced.version) == canonicalize_version(version)
    return satisfies(version, synced.specifier or "") is not False


def _is_rocm(synced: Synced) -> bool | None:
    """Whether a sync brings a ROCm build. None for the user's own index, whose builds are unknown until locked."""
    stated = local_tag(synced.version or synced.specifier or "")
    if _OTHER_BACKEND.search(stated or synced.source):
        return False
    if stated or synced.version:
        return bool(stated)
    return True if ROCM_SOURCE.search(synced.source) else False if synced.source in ("", CONDA) else None


def _keeps(synced: Synced, build: Package) -> bool:
    """Whether a sync keeps this build. Without a lock, the version does not tell the build, so its source must."""
    same_source = _is_rocm(synced) is not False or synced.source == build.installer == CONDA
    return may_be(synced, build.version) and bool(synced.version or same_source)


def _is_removed(case: Case, owner: Owner, name: str) -> bool:
    return owner.exact and case.packages[name].layer == "own" and not owner.syncs(name)


def _of_torch(case: Case, owner: Owner) -> Iterator[Loss]:
    if not (case.snapshot.torch and case.snapshot.torch.backend == "rocm" and "torch" in case.packages):
        return
    for name in ("torch", *COMPANIONS):
        have = case.versions.get(name)
        coming = [synced for synced in owner.syncs(name) if have or not synced.optional]
        needed = have and f"{name}=={have}"
        if have and any(_keeps(synced, case.packages[name]) for synced in coming):
            continue
        if name == "torch" and _is_removed(case, owner, name):
            yield Loss(name, have, None, needed)
        elif coming and all(_is_rocm(synced) is False for synced in coming):
            yield Loss(name, have, coming[0], needed)
        elif coming and name == "torch":
            yield Loss(name, have, coming[0], needed, certain=False)


def _of_libraries(case: Case, owner: Owner) -> Iterator[Loss]:
    for needed in filter(None, map(requirement, case.goal.requirements)):
        name = canonicalize_name(needed.name)
        have, coming = case.packages.get(name), owner.syncs(name)
        if in_family(name) or not have or not satisfies(have.version, needed.specifier):
            continue
        if _is_removed(case, owner, name):
            yield Loss(name, have.version, None, str(needed), certain=False)
        elif coming and all(_falls_short(synced, needed) for synced in coming):
            yield Loss(name, have.version, coming[0], str(needed))


def _falls_short(synced: Synced, needed: Requirement) -> bool:
    if synced.version:
        return satisfies(synced.version, needed.specifier) is False
    floors = (clause.version for clause in needed.specifier if clause.operator == ">=")
    return any(is_below(SpecifierSet(synced.specifier or ""), floor) for floor in floors)


def _of_repairs(case: Case, owner: Owner) -> Iterator[Loss]:
    """Find what the doctor took out and a sync would put back, and what it added for its own sake."""
    latest = {change.name: change.new for change in owner.repaired}
    for name, old in ((change.name, change.old) for change in owner.repaired):
        have = case.versions.get(name)
        if have != latest[name] or have == old or is_runtime(name) or (name in TRITONS and not case.dependents(name)):
            continue
        coming = [synced for synced in owner.syncs(name) if have or not synced.optional]
        if have and not old and _is_removed(case, owner, name) and not case.dependents(name):
            yield Loss(name, have, None, f"{name}=={have}" if in_family(name) else name, certain=False)
        elif old and coming and all(may_be(synced, old) and not (have and may_be(synced, have)) for synced in coming):
            bound = "==" if in_family(name) else ">=" if numbers(have) > numbers(old) else "<="
            yield Loss(name, have, coming[0], have and f"{name}{bound}{have}")


def sync_message(owner: Owner, names: Sequence[str]) -> str:
    message = _("The next `{sync}` would not keep these as they are: {names}.")
    return message.format(sync=owner.sync_command, names=", ".join(names))


def project_fix(owner: Owner) -> Fix:
    summary = _("Write the working packages into {file}, and renew {lock}.")
    summary = summary if owner.lock else _("Write the working packages into {file}.")
    files = ", ".join((owner.file, *owner.parts))
    return automatic("consent", summary.format(file=files, lock=owner.lock), KeepInProject())


@rule("torch", "later")
def sync_breaks_stack(case: Case) -> Findings:
    """The project's next sync would replace or remove packages that training needs.

    uv, Poetry, PDM and conda rebuild an environment from the project's files, and `uv run` does so every time. Unless
    those files name a ROCm index, the torch that they bring is PyPI's, for NVIDIA GPUs. The guard cannot stop that.

    Repair: Name this fix. The doctor then edits the project's file, locks again with the project's tool, and has that
    tool show that a sync keeps the packages.

    Source: docs/projects.md
    """
    if not (owner := case.snapshot.owner):
        raise Skip(_("no project rebuilds this environment"))
    if lost := losses(case):
        names = [loss.name for loss in lost]
        severity: Severity = "error" if any(loss.certain for loss in lost) else "warning"
        evidence = [*owner.files, *(loss.evidence for loss in lost)]
        yield found(severity, sync_message(owner, names), evidence, project_fix(owner), names)


@rule("torch", "later", after=("sync-breaks-stack",))
def sync_needs_extra(case: Case) -> Findings:
    """Only an extra or a group of the project keeps this torch.

    Another dependency needs torch too, so a sync or a run without that extra installs PyPI's build.

    Repair: Name it every time, as in `uv run --extra rocm`.

    Source: docs/projects.md
    """
    if not (owner := case.snapshot.owner):
        raise Irrelevant
    torch, coming = case.packages.get("torch"), owner.syncs("torch")
    keeping = [synced for synced in coming if torch and _keeps(synced, torch)]
    usual = [synced for synced in coming if not synced.optional]
    if torch and case.rocm and keeping and usual and all(synced.optional for synced in keeping):
        message = _("Only an extra or a group keeps this torch. A sync or a run without it brings another.")
        evidence = [*owner.files, Loss("torch", torch.version, usual[0], None).evidence]
        yield found("warning", message, evidence, manual(_("Name it every time, as in `uv run --extra rocm`.")))


PROJECT_FIX = sync_breaks_stack.id
