"""Say whose fault it is that a rehearsed job died: its own, or perhaps that of the short run or the containment."""

import contextlib
import os
import re
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.attempts.attempt import Attempt
from rocm_doctor.attempts.ending import Failure
from rocm_doctor.core.findings import Finding, Location
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.runs.job_record import location_of
from rocm_doctor.core.text import last_line
from rocm_doctor.environment.tasks import COPY
from rocm_doctor.logs.tracebacks import crashes_in, frames_in, last_crash, lines_of
from rocm_doctor.rules.base import manual

INCOMPLETE = "rehearsal-incomplete"
LAST_LINES = 8
_NEEDS_THE_WHOLE_RUN = re.compile(
    "StopIteration|ZeroDivisionError|UnboundLocalError|IndexError|KeyError|AssertionError|NoneType|empty"
    "|must match the (existing )?size|inconsistent numbers|could not be broadcast|does not match length|same length"
    "|invalid for input of size|OSError|NotFound|HFValidation|Can't find|No such file|cannot (stat|access)"
)
_NO_NETWORK = re.compile(
    "(?i)Network is unreachable|name resolution|Name or service not known|resolve (host|proxy|'\\S+')|No route to host"
    "|Connection refused|(Failed to|Couldn't|Could not|Cannot|unable to) connect|ConnectError|ConnectionError"
    "|dns error|DistNetworkError|client socket has (failed|timed out)|RendezvousConnectionError"
    "|a rehearsal only reads|not a model hub|redirect that is not followed"
)
_NEVER_UPLOADED = "RepositoryNotFound|is not a valid model identifier"
_REFUSED = {
    "namespaces": "Read-only file system|too large for defined data type|Invalid cross-device link|resource busy"
    "|No such process|^(sudo|mount):",
    "landlock": "Permission denied|os error 13|Operation not permitted|Invalid cross-device link|^sudo:",
}
_ADVICE = {
    "namespaces": N_("If the real run may do that, take this step out while you rehearse."),
    "landlock": N_("If it was writing, give it a path that is relative to the working folder."),
}


def incomplete(message: str, advice: str, *evidence: str, location: Location | None = None) -> Finding:
    return Finding(INCOMPLETE, "error", message, evidence, manual(advice), "system", location)


def place_text(file: str, line: int, source: str) -> str:
    place = _("{file}, line {line}").format(file=file, line=line)
    return f"{place}: {source}" if source else place


class _Crash:
    """The error that ended the job, and the user's own line that led to it."""

    def __init__(self, run: Attempt, failure: Failure) -> None:
        lines, here = failure.scan.excerpt, os.path.realpath(run.job.folder).rstrip("/") + "/"
        crash = last_crash(crashes_in(lines))
        ending = [line.text for line in lines[-LAST_LINES:]]
        self.errors = [raised.line.text for raised in crash.chain] if crash and not crash.of_a_launcher else ending
        self.error = crash.last.line.text if crash else last_line("\n".join(ending))
        own = [frame for frame in frames_in(lines) if frame.in_users_file and COPY not in frame.path]
        self.place: tuple[str, ...] = ()
        self.location = None
        if own:
            path = own[-1].path.removeprefix(here)
            self.place, self.location = (
                (place_text(path, own[-1].line, own[-1].source),),
                location_of(path, own[-1].line),
            )

    def matching(self, pattern: str | re.Pattern[str]) -> str | None:
        return next((hide_secrets(line)[:400] for line in self.errors if re.search(pattern, line)), None)

    @property
    def misses_an_assignment(self) -> bool:
        """The name is assigned somewhere in the file, and so no mere typing error."""
        with contextlib.suppress(OSError):
            if self.location and (unset := re.match(r"NameError: name '(\w+)'", self.error)):
                return bool(re.search(rf"\b{unset[1]}\b[\w, ]*=(?!=)", Path(self.location.file).read_text("latin-1")))
        return False


def may_be_our_cut(run: Attempt) -> bool:
    """Code that follows an epoch or the training may rightly count on all of it having run."""
    if not (run.failure and run.record.ranks_with("ended-early")) or any(
        r.row is not None for r in run.record.all("raised")
    ):
        return False
    crash = _Crash(run, run.failure)
    own_check = crash.error.startswith("SystemExit") or any(": raise " in place for place in crash.place)
    return bool(_NEEDS_THE_WHOLE_RUN.search(crash.error) or crash.misses_an_assignment or own_check)


def _needs_the_network(*evidence: str) -> Finding:
    message = _("The job needs the network, and a rehearsal only fetches for it from a model hub.")
    advice = _("Fetch what it needs beforehand, and leave out its uploads. --allow-network lets it really send data.")
    return incomplete(message, advice, *evidence)


def _stopped_by_containment(run: Attempt, crash: _Crash, failure: Failure) -> Finding | None:
    if not (box := run.containment):
        return None
    if full := crash.matching("No space left on device") or (box.disk == "/dev/shm" and crash.matching("Bus error")):
        message = _("The job ran out of disk, and a rehearsal writes to {folder}.").format(folder=box.disk)
        if "/torch_" not in full:  # That is shared memory, which is as small in a real run.
            return incomplete(message, _("Set TMPDIR to a folder with room for a checkpoint."), full)
    if box.own_network and (line := crash.matching(_NO_NETWORK)):
        return _needs_the_network(line, *crash.place, *run.refused[:3])
    if run.record.all("withheld") and (line := crash.matching(_NEVER_UPLOADED)):
        message = _("The job asks a hub for something that it has just uploaded, and a rehearsal holds uploads back.")
        return incomplete(message, _("Load it from its folder instead."), line, *crash.place, location=crash.location)
    is_known = failure.explanation.settled and failure.cause and failure.cause.id != "user-code"
    if box.kind in _REFUSED and not is_known and (line := crash.matching(_REFUSED[box.kind])):
        message = _("The job was refused something, perhaps because a rehearsal lets it change nothing of yours.")
        return incomplete(message, _(_ADVICE[box.kind]), line, *crash.place, location=crash.location)
    return None


def crash_finding(run: Attempt, failure: Failure) -> Finding:
    crash, record = _Crash(run, failure), run.record
    if stopped := _stopped_by_containment(run, crash, failure):
        return stopped
    if may_be_our_cut(run):
        message = _("The job died after the rehearsal had cut its training short. That may be the cause, or may not.")
        advice = _("Mend this line, unless it needs a whole epoch or a later step. In that case raise --steps.")
        return incomplete(message, advice, hide_secrets(crash.error)[:400], *crash.place, location=crash.location)
    when = _("The job died after {steps} steps.").format(steps=record.steps)
    when = when if record.steps else _("The job died before its first step.")
    when = when if run.instruments.shortening else _("The job died, also when it was run uncut.")
    if rows := [raised.row for raised in record.all("raised")[:1] if raised.row is not None]:
        when = _("The job would die when it reads row {row} of its data.").format(row=rows[0])
    found, cause = failure.finding(crash.error), failure.cause
    others = [other.id for other in failure.explanation.faults[1:] if cause and other.line == cause.line]
    less_likely = [_("Less likely: {ids}").format(ids=", ".join(others))] * bool(others)
    evidence = (*found.evidence, *crash.place, *less_likely)
    return replace(found, message=f"{when} {found.message}", evidence=evidence, location=crash.location)


def caught_at_the_end(run: Attempt) -> Finding | None:
    """A job that catches everything, logs it and exits with 0 may have saved nothing."""
    lines = lines_of(run.log)
    crash = last_crash(crashes_in(lines))
    own = [frame for frame in crash.last.frames if frame.in_users_file and COPY not in frame.path] if crash else []
    if not (crash and own and crash.last.line.number >= lines[-LAST_LINES:][0].number):
        return None
    message = _("The job ended with an exception that it caught itself, so some of its work may not have been done.")
    place = place_text(own[-1].path, own[-1].line, own[-1].source)
    return incomplete(
        message,
        _("Mend that line, or handle the error where it is expected."),
        hide_secrets(crash.last.line.text)[:400],
        place,
    )


def waits_for_the_network(run: Attempt) -> Finding | None:
    """A client that tries again and again, or a rank that waits for another machine, only seems to hang."""
    if run.end not in ("hung", "out-of-time") or not (run.containment and run.containment.own_network):
        return None
    lines = [line.text for line in lines_of(run.log)[-LAST_LINES:] if _NO_NETWORK.search(line.text)]
    lines += [stack for stack in run.record.stacks if re.search("rendezvous|urllib3|httpx|httpcore", stack)]
    several_nodes = re.search(r"--(nnodes|num[-_]machines|num[-_]nodes)[= ](?!1\b)", " ".join(run.job.words))
    return _needs_the_network(*(hide_secrets(line)[:400] for line in lines[-2:])) if lines or several_nodes else None
