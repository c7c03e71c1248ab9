"""Kill a change at many points, recover each time, and print what state was left. Run as a script by the tests.

It forks for each kill, after all the imports. The product has no hook for this: the kill comes from
an audit hook that counts the operations on files, or from a timer that it starts.
"""

import errno
import itertools
import json
import multiprocessing
import os
import random
import signal
import sys
from pathlib import Path

import rocm_doctor.cli.fix_command  # noqa: F401
from rocm_doctor.changes.action import Moves
from rocm_doctor.changes.actions.write_file import WriteFile
from rocm_doctor.changes.store import interrupted
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.environment.environment import Environment
from rocm_doctor.workflows import undo
from rocm_doctor.workflows.dialogue import Consent, Dialogue
from tests.support.stand_ins import doctor, tree

AGREED = Dialogue(Consent(yes=True))
RANDOM_KILLS = 6
FILE_OPERATIONS = {"os.rename", "os.remove", "os.rmdir", "os.mkdir", "shutil.copyfile", "os.chmod"}


def separate_file_systems(prefix):
    """Renaming into or out of the environment fails as it does between two mounts."""
    rename = os.rename

    def across(source, destination):
        if Path(source).is_relative_to(prefix) != Path(destination).is_relative_to(prefix):
            raise OSError(errno.EXDEV, os.strerror(errno.EXDEV))
        rename(source, destination)

    os.rename = across


def killed(work, counts, at=None, delay=0):
    """Run `work` in a child, and return whether it was killed, and how many operations that `counts` it had begun.

    The kill comes before the one numbered `at`; with a `delay`, that much later, but before the next one.
    """
    begun = multiprocessing.RawValue("i")
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL, -signal.SIGALRM)
        return status != 0, begun.value

    def hook(event, arguments):
        if not counts(event, arguments):
            return
        if begun.value == at and delay:
            signal.setitimer(signal.ITIMER_REAL, delay)  # Nothing handles SIGALRM, so it ends the process as SIGKILL.
        elif at is not None and begun.value >= at:
            os.kill(os.getpid(), signal.SIGKILL)
        begun.value += 1

    sys.addaudithook(hook)
    try:
        work()
    except BaseException:
        sys.excepthook(*sys.exc_info())
        os._exit(1)
    os._exit(0)


def any_operation(event, arguments):
    return event in FILE_OPERATIONS


def operation_or_child(event, arguments):
    return event in FILE_OPERATIONS or event == "subprocess.Popen"


def journal_write(event, arguments):
    return event == "os.rename" and os.path.basename(arguments[1]) in ("journal.json", "unfinished")


class SwapFolder:
    def stage(self, environment, stage):
        (stage / "new/deep").mkdir(parents=True)
        (stage / "new/deep/file").write_text("new")
        return Moves([environment.prefix / "gone"], {environment.prefix / "folder": stage / "new"})

    def failure(self, environment):
        return None


def small_change(environment):
    with transaction(environment, "test") as current:
        current.apply([SwapFolder()])
        current.apply([WriteFile(environment.prefix / "file", "second round")])


def take_back(environment):
    return undo.undo(environment, None, "refuse", AGREED)


def contents(prefix):
    """The mark names a folder whose name is random."""
    return {path: entry for path, entry in tree(prefix).items() if path != ".rocm-doctor.json"}


def main(scenario, crossing, prefix, *words):
    prefix = Path(prefix)
    python = Environment.find(prefix)
    Environment.afresh = (lambda self: self) if not words else Environment.afresh  # Saves a process for each kill.
    if crossing == "exdev":
        separate_file_systems(prefix)
    change = (lambda: doctor(*words)) if words else (lambda: small_change(python))
    old = tree(prefix)
    killed(change, any_operation)
    new = contents(prefix)
    take_back(python)
    assert old == tree(prefix) != new

    def state_after_recovery():
        reported = interrupted(python)
        assert reported or contents(prefix) in (old, new), "half a change that a reading command would not report"
        undo.recover(python, AGREED)
        found = "old" if tree(prefix) == old else "new" if contents(prefix) == new else "mixed"
        take_back(python)
        assert tree(prefix) == old
        undo.prune(python, 0, AGREED)
        return f"{found}, recovered" if reported else found

    states = []
    if scenario == "random":
        chance, operations = random.Random(crossing), killed(change, operation_or_child)[1]
        state_after_recovery()
        for part in range(RANDOM_KILLS):  # One in each part of the run.
            at = int((part + chance.random()) / RANDOM_KILLS * (operations - 1))
            assert killed(change, operation_or_child, at, delay=10 ** chance.uniform(-5, -2))[0], "no kill landed"
            states.append(state_after_recovery())
    else:
        for at in itertools.count():
            if scenario == "undo":
                change()
            work = (lambda: take_back(python)) if scenario == "undo" else change
            cut_short, _begun = killed(work, journal_write if words else any_operation, at)
            states.append(state_after_recovery())
            if not cut_short:
                break
    print(json.dumps(states))


if __name__ == "__main__":
    main(*sys.argv[1:])
