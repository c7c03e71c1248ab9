"""Plain training loops of many shapes, without torch. `step()` stands for a backward pass and an optimizer's step.

test_fast_forward.py runs this under the observer. It prints what each loop noted, and how many steps it made.
"""

import contextlib
import itertools
import json
import sys
import time
import types

from _rocm_doctor_task.in_target.observer.job_state import job
from _rocm_doctor_task.in_target.observer.shortening import plain_loops

notes = []
made = [0]
note = notes.append


def step():
    job.note_pass()
    if not job.passes:
        job.begin()
    job.passes += 1
    made[0] += 1
    job.end_step()


def stream():
    note("opened")
    yield from itertools.count()


def last_in_a_function(rounds=100_000):
    for n in range(rounds):
        step()
        if (n + 1) % 500 == 0:
            note(n)


def with_else_and_finally():
    try:
        with contextlib.ExitStack() as stack:
            stack.callback(note, "exit")
            for _ in range(100_000):
                step()
            else:
                note("else")
    finally:
        note("finally")


def epochs():
    for epoch in range(3000):
        for _batch in [0]:
            step()
        if epoch % 1000 == 999:
            note(f"rare {epoch}")
        elif epoch % 100 == 99:
            note(f"usual {epoch}")
    note(f"after {epoch}")


def branches_before_the_batches():
    for epoch in range(60):
        if epoch == 30:
            note("unfrozen")
        if epoch in (40, 50):
            note("decayed")
        if epoch == 70:
            note("never")
        for _batch in range(1000):
            step()
    note(epoch)


def streamed():
    for number, _row in enumerate(
        stream(),
        1,
    ):
        step()
        if number in (700, 900):
            note(number)
    note("after")


def counted_while():
    done, limit = 0, 50_000
    while done < limit:
        step()
        done += 1
        if done % 1000 == 0:
            note(done)
        if done % 10**9 == 0:
            note("switched off")
    note(f"after {done}")


def endless_with_break():
    state = types.SimpleNamespace(global_step=0)
    while True:
        for _row in itertools.cycle("ab"):
            step()
            state.global_step += 1
            if state.global_step >= 7000:
                note("last")
                break
        if state.global_step >= 7000:
            break
    note(state.global_step)


def by_the_clock():
    began = time.time()
    while time.time() - began < 3600:
        step()
    note(began > 0)


def guarded_by_continue():
    for n in range(1, 2001):
        step()
        if n % 400:
            continue
        note(n)


def rate(it):
    if it < 100:
        return it / 100
    if it > 5000:
        return 0
    assert 0 <= (it - 100) / 4900 <= 1
    return 1


def save_if_due(step, every):
    due = step % every == 0
    if step and due:
        note(step)


def in_helpers():
    for n in range(9000):
        rate(n)
        save_if_due(n, 250)
        for _part in range(4):
            pass
        step()


def reads_its_history():
    losses = []
    for epoch in range(500):
        step()
        losses.append(1)
        if epoch == 100:
            note(losses[epoch])


def checks_itself():
    failures = 0
    for n in range(9000):
        step()
        if n > 1000:
            raise RuntimeError("A branch that only fails is no checkpoint.")
        if made[0] < 0:
            failures += 1
        if failures > 5:
            note("gave up")
        if n == 500:
            break


def folds():
    for fold in range(3):
        plain_loops.note_optimizer()
        for _ in range(1000):
            step()
        note(fold)


def one_after_another():
    for _ in range(1000):
        step()
    for _ in range(4):
        step()
    for _ in range(1000):
        step()


def optimizer_for_each_step():
    for _ in range(100_000):
        plain_loops.note_optimizer()
        step()


def steps_in_a_generator():
    def steps():
        for n in range(5000):
            step()
            yield n

    for _n in steps():
        pass
    note("after")


def short_enough():
    for n in range(7):
        step()
        note(n)


def in_a_closure(limit=9000):
    def train():
        for n in range(limit):
            step()
            last = n
        note((last, limit))

    train()


def numbered_beforehand():
    batches = enumerate(itertools.repeat(0))
    for i, _batch in batches:
        step()
        if i == 800:
            note(i)


class Progress:
    step = property(lambda self: made[0])


def counter_is_a_property():
    progress = Progress()
    while progress.step < 9000:
        step()
        if progress.step % 500 == 0:
            note("cannot be reached")


def noted(loop):
    notes.clear()
    made[0] = 0
    loop()
    job.end_training()
    return [notes[:], made[0]]


def run(names, loops):
    sys.modules["torch"] = types.SimpleNamespace(distributed=types.SimpleNamespace(is_available=bool))
    plain_loops.install()
    print(json.dumps({name: noted(loops[name]) for name in names}), flush=True)


if __name__ == "__main__":
    run(sys.argv[1:], globals())
    for _ in range(10**6):
        step()
    if sys.version_info >= (3, 9):  # noqa: UP036
        for _ in range(10**6): step()  # fmt: skip  # noqa: E701
    while True:
        plain_loops.RUN_ON_SECONDS = 0
        step()
