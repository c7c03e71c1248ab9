"""A step that starts before its turn is heard only in its turn, and can be dropped."""

import threading
from contextlib import closing

import pytest

from rocm_doctor.core.errors import Cancelled, DoctorError
from rocm_doctor.workflows.dialogue import Dialogue, Progress, Question
from rocm_doctor.workflows.head_start import HeadStart

QUESTION = Question("download", "Download it?")


def test_events_and_questions_wait_for_its_turn_and_come_in_order_in_the_callers_thread():
    heard, begun = [], threading.Event()

    def hear(event):
        heard.append((event, threading.current_thread()))
        return True

    def step(dialogue):
        dialogue.progress("first")
        begun.set()
        answer = dialogue.ask(QUESTION)
        dialogue.progress("last")
        return answer

    with closing(HeadStart(step, Dialogue(on_event=hear, ask=hear))) as early:
        assert begun.wait(60) and not heard
        assert early.finish() is True
    assert heard == [(event, threading.current_thread()) for event in (Progress("first"), QUESTION, Progress("last"))]


def test_a_dropped_step_is_never_heard_and_does_not_go_on_after_its_question():
    heard = []
    HeadStart(lambda step: heard.append(step.ask(QUESTION)), Dialogue(on_event=heard.append, ask=heard.append)).close()
    assert not heard


def test_cancelling_the_workflow_ends_the_step():
    cancel, ended = threading.Event(), []
    cancel.set()
    early = HeadStart(lambda dialogue: ended.append(dialogue.cancel.wait(60)), Dialogue(cancel=cancel))
    with pytest.raises(Cancelled), closing(early):
        early.finish()
    assert ended == [True]


def test_its_error_is_raised_in_its_turn():
    def step(dialogue):
        raise DoctorError("no room")

    with closing(HeadStart(step, Dialogue())) as early, pytest.raises(DoctorError, match="no room"):
        early.finish()
