"""Take a change back from the environment as it is now, keeping what was installed since in working order."""

import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import Literal

import msgspec

from rocm_doctor.changes.action import read_text
from rocm_doctor.changes.survey import Part, Survey
from rocm_doctor.changes.transaction import Transaction, announces, require_writable
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import PackageChange, requirement, satisfies
from rocm_doctor.environment.distributions import Distribution, needs_of, owned_entries
from rocm_doctor.environment.startup import guard_constraints
from rocm_doctor.system.trees import digest, require_space, same_file_system

# What to do about later changes that are in the way: refuse, leave them, or move them aside.
LaterChanges = Literal["refuse", "keep", "displace"]


class Staying(msgspec.Struct, frozen=True):
    name: str  # A package, or a file.
    reason: str


class UndoPlan(msgspec.Struct, frozen=True, kw_only=True):
    changes: tuple[PackageChange, ...] = ()  # From now to afterwards.
    files: tuple[str, ...] = ()  # Those of no package, restored or removed.
    staying: tuple[Staying, ...] = ()
    overwrites: tuple[str, ...] = ()  # Later changes that are in the way.
    breaks: tuple[str, ...] = ()  # Requirements of later installations that would no longer hold.
    lost: tuple[str, ...] = ()  # Originals without a sound copy. Nothing is undone then.


class Reversal:
    """The caller holds the environment's lock from planning to carrying out."""

    def __init__(self, change: Transaction, later: LaterChanges) -> None:
        self.change, self.later, self.survey = change, later, Survey(change)
        self.now = self.survey.in_effect(self.survey.installed)
        self.spared: dict[Part, str] = {}  # Each with its reason.
        for part in self.survey.parts:
            if reason := self._reason_to_spare(part):
                self.spared[part] = reason
        while needed := next(self._needed_parts(), None):
            self.spared[needed[0]] = needed[1]

    def _reason_to_spare(self, part: Part) -> str | None:
        touched = part.foreign or any(map(os.path.lexists, part.changed)) or (part.replaces and part.changed)
        if touched and (self.later == "keep" or (part.names and not part.replaces)):
            later = [f"{found.name} {found.version}" for found in part.foreign] or [path.name for path in part.changed]
            return _("changed since: {names}").format(names=", ".join(later[:3]))
        if part.lost and (self.survey.unfinished or self.later == "keep"):
            return _("what was there before cannot be restored")
        if part.steps.intersection(self.change.journal.spared):
            return _("an earlier attempt left it")
        return None

    @property
    def takes_nothing_back(self) -> bool:
        return bool(self.spared) and not self._reverted and not self.survey.unfinished

    @property
    def _reverted(self) -> list[Part]:
        return [part for part in self.survey.parts if part not in self.spared]

    @property
    def _displaced(self) -> list[Distribution]:
        return [found for part in self._reverted for found in part.foreign]

    def _remaining(self) -> list[Distribution]:
        """The installed records that going back leaves alone."""
        names = {name for part in self._reverted for name in part.names}
        leaving = [*self._displaced, *(found for found in self.survey.placed if found.name in names)]
        return [found for found in self.survey.installed if found not in leaving]

    def _afterwards(self) -> dict[str, Distribution]:
        names = {name for part in self._reverted for name in part.names}
        return self.survey.in_effect([*self._remaining(), *(f for f in self.survey.originals if f.name in names)])

    def _unmet(self, after: Mapping[str, Distribution]) -> Iterator[tuple[Distribution, str, str]]:
        """List each package that would lack another, with that one's name and the requirement.

        What was there before the change gets back exactly what it had, so it counts only where a spared package
        stands in the way of that.
        """
        spared = {name for part in self.spared for name in part.names}
        stated = {name: found.requires for name, found in after.items()}
        for name, needs in needs_of(stated, self.change.environment.python.markers).items():
            holder = after[name]
            for needed in needs:
                now, then = self.now.get(needed.name), after.get(needed.name)
                if then and satisfies(then.version, needed.specifier) is not False:
                    continue
                held = now and satisfies(now.version, needed.specifier)
                newcomer = holder in self.survey.later or name in spared
                if (held and newcomer) or (holder.kept_at and then and needed.name in spared and self.later == "keep"):
                    yield holder, needed.name, f"{needed.name}{needed.specifier}"

    def _needed_parts(self) -> Iterator[tuple[Part, str]]:
        part_of = {name: part for part in self._reverted for name in part.names}
        for holder, name, text in self._unmet(self._afterwards()):
            part = part_of.get(holder.name if holder.kept_at and name not in part_of else name)
            if part and (self.later == "keep" or not part.replaces):
                yield part, _requires(holder, text)

    @cached_property
    def plan(self) -> UndoPlan:
        survey, after = self.survey, self._afterwards()
        changes = [
            PackageChange(name, old.version if old else None, new.version if new else None)
            for name in sorted(self.now.keys() | after.keys())
            if (old := self.now.get(name)) != (new := after.get(name))
        ]
        files = {survey.paths[n] for part in self._reverted if not part.names for n in part.steps if n in survey.begun}
        return UndoPlan(
            changes=tuple(changes),
            files=tuple(sorted(map(str, files))),
            staying=tuple(self._staying()),
            overwrites=tuple(text for part in self._reverted for text in self._overwritten(part)),
            breaks=(*(_requires(holder, text) for holder, _name, text in self._unmet(after)), *self._breaches(changes)),
            lost=tuple(str(path) for part in self._reverted for path in part.lost),
        )

    def _staying(self) -> Iterator[Staying]:
        for part, reason in self.spared.items():
            packages = [f"{name} {self.now[name].version}" for name in sorted(part.names) if name in self.now]
            paths = sorted({str(self.survey.paths[number]) for number in part.steps})
            yield from (Staying(name, reason) for name in packages or filter(os.path.lexists, paths))
            yield from (Staying(name, _("it is no longer installed")) for name in self._uninstalled(part))

    def _uninstalled(self, part: Part) -> list[str]:
        """List the packages that the change installed, and that somebody has removed since."""
        placed = (self.survey.records.get(n) for n in part.steps if n in self.survey.begun)
        return sorted({found.name for found in placed if found and not found.kept_at} - self.now.keys())

    def _overwritten(self, part: Part) -> list[str]:
        packages = [f"{found.name} {found.version}" for found in part.foreign]
        if not packages and part.replaces:
            packages = [_("{name} (uninstalled)").format(name=name) for name in self._uninstalled(part)]
        return packages or [str(path) for path in part.changed if part.replaces or os.path.lexists(path)]

    def _breaches(self, changes: list[PackageChange]) -> Iterator[str]:
        """List what would breach a guard that was turned on later, so that it would refuse every installation."""
        file = self.change.environment.guard_file
        if not any(self.survey.paths[number] == file for part in self._reverted for number in part.steps):
            after = {change.name: change.new for change in changes if change.new}
            for held in filter(None, map(requirement, guard_constraints(read_text(file)))):
                if held.name in after and not satisfies(after[held.name], held.specifier):
                    yield _("the guard holds {requirement}").format(requirement=held)

    def _half_moved(self) -> list[Distribution]:
        """List the originals that stay away, whose files a kill may have left among a later installation's."""
        names = {name for part in self.spared if part.foreign and self.survey.unfinished for name in part.names}
        return [found for found in self.survey.originals if found.name in names]

    def carry_out(self) -> None:
        change, survey = self.change, self.survey
        steps = [number for number in survey.begun if any(number in part.steps for part in self._reverted)]
        displaced = [*self._displaced, *self._half_moved()]
        entries = owned_entries(displaced, [found for found in self._remaining() if found not in displaced])
        rewritten = {survey.paths[n] for n in steps if survey.steps[n].kind == "place" and change.original_of(n)}
        require_writable(path.parent for path in {*entries, *(survey.paths[number] for number in steps)} - rewritten)
        change.make_room()
        self._require_space(steps)
        change.journal.spared = sorted({*change.journal.spared, *(n for part in self.spared for n in part.steps)})
        change.begin()
        for path in sorted(entries, key=announces, reverse=True):
            change.displace(path)
        before = {survey.paths[number]: survey.steps[number] for number in survey.untouched_before(steps)}
        change.revert()
        change.close()
        for path, step in before.items():
            if digest(path) != (step.digest if step.kind == "aside" else None):
                raise DoctorError(_("{path} is not as it was before the change.").format(path=path))

    def _require_space(self, steps: list[int]) -> None:
        """Refuse if the disk lacks room, since between file systems the originals are copied back."""
        site = self.change.environment.site
        if not same_file_system(self.change.folder, site):
            returning = (self.survey.steps[number] for number in steps)
            require_space(site, sum(step.size if step.kind == "aside" else -step.size for step in returning))


def _requires(holder: Distribution, text: str) -> str:
    return _("{package} {version} requires {requirement}").format(
        package=holder.name, version=holder.version, requirement=text
    )
