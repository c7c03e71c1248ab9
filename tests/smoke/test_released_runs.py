"""Run folders of earlier releases still open."""

import json

import pytest

from rocm_doctor.smoke_run.outputs.saved_run import load_record
from rocm_doctor.smoke_run.plan import SmokeOptions
from rocm_doctor.smoke_run.result import result_of
from rocm_doctor.smoke_run.saved_evaluation import evaluate_again
from tests.smoke.support import gates_with, released_run


@pytest.fixture(params=["920bbd1", "04e2b47"])
def folder(request, tmp_path):
    return released_run(request.param, tmp_path)


def test_its_record_is_judged_as_it_was(folder):
    then, now = json.loads((folder / "result.json").read_text()), result_of(load_record(folder))
    assert now.passed and gates_with("passed", now) == [gate["id"] for gate in then["gates"]]
    assert now.after.loss == pytest.approx(then["after"]["loss"], abs=1e-4)
    assert now.training.steps == then["training"]["steps"]


@pytest.mark.slow
def test_its_adapter_is_evaluated_again_and_its_script_is_left_alone(folder, cpu_machine):
    then, script = json.loads((folder / "result.json").read_text()), (folder / "train.py").read_bytes()
    now = evaluate_again(folder, SmokeOptions(), cpu_machine)
    assert now.passed and "adapter-reloads" in gates_with("passed", now)
    assert now.after.loss == pytest.approx(then["after"]["loss"], rel=1e-3)
    assert (folder / "train.py").read_bytes() == script
