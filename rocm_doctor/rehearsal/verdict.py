"""Turn an attempt into findings. What was not reached, not seen or perhaps caused by us is not proven."""

import re
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rocm_doctor.attempts.attempt import Attempt
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.rehearsal.crashes import (
    INCOMPLETE,
    caught_at_the_end,
    crash_finding,
    incomplete,
    place_text,
    waits_for_the_network,
)
from rocm_doctor.rehearsal.omissions import omissions
from rocm_doctor.rules.engine import Ruling, run_rules
from rocm_doctor.rules.runs import JOB_RULES

Outcome = Literal["passed", "failed", "not-proven"]
# Scripts often ask for NVIDIA's tools just to print something.
_NOT_STARTED = re.compile(
    r"(?m)^.*: (?!nv)\S+: (command )?not found$|^.*python\S*: (can't open file|No module named) .*"
)


class Judged(NamedTuple):
    """An attempt, and what each rule says of each of its trainings."""

    run: Attempt
    rulings: list[Ruling]

    @property
    def findings(self) -> list[Finding]:
        return [finding for ruling in self.rulings for finding in ruling.findings]


def judged(run: Attempt) -> Judged:
    return Judged(run, [ruling for stage in run.record.stages for ruling in run_rules(JOB_RULES, stage)])


def outcome_of(findings: Sequence[Finding]) -> Outcome:
    errors = {finding.id for finding in findings if finding.severity == "error"}
    return "failed" if errors - {INCOMPLETE} else "not-proven" if errors else "passed"


def _open_questions(run: Attempt) -> Iterator[Finding]:
    record = run.record
    if run.end == "unobserved":
        message = _("A process of the job loaded torch without the observer, so it was stopped.")
        yield incomplete(message, _("Add to PYTHONPATH instead of replacing it, and leave out Python's -I, -E and -S."))
    elif run.end == "out-of-time":
        message = _("The rehearsal reached its limit of {seconds:.0f} s after {steps} steps.")
        advice = _("Raise --time-limit, or ask for fewer --steps.")
        yield incomplete(message.format(seconds=run.seconds, steps=record.steps), advice, *record.stacks)
    elif not record.events["began"]:
        message = _("The command ran no backward pass of torch here, so there was no training to judge.")
        yield incomplete(message, _("Give the command that trains, in the foreground and on this machine."))
    elif not all(stage.steps for stage in record.stages):
        message = _("The job made no step of a torch optimizer, so its learning could not be observed.")
        yield incomplete(message, _("Update the weights through an optimizer of torch.optim."))
    elif unseen := record.all("unseen"):
        message = _("A part of the observer failed on this job, so something may have been missed.")
        yield incomplete(message, _("This is a bug in rocm-doctor, not in your environment."), *dict.fromkeys(unseen))
    elif run.end == "exited" and record.vanished:
        message = _("A process that trained did not reach its end: it was killed, or left in the background.")
        yield incomplete(message, _("Have the script wait for it, and stop when it fails (set -e -o pipefail)."))
    elif caught := caught_at_the_end(run):
        yield caught
    elif missing := _NOT_STARTED.search(run.log):
        message = _("A part of the job could not be started, and the rest went on without it.")
        yield incomplete(
            message, _("Install or correct it, or take it out of the job."), hide_secrets(missing[0])[:400]
        )
    elif run.end == "finished" and not any(line.purpose == "after-training" for line in record.all("unreached")):
        message = _("No fault was found, but what follows the training was not reached: saving, merging, later stages.")
        line = record.line("train", "backward")
        after = (
            [_("It was stopped at {place}").format(place=place_text(line.file, line.number, line.text))] if line else []
        )
        yield incomplete(message, _("Rehearse it to its end, which is the default."), *after)


def ending_findings(run: Attempt, found: Sequence[Finding]) -> list[Finding]:
    """Add to the findings of the rules those about how the attempt ended."""
    errors = {finding.id for finding in found if finding.severity == "error"}
    if waiting := waits_for_the_network(run):
        return [*(finding for finding in found if finding.id != "job-hangs"), waiting]
    if errors and run.record.ranks_with("loss-detached"):
        return list(found)  # The rules have named the cause.
    if run.failure:
        crash = crash_finding(run, run.failure)
        return [*found, *[crash] * (crash.id not in errors)]
    return [*found, *(() if errors else (*_open_questions(run), *omissions(run.record)))]
