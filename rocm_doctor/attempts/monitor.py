"""Follow a rehearsed job from outside, and decide when it is over."""

import contextlib
import os
import re
import select
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from rocm_doctor.attempts.instruments import Instruments
from rocm_doctor.attempts.observing import Observation
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.tasks import COPY
from rocm_doctor.logs.tracebacks import frames_in, lines_of
from rocm_doctor.system.memory_watch import MemoryWatch
from rocm_doctor.system.process import KEPT_BYTES

End = Literal["finished", "exited", "hung", "out-of-time", "unobserved"]
STACK_SIGNAL = signal.SIGRTMIN + 7
LOOK_SECONDS = 1.0
IDLE_SHARE = 0.15  # Of a core. A launcher that polls its workers stays below it.
MOVED_BYTES = 1 << 20
BUSY_FACTOR = 4  # A collective on a GPU spins, but so does a compiler.
STARTING_FACTOR = 3  # A server may be slow to answer.
BRIEF_SECONDS = 10  # A helper, such as a compiler's, may have torch for a moment.
UNANNOUNCED_SECONDS = 180  # From loading torch's library to the end of its import.
AFTER_THE_EPOCH_SECONDS = 60
LATE_RANK_SECONDS = 5
TIME_LIMIT, PATIENCE = 1200, 45


class Limits(NamedTuple):
    seconds: float = TIME_LIMIT
    patience: float = PATIENCE  # A pause this long is a hang.


class JobMonitor:
    def __init__(self, observation: Observation, limits: Limits, instruments: Instruments) -> None:
        self.observation, self.record = observation, observation.record
        self.time_limit, self.patience = limits
        self.needs_observer = instruments.withholding or bool(instruments.shortening)
        self.to_end = not instruments.shortening or instruments.shortening.to_end
        self.output, self.memory = b"", MemoryWatch()
        self.began = self._moved = self._worked = self._looked = time.monotonic()
        self._counts: object = None
        self._bytes = 0
        self._cpu = 0.0
        self._announced: set[int] = set()
        self._unannounced: dict[int, float] = {}
        self._epoch_cut: float | None = None
        (observation.scratch / "stacks").mkdir()

    def follow(self, reaper: "subprocess.Popen[bytes]", on_tick: Callable[[], bool | None]) -> End:
        while True:
            exited = reaper.poll() is not None
            self._read(reaper)
            self.observation.listener.poll()
            if on_tick():
                return "finished"
            began = self.record.last("began")
            if began and not self.record.startup_seconds:
                self.record.startup_seconds = time.monotonic() - self.began
            if began and self._all_finished(began.local):
                time.sleep(LOOK_SECONDS * (began.world > began.local))  # The other nodes still read our store.
                return "finished"
            if exited:
                return "exited"
            if time.monotonic() - self._looked > LOOK_SECONDS and (end := self._look(reaper.pid)):
                self.record.stacks = self._stacks(reaper.pid) if end != "finished" else []
                return end

    def _all_finished(self, expected: int) -> bool:
        """Not every launcher says how many of the ranks are on this node."""
        finished = len(self.record.ranks_with("finished"))
        settled = time.monotonic() - self._moved > LATE_RANK_SECONDS
        return finished >= expected or (settled and finished == len(self.record.events["began"]))

    def _read(self, reaper: "subprocess.Popen[bytes]") -> None:
        assert reaper.stdout
        until = time.monotonic() + 0.2
        while (left := until - time.monotonic()) > 0 and select.select([reaper.stdout], [], [], left)[0]:
            if not (chunk := os.read(reaper.stdout.fileno(), 1 << 20)):
                time.sleep(0.02)
                break
            self.output = (self.output + chunk)[-KEPT_BYTES:]

    def _look(self, reaper: int) -> End | None:
        now, record, moved, cpu = time.monotonic(), self.record, 0, 0.0
        for inner_pid, process in _descendants(reaper).items():
            with contextlib.suppress(psutil.Error, OSError, AttributeError):
                cpu += sum(process.cpu_times()[:2])
                if inner_pid in record.all("present"):
                    self._announced.add(process.pid)
                    self._note_memory(process.pid)
                elif process.name() == "sleep":  # A script that waits on purpose does not hang.
                    self._moved = now
                elif self.needs_observer and self._is_unobserved(process, now):
                    return "unobserved"
                counters = process.io_counters()
                moved += counters.read_chars + counters.write_chars + counters.read_bytes
        counts = [pulses[-1].calls for pulses in record.events["pulse"].values()], len(record.all("sign"))
        if counts != self._counts or abs(moved - self._bytes) > MOVED_BYTES:
            self._counts, self._bytes, self._moved = counts, moved, now
        if abs(cpu - self._cpu) > IDLE_SHARE * (now - self._looked):
            self._worked = now
        self._cpu, self._looked = cpu, now
        if self._stands_still(now):
            record.still_seconds = now - self._moved
            return "hung"
        if record.ranks_with("ended-early") and not self.to_end:
            self._epoch_cut = self._epoch_cut or now
            if now - self._epoch_cut > AFTER_THE_EPOCH_SECONDS and now - self._moved < 3 * LOOK_SECONDS:
                return "finished"
        return "out-of-time" if now - self.began > self.time_limit else None

    def _stands_still(self, now: float) -> bool:
        idle, steps = now - max(self._moved, self._worked), self.record.steps
        if not self.record.events["began"]:
            return idle > STARTING_FACTOR * self.patience
        slowest = max((timing.seconds for timing in self.record.all("timing")), default=0)
        patience = max(self.patience, 5 * slowest)
        return idle > patience or (steps > 1 and now - self._moved > BUSY_FACTOR * patience)

    def _note_memory(self, pid: int) -> None:
        self.memory.sample(pid)
        if self.memory.room:
            free, self.record.ram_total = self.memory.room
            self.record.ram_least_free = min(free, self.record.ram_least_free or free)

    def _is_unobserved(self, process: psutil.Process, now: float) -> bool:
        """A process that has torch without the observer would train on for hours."""
        if self.record.events["began"] and self._announced.intersection(parent.pid for parent in process.parents()):
            return False  # A worker, or a compiler's helper.
        if process.ppid() in self._announced and process.cmdline() == psutil.Process(process.ppid()).cmdline():
            return False  # A fork.
        if b"libtorch" not in Path(f"/proc/{process.pid}/maps").read_bytes():
            return False
        skips_it = {"-I", "-E", "-S"} & set(process.cmdline()[1:3])
        lacks_it = str(self.observation.scratch / "code") not in process.environ().get("PYTHONPATH", "")
        since = self._unannounced.setdefault(process.pid, now)
        return now - since > (BRIEF_SECONDS if skips_it or lacks_it else UNANNOUNCED_SECONDS)

    def _stacks(self, reaper: int) -> list[str]:
        """For each process of a rank: the user's innermost line, and the call that it waits in."""
        alive = _descendants(reaper)
        files = {
            file: tuple(map(int, file.name.split("-"))) for file in (self.observation.scratch / "stacks").iterdir()
        }
        ranks = {began[-1].pid: rank for rank, began in self.record.events["began"].items()}
        asked = sorted((ranks.get(pid, rank), pid, file) for file, (rank, pid) in files.items() if pid in alive)
        for _rank, pid, _file in asked:
            with contextlib.suppress(psutil.Error):
                alive[pid].send_signal(STACK_SIGNAL)
        time.sleep(0.5)
        described = []
        for rank, _pid, file in asked:
            frames = [f for f in frames_in(lines_of(file.read_text(errors="replace"))) if COPY not in f.path]
            own = [frame for frame in frames if frame.in_users_file]
            if frames and (own or not any("distributed/launcher" in frame.path for frame in frames)):
                shown = dict.fromkeys([*own[:1], *frames[:3][::-1]])
                described.append(_("rank {rank}: {stack}").format(rank=rank, stack=" → ".join(map(str, shown))))
        return list(dict.fromkeys(described))


def _descendants(pid: int) -> dict[int, psutil.Process]:
    """Map the id that each process knows itself by, which differs in a namespace, to that process."""
    found = {}
    with contextlib.suppress(psutil.Error):
        for process in psutil.Process(pid).children(recursive=True):
            with contextlib.suppress(OSError):
                ids = re.search(rb"^NSpid:(.*)", Path(f"/proc/{process.pid}/status").read_bytes(), re.MULTILINE)
                found[int(ids[1].split()[-1]) if ids else process.pid] = process
    return found
