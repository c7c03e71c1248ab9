"""Rehearse the drafts of a job that is being healed, and repair the environment where one reveals a fault in it."""

import math
from dataclasses import dataclass, field
from dataclasses import replace as with_fields

from rocm_doctor.attempts.attempt import Job
from rocm_doctor.attempts.containment.sandbox import Containment
from rocm_doctor.attempts.monitor import TIME_LIMIT
from rocm_doctor.attempts.variant import Variant
from rocm_doctor.core.findings import Skipped
from rocm_doctor.core.i18n import _
from rocm_doctor.core.search import Budget
from rocm_doctor.healing.draft import Draft
from rocm_doctor.healing.evidence import Evidence, evidence_of
from rocm_doctor.healing.options import JobHealOptions
from rocm_doctor.healing.policy import Healing
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.rehearsal.result import result_of
from rocm_doctor.rehearsal.verdict import Judged
from rocm_doctor.workflows import rehearse
from rocm_doctor.workflows.dialogue import Dialogue, Event, Progress
from rocm_doctor.workflows.job_edits import JobFiles
from rocm_doctor.workflows.job_environment import JobEnvironment


@dataclass
class Rehearsals:
    """The rehearsals of a job's drafts."""

    python: str | None
    box: Containment
    options: JobHealOptions
    files: JobFiles
    dialogue: Dialogue
    budget: Budget
    runs: list[tuple[Draft, list[Judged]]] = field(default_factory=list)

    def _options(self, *, of_an_edit: bool) -> rehearse.RehearsalOptions:
        """Give a rehearsal the time that is left. An edit that makes the job endless must not take it all."""
        usual = max([TIME_LIMIT, *(2 * runs[0].run.seconds for _draft, runs in self.runs[:1])])
        seconds = max(1, math.ceil(min(self.budget.seconds_left, usual if of_an_edit else math.inf)))
        return rehearse.RehearsalOptions(steps=self.options.steps, patience=self.options.patience, time_limit=seconds)

    def __call__(self, draft: Draft, aim: str) -> Evidence:
        self.files.remember(draft.contents)
        self.files.require_unchanged()
        lead = _("Attempt {number}, with an edit for {id}") if aim else _("Attempt {number}")
        lead = lead.format(number=self.budget.spent, id=aim)

        def on_event(event: Event) -> None:
            self.dialogue.on_event(Progress(f"{lead} · {event}") if isinstance(event, Progress) else event)

        job, variant = Job(draft.words, self.python), Variant(edits=dict(draft.contents))
        options, dialogue = self._options(of_an_edit=bool(aim)), with_fields(self.dialogue, on_event=on_event)
        runs = rehearse.rehearsed(job, variant, self.box, options, dialogue)
        self.files.require_unchanged()  # The next edits are made from the files on disk.
        self.runs.append((draft, runs))
        return evidence_of(runs, result_of(runs, None, 0))

    def latest(self, draft: Draft) -> list[Judged]:
        return next((runs for tried, runs in reversed(self.runs) if tried is draft), [])

    def kernel_trials(self, draft: Draft) -> KernelResult | Skipped | None:
        run, options = self.latest(draft)[0].run, rehearse.RehearsalOptions(python=self.python, apply=True)
        if self.budget.seconds_left <= 0:
            return Skipped("kernel-wrong", _("no time was left"), "torch")
        return rehearse.shape_trials(run, options, self.dialogue) if run.record.events["began"] else None


def search_for_cures(
    healing: Healing, rehearsals: Rehearsals, setting: JobEnvironment
) -> KernelResult | Skipped | None:
    """Cure the job, and again after each change to the environment that it turns out to need."""
    while True:
        healing.cure()
        run = rehearsals.latest(healing.draft)[-1].run
        if limit := healing.budget.reached:
            is_unfinished = limit == "time" or healing.evidence.missing_package
            healing.stopped_by = limit if healing.evidence.errors and is_unfinished else healing.stopped_by
            break
        if not setting.repair_after(run, healing.evidence.missing_package):
            break
        healing.reader = with_fields(healing.reader, case=setting.diagnosis.case)
        healing.correct()
    trials = rehearsals.kernel_trials(healing.draft) if setting.is_used_by(run) else None
    if isinstance(trials, KernelResult):
        setting.go_ahead = setting.go_ahead or trials.go_ahead
        if trials.transaction:
            setting.cures += dict.fromkeys(way.setting for way in trials.workarounds if way.applied)
            healing.cure()
    return trials
