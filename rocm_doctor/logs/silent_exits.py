"""Explain a command that died without a word: from its signal, the kernel's OOM counter and the memory last seen."""

import signal
from typing import TYPE_CHECKING

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size
from rocm_doctor.system.memory_watch import MemoryWatch

if TYPE_CHECKING:
    from rocm_doctor.logs.symptoms import Symptom

LOW_MEMORY = 0.1  # earlyoom and systemd-oomd act at about this share, and the kernel counts none of their kills.


def fatal_signal(returncode: int) -> signal.Signals | None:
    """Return the signal that ended a command. A shell in between reports it as 128 and the number."""
    number = -returncode if returncode < 0 else returncode - 128
    return next((known for known in signal.Signals if known == number), None)


def shell_wording(returncode: int) -> bytes:
    """Return what a shell prints for a crash, which the signatures know."""
    crash = fatal_signal(returncode)
    return {signal.SIGSEGV: b"Segmentation fault\n", signal.SIGBUS: b"Bus error\n"}.get(crash, b"") if crash else b""


def ending_text(returncode: int) -> str:
    if killer := fatal_signal(returncode):
        return _("The command was ended by {signal}.").format(signal=killer.name)
    return _("The command failed with status {status}.").format(status=returncode)


def exit_symptoms(returncode: int, watch: MemoryWatch) -> list["Symptom"]:
    # Not at the top: a command that succeeds under `run` has no use for the signatures.
    from rocm_doctor.logs.scanner import LogLine
    from rocm_doctor.logs.symptoms import Symptom

    killer, seen = fatal_signal(returncode), ending_text(returncode)
    if watch.resident and watch.room:
        memory = _("Just before, its main process held {resident}, and {available} of {total} were available.")
        words = {"resident": size(watch.resident), "available": size(watch.room[0]), "total": size(watch.room[1])}
        seen = f"{seen} {memory.format(**words)}"
    line = LogLine(0, seen)
    if watch.kills > 0:
        message = _("The kernel killed a process for lack of RAM while this ran. This is not the GPU's memory.")
        return [Symptom(line, {"host-oom": 99 if killer == signal.SIGKILL else 50}, message)]
    if killer == signal.SIGKILL and watch.room and watch.room[0] < LOW_MEMORY * watch.room[1]:
        message = _("The process was killed when RAM had almost run out.")
        return [Symptom(line, {"host-oom": 75, "killed-from-outside": 40}, message)]
    if killer == signal.SIGKILL:
        message = _("The process was killed, and neither the kernel's counter nor the memory seen points to RAM.")
        return [Symptom(line, {"killed-from-outside": 74, "host-oom": 40}, message)]
    if killer in (signal.SIGTERM, signal.SIGXCPU, signal.SIGHUP):
        return [Symptom(line, {"killed-from-outside": 74}, _("The process was told to stop."))]
    return []
