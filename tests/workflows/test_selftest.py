import json
import os

import pytest

from rocm_doctor.smoke_run import training
from rocm_doctor.workflows import selftest as workflow
from rocm_doctor.workflows.dialogue import Consent, Dialogue
from tests.support.command import doctor
from tests.support.machines import diagnosis_of, gpu, machine


@pytest.mark.slow
def test_every_hardware_test_runs_and_the_result_is_redacted(training_python, tmp_path):
    home = {"HOME": str(training_python.parents[2])}
    run = doctor("selftest", tmp_path / "result.json", "--device", "cpu", "--python", training_python, env=home)
    text = (tmp_path / "result.json").read_text()
    tests = {test["name"]: test["passed"] for test in json.loads(text)["tests"]}
    assert (run.returncode, tests) == (0, dict.fromkeys(["kernels fp32", "smoke", "rehearse", "explain"], True)), run
    assert str(training_python) not in text and os.listdir(os.environ["XDG_STATE_HOME"]) == []


def test_it_never_passes_for_a_gpu_that_is_not_there_and_replaces_no_file(tmp_path):
    (tmp_path / "mine.json").write_text("mine")
    assert doctor("selftest", tmp_path / "mine.json").returncode == 2
    if not os.path.exists("/dev/kfd"):
        assert doctor("selftest", tmp_path / "new.json").returncode == 1 and not (tmp_path / "new.json").exists()


@pytest.mark.parametrize(("gib", "skipped"), [(24, False), (2, True)])
def test_a_gpu_trains_the_real_shapes_where_they_fit(monkeypatch, gib, skipped):
    models, events = [], []
    monkeypatch.setattr(workflow, "diagnose", lambda *_, **__: diagnosis_of(machine(gpus=(gpu("gfx1100", gib),))))
    for other in ("try_and_cure", "prove", "_out_of_memory"):
        monkeypatch.setattr(workflow, other, lambda *_: None)
    monkeypatch.setattr(training, "attempt_once", lambda record, *_: models.append(record.job.shapes["text_config"]))
    result = workflow.selftest(None, "auto", Dialogue(Consent(), on_event=events.append))
    assert [model["hidden_size"] for model in models] == ([] if skipped else [1536])
    assert ("smoke at real shapes" not in [test.name for test in result.tests]) == skipped
    assert any("No Gemma 4 fits" in repr(event) for event in events) == skipped
