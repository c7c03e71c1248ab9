"""All that a workflow reported, sorted into what its summary covers and what must be shown besides."""

from collections.abc import Iterator, Sequence
from typing import Any

from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, Report
from rocm_doctor.core.i18n import _
from rocm_doctor.display.brief.layout import Part, Weight, always, clipped, part, prose
from rocm_doctor.display.common_events import reported_lines
from rocm_doctor.display.repairs import repaired_lines, withheld_lines
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.machine.outputs.next_steps import NextStep
from rocm_doctor.reports.lines import MARKS, Line, Remark, secret_lines
from rocm_doctor.rules.machine.project_rules import PROJECT_FIX
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.workflows import events

_PLANS = (events.SystemInterpreter, events.Preview)
_CHANGES = (events.Repaired, events.LeftToUser, events.Undoable, events.Outcome)
_OF_HEAL = (
    *_PLANS,
    *_CHANGES,
    events.Stage,
    events.Refusal,
    events.ErrorsLeft,
    Report,
    Finding,
    KernelResult,
    NextStep,
)


class Transcript:
    """The values of one command. `heals` says that its summary tells of repairs, and `results` of what else."""

    def __init__(self, heals: bool, results: tuple[type, ...] = ()) -> None:
        self.covered = (SmokeProgress, SmokeResult, *results, *(_OF_HEAL if heals else ()))
        self.heals, self.reports_told = heals, 0
        self.values: list[Any] = []
        self.reported_plan: list[events.Value] = []  # The last that nobody was asked about.
        self.refused: list[events.Value] = []
        self.progress: list[Remark] = []

    def add(self, values: Sequence[events.Value]) -> tuple[events.Value, ...]:
        """Keep values, and return them without the warnings that came before the training."""
        warned = [found for value in self._of(SmokeProgress) for found in value.warnings]
        added = tuple(
            replace(value, findings=tuple(found for found in value.findings if found not in warned))
            if isinstance(value, SmokeResult)
            else value
            for value in values
        )
        self.values += added
        return added

    def note(self, progress: str) -> None:
        self.progress.append(Remark(progress, "dim"))
        self.values.append(self.progress[-1])

    def _of(self, kind: type | tuple[type, ...]) -> list[Any]:
        return [value for value in self.values if isinstance(value, kind)]

    def lines(self) -> list[Line]:
        return reported_lines(self.values)

    def _can_wait(self, value: events.Value) -> bool:
        if isinstance(value, Remark):
            return value.tone == "dim" or (self.heals and value.text == _("Nothing was changed."))
        if isinstance(value, KernelResult) and not self.heals:
            return not (value.errors or value.transaction)
        return isinstance(value, self.covered)

    def urgent(self, values: Sequence[events.Value]) -> list[Line]:
        """Render the values that no summary covers, and hold on to a plan that turns out to be refused."""
        if self.heals and any(isinstance(value, events.Refusal) for value in values):
            self.refused += self.reported_plan
        if not all(isinstance(value, KernelResult) for value in values):  # That comes between a plan and its refusal.
            self.reported_plan = [value for value in values if isinstance(value, _PLANS)]
        return reported_lines(value for value in values if not self._can_wait(value))

    def reasons(self) -> list[Line]:
        """Say what is wrong, once, before a repair is asked about."""
        reports = self._of(Report)[self.reports_told :]
        self.reports_told += len(reports)
        problems = [found for report in reports for found in report.problems if found.fix and found.fix.actions]
        return [
            prose(f"{MARKS[found.severity]} {found.id}: {found.message}", tone=found.severity) for found in problems
        ]

    def refused_plan(self) -> list[Line]:
        secrets = dict.fromkeys(name for refusal in self._of(events.Refusal) for name in refusal.secrets)
        return [*reported_lines(self.refused), *secret_lines(list(secrets))] if self.heals else []

    def changes(self) -> list[Line]:
        """Render what `heal` has changed so far, and what it was refused."""
        cures = [result for result in self._of(KernelResult) if result.transaction or result.errors]
        refusals = [*self.refused, *self._of(events.Refusal)]
        return reported_lines([*refusals, *self._of(_CHANGES), *cures]) if self.heals else []

    def parts(self) -> Iterator[Part]:
        """Give what only the events know."""
        for left in self._of(events.LeftToUser) if self.heals else ():
            errors = {PROJECT_FIX, *(error.id for error in left.diagnosis.report.errors)}
            blocking = [fix for fix in left.withheld if fix.id in errors]
            yield part(
                Weight.VITAL, *(withheld_lines(left._replace(withheld=some)) for some in (blocking, blocking[:1]))
            )
        for repair in self._of(events.Repaired) if self.heals else ():
            yield always(repaired_lines(events.Repaired((), (), repair.displaced)))
        yield always(reported_lines(done for done in self._of(events.Outcome) if self.heals and done.status == "ok"))
        asides = [it for it in self._of(Remark) if it.tone == "dim" and not it.commands and it not in self.progress]
        lines = reported_lines(asides)
        yield part(Weight.DETAIL, lines, map(clipped, lines), ())
