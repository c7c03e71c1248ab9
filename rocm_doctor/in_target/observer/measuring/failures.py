"""Report what ends a process or a thread of the job badly, since a shell or a pipe may hide its exit status."""

from __future__ import annotations

import atexit
import gc
import os
import sys
import traceback
from typing import Any

from ..job_state import job
from ..patching import around, before, guarded, is_users, tell

_OURS = os.path.dirname(os.path.dirname(os.path.dirname(__file__)))
_REPORTED, _EXPLANATION = "_rocm_doctor_reported", "_rocm_doctor_explanation"  # Attributes of an exception.


def _stack(frames: Any) -> str:
    shown = [frame for frame in frames if not frame.filename.startswith(_OURS)]
    return "Traceback (most recent call last):\n" + "".join(traceback.format_list(shown))


def _printed(error: BaseException) -> str:
    described = traceback.TracebackException.from_exception(error)
    described.stack[:] = [frame for frame in described.stack if not frame.filename.startswith(_OURS)]
    return "".join(described.format())


@guarded
def report(error: BaseException, text: str = "", row: int | None = None) -> None:
    """Tell the doctor of an exception, once. `text` stands in for Python's own traceback."""
    if job.instruments.heartbeat and not vars(error).get(_REPORTED):
        vars(error)[_REPORTED] = True
        tell(raised={"report": text or _printed(error), "row": row})


def _uncaught(error: BaseException | None) -> None:
    """A `python -c` that fails is how a script asks a question, and a helper's pipe breaks when its reader is done."""
    harmless = sys.argv[:1] == ["-c"] or isinstance(error, (BrokenPipeError, KeyboardInterrupt))
    if error is not None and (job.trained or not harmless):
        report(error)


def _uncaught_aside(error: BaseException | None) -> None:
    """Report the end of a thread or a child process, if it ran the user's code."""
    if isinstance(error, Exception) and any(is_users(frame) for frame, _ in traceback.walk_tb(error.__traceback__)):
        report(error)


def _exit(original: Any, /, *args: Any) -> None:
    """Note where the exit was asked for. The job may yet catch it."""
    try:
        original(*args)
    except SystemExit as leaving:
        frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
        parsing = [f for f in frames if f.f_code.co_name == "error" and f.f_globals.get("__name__") == "argparse"]
        complaint = f"error: {parsing[0].f_locals.get('message')}" if parsing else ""
        vars(leaving)[_EXPLANATION] = (_stack(traceback.extract_stack()), complaint)
        raise


@guarded
def _exiting(leaving: SystemExit, code: object) -> None:
    stack, complaint = vars(leaving).get(_EXPLANATION, ("", ""))
    if code not in (None, 0) and (job.trained or (complaint and sys.argv[:1] != ["-c"])):
        report(leaving, f"{stack}SystemExit: {complaint or code}\n")


def _follow_exits() -> None:
    """Python has no hook for an exit's status, but reads the exception's `code` once no frame is left to catch it."""
    attributes = gc.get_referents(vars(SystemExit))[0]
    plain = attributes["code"]

    def code(leaving: SystemExit) -> object:
        if sys._getframe().f_back is None:
            _exiting(leaving, plain.__get__(leaving))
        return plain.__get__(leaving)

    attributes["code"] = property(code, plain.__set__, plain.__delete__)
    around(sys, "exit", _exit)


def _follow_main(module: Any) -> None:
    before(sys, "excepthook", lambda kind, error, trace: _uncaught(error))
    atexit.register(_after_another_hook)
    _follow_exits()


@guarded
def _after_another_hook() -> None:
    """The job may have replaced our hook. Python then still keeps the exception, whose traceback has no caller."""
    trace = getattr(sys, "last_traceback", None)
    if trace and trace.tb_frame.f_back is None:
        _uncaught(sys.last_value)


def _follow_threads(threading: Any) -> None:
    before(threading, "excepthook", lambda failure: _uncaught_aside(failure.exc_value))


def _run_child(original: Any) -> None:
    try:
        original()
    except SystemExit as leaving:
        _exiting(leaving, leaving.code)
        raise
    except Exception as error:
        _uncaught_aside(error)
        raise


def _follow_children(module: Any) -> None:
    """multiprocessing prints a child's exception by itself, and the parent need not look at its status."""
    before(module.BaseProcess, "_bootstrap", lambda child, *args, **kwargs: around(child, "run", _run_child))


PATCHES = {"sys": _follow_main, "threading": _follow_threads, "multiprocessing.process": _follow_children}
