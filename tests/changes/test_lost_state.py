"""A state folder that is lost, and the numbers of changes."""

import errno
import os
import shlex
import shutil

import pytest

from rocm_doctor.changes.actions.set_startup import SetStartup
from rocm_doctor.changes.actions.write_file import WriteFile
from rocm_doctor.changes.store import Store
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.core.machine.snapshot import Cure
from rocm_doctor.environment.environment import Environment
from tests.support.stand_ins import GOOD_STACK, ROCM_TORCH, doctor, tree

MARK = ".rocm-doctor.json"


def wipe():
    shutil.rmtree(os.environ["XDG_STATE_HOME"])


def change(env, action=None, fails=False):
    with transaction(Environment.find(env.folder), "test") as current:
        current.apply([action or WriteFile(env.folder / "file", os.urandom(4).hex())])
        if fails:
            current.revert()
    return current.journal.id


@pytest.fixture
def no_attributes(monkeypatch):
    def unsupported(*arguments):
        raise OSError(errno.ENOTSUP, os.strerror(errno.ENOTSUP))

    monkeypatch.setattr(os, "setxattr", unsupported)


def test_the_loss_is_reported_with_a_command_that_takes_out_all_that_we_set(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    before, cure = tree(env.folder), Cure(name="some-cure", setting="A=1", new={"A": "1"})
    change(env, SetStartup({"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, guard=["torch==2.13.0"], cures=[cure]))
    wipe()
    refused = env.run("undo", "--yes")
    assert refused.status == 1 and "is lost" in refused.err and "nothing to undo" not in refused.out
    assert "is lost" in env.run("history").out and env.run("history", "--json").json["lost"]
    assert "is lost" in env.fix().err
    assert "is lost" in env.run("check", "--static").err

    assert doctor(*shlex.split(refused.err.splitlines()[-1])[1:]).status == 0
    assert {path: entry for path, entry in tree(env.folder).items() if path != MARK} == before
    assert env.run("history", "--prune", "--yes").status == 0
    assert tree(env.folder) == before and "is lost" not in env.run("history").out


def test_journals_that_are_gone_from_their_folder_are_lost_too(environment):
    env = environment()
    change(env)
    shutil.rmtree(Store.of(Environment.find(env.folder)).folder / "1")
    assert "is lost" in env.run("undo", "--yes").err and change(env) == 2


@pytest.mark.parametrize("attributes", [True, False])
def test_the_number_of_a_lost_change_takes_back_no_other(environment, request, attributes):
    env = environment()
    if not attributes:  # As after a release that kept no number.
        request.getfixturevalue("no_attributes")
    numbers = [change(env), change(env)]
    for _loss in range(2):
        wipe()
        numbers.append(change(env))
    after = tree(env.folder)
    assert numbers == sorted(set(numbers))
    assert "is lost" in env.run("undo", "1", "--yes", "--force").err and tree(env.folder) == after
    assert env.run("undo", "--yes", "--json").json["undone"]["id"] == numbers[-1]


def test_no_number_returns_after_a_rollback_an_undo_a_prune_or_a_new_environment(environment, no_attributes):
    env = environment()
    numbers = [change(env, fails=True), change(env)]
    env.run("undo", "--yes")
    numbers.append(change(env))
    env.run("history", "--prune", "--yes")
    numbers.append(change(env))
    shutil.rmtree(env.folder)
    numbers.append(change(env.create(env.folder, env.world)))
    assert numbers == [1, 2, 3, 4, 5]


def test_an_environment_that_is_as_it_was_still_knows_its_last_number(environment):
    env = environment()
    try:
        os.setxattr(env.folder, "user.trial", b"")
    except OSError:
        pytest.skip("This file system has no extended attributes.")
    before, first = tree(env.folder), change(env)
    env.run("undo", "--yes")
    wipe()
    assert tree(env.folder) == before and change(env) == first + 1
