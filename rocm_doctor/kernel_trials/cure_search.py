"""Find cures by experiment: a failed trial is run again under one setting after another."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from msgspec.structs import replace

from rocm_doctor.core import search
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.devices import OVERRIDE
from rocm_doctor.core.machine.snapshot import Cure, Trial
from rocm_doctor.kernel_trials.candidates import candidates
from rocm_doctor.probes.trial_plan import TrialRequest
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.rules.trial_rules import fault_of

SAFER = {"bf16": ("fp16", "fp32"), "fp16": ("bf16", "fp32")}
INCURABLE = ("import-failed",)
FOR_SPEED = "speed"
CHOOSE_ATTENTION = ("TORCH_ROCM_", OVERRIDE)
WORTHWHILE = 1.3  # Timings of one kernel differ by less than this from run to run.


class Cured(NamedTuple):
    """A cure that worked. `before` and `after` are the trials that it cured."""

    cure: Cure | None  # None: only another precision helps, which no hook can choose for a script.
    before: tuple[Trial, ...]
    after: tuple[Trial, ...]

    @property
    def setting(self) -> str:
        return self.cure.setting if self.cure else f"dtype {self.after[0].subject}"

    @property
    def cost(self) -> float | None:
        """Divide the trials' time with the cure by their time without, or give None if they never finished without."""
        pairs = zip(self.before, self.after, strict=True)
        timed = [(old.kernel_seconds, new.kernel_seconds) for old, new in pairs if old.kernel_seconds]
        return sum(new or 0 for _old, new in timed) / sum(old for old, _new in timed) if timed else None


@dataclass
class Search:
    runner: TrialRunner
    requests: Sequence[TrialRequest]
    trials: dict[str, Trial]  # By id, under the cures that were found so far.
    progress: Callable[[str], None]
    cured: list[Cured] = field(default_factory=list)
    passing_now: list[str] = field(default_factory=list)  # Trials that did not fail a second time.
    rejected: set[str] = field(default_factory=set)  # Cures, by name.
    useless: set[tuple[str, str]] = field(default_factory=set)  # Trials, and the settings that left them failing.

    @property
    def cures(self) -> list[Cure]:
        return [found.cure for found in self.cured if found.cure]

    def cure_faults(self) -> None:
        given_up = {name for name, trial in self.trials.items() if trial.failed and fault_of(trial) in INCURABLE}
        given_up |= {*self.passing_now, *(trial.id for found in self.cured if not found.cure for trial in found.before)}
        while lead := next((r for r in self.requests if self.trials[r.id].failed and r.id not in given_up), None):
            alike = [r for r in self.requests if _symptom(self.trials[r.id]) == _symptom(self.trials[lead.id])]
            if not (probe := self._reproducing(alike)):
                self.passing_now += [request.id for request in alike]
            elif self._cure(probe):
                continue
            else:
                self._try_other_precisions(alike)
            given_up |= {request.id for request in alike}

    def take_back(self, failed: Trial) -> Cured:
        """The cure of that trial, which did not hold after all. The others stay."""
        found = next(found for found in self.cured if found.cure and failed.id in (trial.id for trial in found.after))
        assert found.cure
        self.cured.remove(found)
        self.rejected.add(found.cure.name)
        self.trials |= {trial.id: trial for trial in found.before}
        return found

    def speed_up(self, unfused: Sequence[TrialRequest]) -> None:
        """Search for a faster kernel for attention that is right, but runs on the math kernel."""
        before = tuple(self.trials[request.id] for request in unfused)
        for cure in self._candidates(unfused[0]):
            if not any(name.startswith(CHOOSE_ATTENTION) for name in cure.new):
                continue
            self.progress(_("{trial}: trying {setting}…").format(trial=unfused[0].id, setting=cure.setting))
            found = Cured(replace(cure, kinds=(FOR_SPEED,)), before, self._run(unfused, cure))
            faster = any(trial.fused for trial in found.after) and (found.cost or 1) * WORTHWHILE < 1
            if faster and self._harmless(cure, self.requests):
                self.cured.append(found)
                return

    def _run(
        self, requests: Sequence[TrialRequest], *more: Cure, seed: int = 0, stop: bool = False
    ) -> tuple[Trial, ...]:
        return self.runner.run(requests, [*self.cures, *more], seed, until_failure=stop).trials

    def _reproducing(self, failed: Sequence[TrialRequest]) -> list[TrialRequest] | None:
        """Find trials whose last one fails again. A fault that comes and goes would seem cured by anything."""
        earlier = [r for r in self.requests[: self.requests.index(failed[0])] if not self.trials[r.id].failed]
        for leading in ([], earlier):  # Some faults need what earlier work left in memory.
            probe = [*leading, *failed]
            if (again := self._run(probe, stop=True))[-1].failed and len(again) > len(leading):
                return [*leading, probe[len(again) - 1]]
        return None

    def _candidates(self, lead: TrialRequest) -> list[Cure]:
        sizes = {r.id: r.shape["head"] for r in self.requests if r.kind == "attention"}
        faulty = min((size for name, size in sizes.items() if self.trials[name].failed), default=0)
        sound = max((size for size in sizes.values() if size < faulty), default=0)
        taken = {name for cure in self.cures for name in cure.new}
        return [
            cure
            for cure in candidates(lead, self.runner.runner.env, sound)
            if cure.name not in self.rejected and taken.isdisjoint(cure.new)
        ]

    def _cure(self, probe: Sequence[TrialRequest]) -> bool:
        lead = probe[-1]

        def propose() -> list[Cure]:
            return [cure for cure in self._candidates(lead) if (lead.id, cure.setting) not in self.useless]

        def try_out(cure: Cure) -> None:
            self.progress(_("{trial}: trying {setting}…").format(trial=lead.id, setting=cure.setting))
            if any(trial.failed for trial in self._run(probe, cure, stop=True)):
                self.useless.add((lead.id, cure.setting))
                raise search.Rejected

        def confirm(cure: Cure, _tried: None) -> dict[str, Trial]:
            # A variable may change anything. A patch reaches one kind of operation.
            after = self._harmless(cure, [r for r in self.requests if cure.new or r.kind == lead.kind])
            if not after or after[lead.id].result != "ok":
                raise search.Rejected
            return after

        return search.Search(propose, try_out, confirm, self._keep).keep_one()

    def _keep(self, cure: Cure, after: dict[str, Trial]) -> None:
        names = [name for name in after if self.trials[name].failed and after[name].result == "ok"]
        before = tuple(self.trials[name] for name in names)
        cure = replace(cure, kinds=tuple(dict.fromkeys(trial.kind for trial in before)))
        self.cured.append(Cured(cure, before, tuple(after[name] for name in names)))
        self.trials |= after

    def _harmless(self, cure: Cure, reached: Sequence[TrialRequest]) -> dict[str, Trial] | None:
        """The trials under it, on other numbers. None if it spoils one that passed."""
        after = {trial.id: trial for trial in self._run(reached, cure, seed=1)}
        return (
            None if any(t.result != "ok" and self.trials[name].result == "ok" for name, t in after.items()) else after
        )

    def _try_other_precisions(self, failed: Sequence[TrialRequest]) -> None:
        for dtype in SAFER.get(failed[0].subject, ()):
            self.progress(_("{trial}: trying {setting}…").format(trial=failed[0].id, setting=f"dtype {dtype}"))
            after = self._run([replace(request, subject=dtype) for request in failed], stop=True)
            if all(trial.result == "ok" for trial in after):
                self.cured.append(Cured(None, tuple(self.trials[request.id] for request in failed), after))
                return


def _symptom(trial: Trial) -> tuple[str, ...]:
    return trial.kind, trial.result, trial.subject, trial.device
