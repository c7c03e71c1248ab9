"""Run a child with a time limit, and leave nothing of it behind."""

import contextlib
import os
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Literal

import msgspec

from rocm_doctor.core.errors import stop_if_cancelled
from rocm_doctor.core.machine.snapshot import State

KEPT_BYTES = 4 << 20


class Outcome(msgspec.Struct, frozen=True):
    state: State
    returncode: int | None = None
    stdout: str = ""
    stderr: str = ""

    @property
    def signal(self) -> str | None:
        if self.returncode is None or self.returncode >= 0:
            return None
        return next((known.name for known in signal.Signals if known == -self.returncode), str(-self.returncode))


def run(
    command: Sequence[str],
    timeout: float,
    *,
    env: Mapping[str, str] | None = None,
    cwd: str | None = None,
    on_line: Callable[[Literal["stdout", "stderr"], str], None] | None = None,
    give_up: Callable[[], bool] = lambda: False,
    cancel: threading.Event | None = None,
) -> Outcome:
    """Run a command, and return the last KEPT_BYTES of each stream. `cancel` kills it and raises Cancelled.

    `give_up` is asked many times a second, and brings the time limit forward.
    """
    try:
        child = subprocess.Popen(
            command, env=env, cwd=cwd, start_new_session=True,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.PIPE,
        )  # fmt: skip
    except OSError as error:
        return Outcome("unstartable", stderr=error.strerror or str(error))
    assert child.stdout and child.stderr
    deadline = time.monotonic() + timeout
    kept = {"stdout": b"", "stderr": b""}
    unfinished = dict(kept)
    try:
        with selectors.DefaultSelector() as selector, child.stdout, child.stderr:
            selector.register(child.stdout, selectors.EVENT_READ, "stdout")
            selector.register(child.stderr, selectors.EVENT_READ, "stderr")
            while (selector.get_map() or child.poll() is None) and time.monotonic() < deadline:
                stop_if_cancelled(cancel)
                if give_up():
                    break
                exited = child.poll() is not None
                ready = selector.select(0.05 if selector.get_map() else 0.001)
                if exited and not ready:
                    break  # Only something that it left behind still holds the pipes.
                for key, _events in ready:
                    chunk = os.read(key.fd, 1 << 16)
                    if not chunk:
                        selector.unregister(key.fileobj)
                    kept[key.data] = (kept[key.data] + chunk)[-KEPT_BYTES:]
                    if on_line:
                        *lines, unfinished[key.data] = (unfinished[key.data] + chunk)[-KEPT_BYTES:].split(b"\n")
                        for line in lines:
                            on_line(key.data, line.decode(errors="replace"))
            code = child.poll()
    finally:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(child.pid, signal.SIGKILL)
        # A process stuck in the GPU driver survives even SIGKILL; do not wait for it.
        with contextlib.suppress(subprocess.TimeoutExpired):
            child.wait(0.5)
    state: State = "timeout" if code is None else "ok" if code == 0 else "killed" if code < 0 else "failed"
    return Outcome(state, code, kept["stdout"].decode(errors="replace"), kept["stderr"].decode(errors="replace"))
