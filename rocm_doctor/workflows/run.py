"""Run a command, and explain it if it fails. Once it has started, no failure of the doctor's changes how it ends."""

import contextlib
import os
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import _
from rocm_doctor.reports.lines import Line
from rocm_doctor.system.memory_watch import MemoryWatch
from rocm_doctor.system.supervisor import Ending, shell_status, supervise

if TYPE_CHECKING:
    from rocm_doctor.attempts.ending import Failure
    from rocm_doctor.logs.causes import Explanation
    from rocm_doctor.logs.scanner import Scanner

UNSCANNED_BYTES = 4 << 20


class RunResult(msgspec.Struct, frozen=True, kw_only=True):
    """How a command ended, and what was found. docs/explain.md describes its JSON."""

    schema: int = 1
    status: int  # As a shell gives it.
    signal: int | None = None  # That ended the command.
    findings: tuple[Finding, ...] = ()
    explanation: "Explanation | None" = None  # None where it succeeded, or was stopped on purpose.
    report: str | None = None  # A file, saved for an unknown error, since the output is gone afterwards.
    steps: int | None = None  # The last that was looked at. None: it was not watched.
    unseen: tuple[str, ...] = ()  # Why the watch may have missed a fault.
    error: str | None = None  # Why it could not be started, or not explained.

    @property
    def returncode(self) -> int:
        return -self.signal if self.signal else self.status


class _Output:
    """What the command prints. Most commands succeed, so the signatures are loaded only once there is much to keep."""

    def __init__(self) -> None:
        self._kept = bytearray()
        self._scanner: Scanner | None = None

    def feed(self, data: bytes) -> None:
        self._kept += data
        if self._scanner or len(self._kept) > UNSCANNED_BYTES:
            self.scanner()

    def scanner(self) -> "Scanner":
        from rocm_doctor.logs.scanner import Scanner

        data, self._kept = bytes(self._kept), bytearray()
        self._scanner = self._scanner or Scanner()
        self._scanner.feed(data)
        return self._scanner


def run_and_explain(
    command: Sequence[str],
    python: str | None,
    log_only: bool,
    on_lines: Callable[[list[Line]], None] | None = None,
    *,
    spare_stdout: bool = False,
) -> RunResult:
    """With `on_lines` its training is watched, and that gets what is found."""
    output, memory, began = _Output(), MemoryWatch(), time.time()
    if on_lines:
        ending, result = _watched(command, output, memory, on_lines, spare_stdout)
    else:
        ending = supervise(command, output.feed, memory.sample, spare_stdout=spare_stdout)
        result = _result_of(ending)
    if not result.status or ending.interrupted:
        return result
    try:
        from rocm_doctor.attempts.ending import examine_if_possible, interpreter_of, judge_ending, was_asked_to_stop
        from rocm_doctor.workflows.explain import kernel_log_around

        if was_asked_to_stop(ending.returncode):
            return result
        failure = judge_ending(
            ending.returncode,
            output.scanner(),
            memory,
            examine=lambda: None if log_only else examine_if_possible(python or interpreter_of(command[0])),
            kernel_log=lambda: "" if log_only else kernel_log_around(began=began),
        )
        return _with_failure(result, failure) if failure else result
    except KeyboardInterrupt:
        return replace(result, error=_("Cancelled."))
    except Exception as error:
        return replace(result, error=_("The failure could not be explained: {error}").format(error=repr(error)))


def _result_of(ending: Ending) -> RunResult:
    return RunResult(status=shell_status(ending.returncode), signal=max(-ending.returncode, 0) or None)


def _watched(
    command: Sequence[str], output: _Output, memory: MemoryWatch, show: Callable[[list[Line]], None], spare_stdout: bool
) -> tuple[Ending, RunResult]:
    from rocm_doctor.rehearsal.watching import Watch

    watch = Watch(show)

    def tick(pid: int) -> None:
        watch.tick()
        memory.sample(pid)

    with watch.observing():
        ending = supervise(command, output.feed, tick, {**os.environ, **watch.variables}, spare_stdout=spare_stdout)
    result = _result_of(ending)
    try:
        result = replace(result, findings=watch.findings, steps=watch.steps, unseen=watch.unseen)
        show(watch.summary())
    except (Exception, KeyboardInterrupt) as error:
        result = replace(result, unseen=(*result.unseen, repr(error)))
    return ending, result


def _with_failure(result: RunResult, failure: "Failure") -> RunResult:
    from rocm_doctor.logs.help_request import help_request, save_help_request

    explanation = failure.explanation
    result = replace(result, findings=(failure.finding(), *result.findings), explanation=explanation)
    if explanation.unmatched and explanation.failure:
        with contextlib.suppress(OSError):
            report = save_help_request(help_request(failure.scan, explanation, failure.diagnosis))
            return replace(result, explanation=replace(explanation, next_command=None), report=str(report))
    return result
