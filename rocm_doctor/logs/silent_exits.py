"""Explain a command that died without a word: from its signal, the kernel's OOM counter and the memory last seen."""

import contextlib
import re
import signal
from pathlib import Path
from typing import TYPE_CHECKING

import psutil

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size

if TYPE_CHECKING:
    from rocm_doctor.logs.symptoms import Symptom

LOW_MEMORY = 0.1  # earlyoom and systemd-oomd act at about this share, and the kernel counts none of their kills.
_CGROUP_FILES = {
    # Controller in /proc/self/cgroup -> its mount, limit, usage and counter: version 2, then version 1.
    "": ("", "memory.max", "memory.current", "memory.events"),
    "memory": ("memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "memory.oom_control"),
}


def _number(path: Path, key: str = "") -> int | None:
    with contextlib.suppress(OSError):
        found = re.search(rf"^{key}:? *(\d+)", path.read_text(), re.MULTILINE)
        return int(found[1]) if found else None
    return None


class MemoryWatch:
    """Create it before the command starts, and call `sample` while it runs."""

    def __init__(self, root: Path = Path("/")) -> None:
        self._meminfo = root / "proc/meminfo"
        self._groups: list[tuple[Path, ...]] = []  # Innermost first: any of them may hold the limit.
        with contextlib.suppress(OSError):
            for line in (root / "proc/self/cgroup").read_text().splitlines():
                _id, controller, group = line.split(":", 2)
                if controller in _CGROUP_FILES:
                    mount, *names = _CGROUP_FILES[controller]
                    own = Path(group.lstrip("/"))
                    folders = [root / "sys/fs/cgroup" / mount / part for part in (own, *own.parents)]
                    self._groups += [tuple(folder / name for name in names) for folder in folders]
        counters = [*(counter for _limit, _usage, counter in self._groups), root / "proc/vmstat"]
        self._counter = next((path for path in counters if _number(path, "oom_kill") is not None), counters[-1])
        self._kills_before = _number(self._counter, "oom_kill") or 0
        self.resident: int | None = None
        self.room: tuple[int, int] | None = None  # Bytes available, and of how many, under the tightest limit.

    @property
    def kills(self) -> int:
        return (_number(self._counter, "oom_kill") or 0) - self._kills_before

    def sample(self, pid: int) -> None:
        with contextlib.suppress(psutil.Error):
            if resident := psutil.Process(pid).memory_info().rss:  # A process that is dying has none left.
                self.resident, self.room = resident, self._room()

    def _room(self) -> tuple[int, int] | None:
        available, total = _number(self._meminfo, "MemAvailable"), _number(self._meminfo, "MemTotal")
        rooms = [(available << 10, total << 10)] if available is not None and total else []
        for limit_file, usage_file, _counter in self._groups:
            limit, usage = _number(limit_file), _number(usage_file)
            if limit and usage is not None:
                cache = _number(limit_file.with_name("memory.stat"), "inactive_file") or 0
                rooms.append((max(limit - usage + cache, 0), limit))
        return min(rooms, default=None)


def fatal_signal(returncode: int) -> signal.Signals | None:
    """A shell in between reports its child's signal as 128 and the number."""
    number = -returncode if returncode < 0 else returncode - 128
    return next((known for known in signal.Signals if known == number), None)


def shell_wording(returncode: int) -> bytes:
    """What a shell prints for a crash, which the signatures know."""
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
