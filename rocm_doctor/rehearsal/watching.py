"""`run --watch`: judge a real run as it goes, and say each thing once."""

import contextlib
import shutil
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from rocm_doctor.attempts.instruments import WATCHING
from rocm_doctor.attempts.observing import Observation, observing
from rocm_doctor.core.findings import SEVERITIES, Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.runs.job_record import JobRecord
from rocm_doctor.reports.lines import Line, finding_lines
from rocm_doctor.rules.engine import RULE_FAILED, findings_of
from rocm_doctor.rules.runs import JOB_RULES
from rocm_doctor.rules.runs.finite_rules import ruined_files

LOOK_SECONDS = 2
JUDGING_SHARE = 0.0002  # Of the time, on one core: the job may need them all.
FIRST_STEPS = 10  # Of a training. Most faults show in them, so they are judged without that limit.
# A run may last for days, and /var/tmp is where cleaners leave files that long. None: the usual temporary folder.
SCRATCH_PARENTS = ("/var/tmp", None)


class Watch:
    """The judgement of one run. Whatever fails in it is noted as unseen, and never raised."""

    def __init__(self, show: Callable[[list[Line]], None]) -> None:
        self.record, self.variables = JobRecord(), dict[str, str]()
        self._show = show
        self._observation: Observation | None = None
        self._found: dict[tuple[int, str, str], Finding] = {}  # By stage, id and severity.
        self._said: set[object] = set()  # A fault of one line may recur in every training.
        self._failures: dict[str, None] = {}
        self._looked = self._next_judging = 0.0
        self._judged_steps = self._judged_alarms = 0

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """Meanwhile, a command that gets `variables` is observed."""
        with contextlib.ExitStack() as scratch:
            for parent in SCRATCH_PARENTS:
                self._failures.clear()
                with self._noting_failure():
                    self._observation = scratch.enter_context(observing(parent))
                    self.record, self.variables = self._observation.record, self._observation.variables(WATCHING)
                    break
            yield
            self.record.over = True
            self._look()
            with self._noting_failure():
                scratch.close()

    def tick(self) -> None:
        if time.monotonic() - self._looked > LOOK_SECONDS:
            self._looked = time.monotonic()
            self._look()

    @property
    def findings(self) -> tuple[Finding, ...]:
        """The gravest of each id in each stage, as it was last worded. Errors come first."""
        gravest: dict[tuple[int, str], Finding] = {}
        for key, finding in sorted(self._found.items(), key=lambda item: SEVERITIES.index(item[1].severity)):
            gravest.setdefault(key[:2], finding)
        return tuple(gravest.values())

    @property
    def steps(self) -> int:
        return self.record.steps

    @property
    def unseen(self) -> tuple[str, ...]:
        """Why something may have been missed."""
        return tuple(dict.fromkeys([*self._failures, *self.record.all("unseen")]))

    def summary(self) -> list[Line]:
        lines = []
        if ids := sorted({finding.id for finding in self.findings}):
            lines.append(Line(_("rocm-doctor found: {ids}").format(ids=", ".join(ids)), "warning"))
            lines += [Line(text, "warning") for stage in self.record.stages for text in ruined_files(stage)]
        if self.unseen:
            lines.append(
                Line(_("rocm-doctor could not watch all of this run, and may have missed a fault:"), "warning")
            )
            lines += [Line(f"  {reason}", "dim") for reason in self.unseen[:3]]
        if not (lines or self.steps):
            return [Line(_("rocm-doctor saw no step of a torch optimizer, so it judged nothing."), "warning")]
        return lines or [Line(_("rocm-doctor found nothing wrong in the steps that it looked at."), "dim")]

    @contextlib.contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except (Exception, KeyboardInterrupt) as error:
            self._failures[hide_secrets(f"{type(error).__name__}: {error}")[:300]] = None

    def _look(self) -> None:
        with self._noting_failure():
            if self._observation:
                self._observation.listener.poll()
            began, steps, alarms = time.monotonic(), self.steps, len(self.record.all("not_finite"))
            begun = steps - self.record.stages[-1].steps
            due = steps != self._judged_steps and (
                self._judged_steps < begun + FIRST_STEPS or began >= self._next_judging
            )
            if self.record.over or due or alarms != self._judged_alarms:
                self._judged_steps, self._judged_alarms = steps, alarms
                worked = time.process_time()
                for number, stage in enumerate(self.record.stages):
                    self._judge(number, stage)
                self._next_judging = began + (time.process_time() - worked) / JUDGING_SHARE

    def _judge(self, number: int, stage: JobRecord) -> None:
        schedule = stage.schedule
        if schedule and schedule.folder and stage.disk_free is None and Path(schedule.folder).is_dir():
            stage.disk_free = shutil.disk_usage(schedule.folder).free  # Before checkpoints take their share.
        for finding in findings_of(JOB_RULES, stage):
            if finding.id == RULE_FAILED:
                self._failures[" ".join([finding.message, *finding.evidence])] = None
            elif finding.severity != "info":
                self._found[number, finding.id, finding.severity] = finding
                if (fault := (finding.id, finding.severity, finding.location)) not in self._said:
                    self._said.add(fault)
                    self._show([Line(), Line("rocm-doctor:", "strong"), *finding_lines(finding)])
