"""Start a step of a workflow before its turn, and hold back all that it says and asks until then."""

import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from typing import Generic, TypeVar

from rocm_doctor.core.errors import stop_if_cancelled
from rocm_doctor.workflows.dialogue import Dialogue, Event, Question

Result = TypeVar("Result")
POLL_SECONDS = 0.05


class HeadStart(Generic[Result]):
    """A step that runs in the background from now on. It must change nothing without asking."""

    def __init__(self, step: Callable[[Dialogue], Result], dialogue: Dialogue) -> None:
        self._dialogue, self._cancel = dialogue, threading.Event()
        self._held: queue.SimpleQueue[Event | Question] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[bool] = queue.SimpleQueue()
        ask = self._ask_later if dialogue.ask else None
        self._thread = ThreadPoolExecutor(1)
        self._running: Future[Result] = self._thread.submit(
            step, replace(dialogue, on_event=self._held.put, ask=ask, cancel=self._cancel)
        )

    def _ask_later(self, question: Question) -> bool:
        self._held.put(question)
        answer = self._answers.get()
        stop_if_cancelled(self._cancel)
        return answer

    def finish(self) -> Result:
        """Pass on the step's events and questions, in their order and in the caller's thread, and return its result."""
        while not (self._running.done() and self._held.empty()):
            stop_if_cancelled(self._dialogue.cancel)
            try:
                held = self._held.get(timeout=POLL_SECONDS)
            except queue.Empty:
                continue
            if isinstance(held, Question):
                self._answers.put(bool(self._dialogue.ask and self._dialogue.ask(held)))
            else:
                self._dialogue.on_event(held)
        return self._running.result()

    def close(self) -> None:
        """Stop the step if it is still running, and wait until it has ended."""
        self._cancel.set()
        self._answers.put(False)
        self._thread.shutdown()
