"""Compare a journal with the environment as it is now: what still is as we left it, and what has happened since."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cache, cached_property
from pathlib import Path

from rocm_doctor.changes import journal as journals
from rocm_doctor.changes.transaction import Transaction
from rocm_doctor.environment.distributions import RECORD_ENDINGS, Distribution
from rocm_doctor.environment.startup import HOOK
from rocm_doctor.system.trees import digest, is_part_of


@dataclass(eq=False)
class Part:
    """A group of steps that must be taken back together or not at all, for code and records to agree."""

    steps: set[int]
    names: set[str] = field(default_factory=set)  # The packages that the steps are about.
    foreign: list[Distribution] = field(default_factory=list)  # Installed since, on the same paths or names.
    changed: list[Path] = field(default_factory=list)  # No longer as the steps left them.
    lost: list[Path] = field(default_factory=list)  # What was there before cannot be had again.
    replaces: bool = False  # False: it only added things.


class Survey:
    def __init__(self, change: Transaction) -> None:
        self.change, self.environment, self.journal = change, change.environment, change.journal
        self.steps = {number: step for number, step in enumerate(self.journal.steps) if step.kind != "folder"}
        self.paths = {number: Path(step.path) for number, step in self.steps.items()}
        self.unfinished = change.store.unfinished == self.journal.id
        self.begun = [number for number in self.steps if self._was_begun(number)]
        self.installed = [Distribution.of(self.environment, package) for package in self.environment.records()]
        self._digest = cache(digest)

    def _was_begun(self, number: int) -> bool:
        """The step at which a change was cut short counts if it has left a trace."""
        if self.unfinished and number == self.journal.started - 1:
            if self.steps[number].kind == "aside":
                return os.path.lexists(self.change.kept(number))
            original = self.change.original_of(number)
            return os.path.lexists(self.paths[number]) and not (original and is_part_of(self.paths[number], original))
        return number < self.journal.started

    def untouched_before(self, numbers: Iterable[int]) -> Iterator[int]:
        """Pick, in order, the steps whose path no earlier one is at, above or below."""
        touched: set[Path] = set()
        above: set[Path] = set()
        for number in numbers:
            path = self.paths[number]
            if path not in above and touched.isdisjoint((path, *path.parents)):
                yield number
            touched.add(path)
            above.update(path.parents)

    @cached_property
    def records(self) -> dict[int, Distribution]:
        """The steps that move a package's record."""
        return {
            number: Distribution.named_by(path, self.change.kept(number) if self._is_aside(number) else None)
            for number, path in self.paths.items()
            if path.name.endswith(RECORD_ENDINGS)
        }

    def _is_aside(self, number: int) -> bool:
        return self.steps[number].kind == "aside" and number in self.begun

    @cached_property
    def originals(self) -> list[Distribution]:
        """The packages that going back would restore."""
        return [self.records[n] for n in self.untouched_before(self.begun) if n in self.records and self._is_aside(n)]

    @cached_property
    def placed(self) -> list[Distribution]:
        """The installed packages that the change put there."""
        ours = {self.paths[n] for n in self.begun if self.steps[n].kind == "place" and self._stands(n)}
        return [found for found in self.installed if self._spelt(found.record) & ours]

    @cached_property
    def later(self) -> list[Distribution]:
        """List the packages that anyone has installed since the change."""
        pending = {self.paths[n] for n in self.records if n not in self.begun and self._is_intact(n)}
        moved = {self.paths[n] for n in self.records}
        return [
            found
            for found in self.installed
            if found not in self.placed
            and not self._spelt(found.record) & pending
            and (self._is_new(found) or self._spelt(found.record) & moved)
        ]

    def in_effect(self, records: Iterable[Distribution]) -> dict[str, Distribution]:
        """The one of each name that Python would go by. In one folder, that is the one that it went by before."""
        paths = [os.path.realpath(path) for path in self.environment.python.paths]
        position = cache(lambda folder: [*paths, real := os.path.realpath(folder)].index(real))
        before = {change.name: change.old for change in reversed(self.journal.changes)}
        ordered = sorted(records, key=lambda f: (position(f.record.parent), f.version != before.get(f.name, f.version)))
        return {found.name: found for found in reversed(ordered)}

    def _spelt(self, path: Path) -> set[Path]:
        """Give both spellings of a path, since 0.1.0 wrote down where a linked site-packages leads."""
        return {path, Path(os.path.realpath(path.parent), path.name)}

    def _is_intact(self, number: int) -> bool:
        return self._digest(self.paths[number]) == self.steps[number].digest

    def _stands(self, number: int) -> bool:
        """Whether what a step placed is still there. A sync may install the same code again, with a fresh record."""
        if self._is_intact(number):
            return True
        if self.unfinished or number not in self.records or not self.paths[number].exists():
            return False
        placed = (n for n in self.begun if n != number and self.steps[n].kind == "place")
        code = [n for n in placed if self.records[number].has_files_at(self.paths[n])]
        return bool(code) and all(map(self._is_intact, code))

    def _is_new(self, found: Distribution) -> bool:
        if self.journal.installed is not None:
            own = self.environment.installs_to(str(found.record.parent))
            names = {found.record.name, *([] if own else [journals.ELSEWHERE + found.record.name])}
            return names.isdisjoint(self.journal.installed)
        return found.record.lstat().st_mtime > (self.change.folder / journals.FILE).stat().st_mtime

    @cached_property
    def parts(self) -> list[Part]:
        """List the parts of which some step was begun."""
        part_of = {number: Part({number}) for number in self.steps}
        names = {found.name for found in self.records.values()}
        concerned = [*self.records.values(), *(f for f in self.installed if f.name in names or f in self.later)]
        steps_of: dict[str, set[int]] = {}
        for found in concerned:
            steps_of.setdefault(found.name, set()).update(self._steps_at(found))
        for together in (*self._overlapping(), *steps_of.values(), self._steps_of_the_hook()):
            merged = Part({number for member in together for number in part_of[member].steps})
            part_of.update(dict.fromkeys(merged.steps, merged))
        for name in names:
            part_of[min(steps_of[name])].names.add(name)
        folders = {path.parent for path in self.paths.values()}
        for found in self.later:  # One in another layer is not in the way.
            if steps_of[found.name] and any(path.parent in folders for path in self._spelt(found.record)):
                part_of[min(steps_of[found.name])].foreign.append(found)
        for number in self.begun:
            part_of[number].replaces |= self.steps[number].kind == "aside"
        for number in self._changed_steps():
            part_of[number].changed.append(self.paths[number])
        for number in self._lost_steps():
            part_of[number].lost.append(self.paths[number])
        return list(dict.fromkeys(part_of[number] for number in self.begun))

    def _steps_at(self, found: Distribution) -> set[int]:
        own = {number for number, record in self.records.items() if record.name == found.name}
        return own | {number for number, path in self.paths.items() if found.has_files_at(path)}

    def _overlapping(self) -> Iterator[set[int]]:
        at: dict[Path, set[int]] = {}
        for number, path in self.paths.items():
            at.setdefault(path, set()).add(number)
        for path in at:
            yield set().union(*(at.get(above, ()) for above in (path, *path.parents)))

    def _steps_of_the_hook(self) -> set[int]:
        together = (HOOK, "activate", "rocm-doctor", "pip.conf")
        return {n for n, path in self.paths.items() if n not in self.records and path.name.startswith(together)}

    def _changed_steps(self) -> Iterator[int]:
        """Each path is judged by the last step that touched it."""
        for number in self.untouched_before(reversed(self.begun)):
            is_placed = self.steps[number].kind == "place"
            if not (self._stands(number) if is_placed else is_part_of(self.paths[number], self.change.kept(number))):
                yield number

    def _lost_steps(self) -> Iterator[int]:
        """An original is in our keeping, or, if its step was never begun, still in its place."""
        for number in filter(self._is_aside, self.begun):
            if self._digest(self.change.kept(number)) != self.steps[number].digest:
                yield number
        for number in self.untouched_before(n for n in self.steps if n not in self.begun):
            if self.steps[number].kind == "aside" and not self._is_intact(number):
                yield number
