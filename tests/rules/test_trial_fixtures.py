"""What passed trials say in a report, from fixtures that hold only what a probe makes."""

from typing import get_args

import msgspec
import pytest
from msgspec.structs import replace

from rocm_doctor.core.machine.snapshot import Snapshot, Trial, TrialKind
from rocm_doctor.rules.machine import live_rules
from tests.support.machines import diagnosis_of, gpu, live, machine

OLD_DRIVER = {"version": "6.3.6"}


def trial(kind, subject="fp16", device="cuda:0", **more):
    return Trial(kind=kind, subject=subject, device=device, **more)


def severities(snapshot):
    return {finding.id: finding.severity for finding in diagnosis_of(snapshot).report.findings}


@pytest.mark.parametrize(
    "invented",
    [
        trial("backward"),
        trial("optimizer"),
        trial("matmul", "int8"),
        trial("matmul", device="cuda:1"),
        trial("attention", id="attention-3-causal-93"),
        trial("import", "trl", ""),
    ],
)
def test_the_fixture_refuses_a_trial_that_check_never_makes(invented):
    with pytest.raises(ValueError, match="no probe makes"):
        live(invented)


def test_every_kind_that_decides_a_precision_is_made_today_or_was_by_a_release():
    assert set(live_rules.COMPUTE) - {each.kind for each in live().trials} == {"backward"} <= set(get_args(TrialKind))


@pytest.mark.parametrize(
    ("found", "tested"),
    [
        (live(), ("bf16", "fp16", "fp32")),
        (live(trial("lora", result="nan")), ("bf16", "fp32")),
        (replace(live(), trials=tuple(t for t in live().trials if t.subject != "bf16")), ("fp16", "fp32")),
        (replace(live(), trials=tuple(replace(t, result="skipped") if t.id else t for t in live().trials)), ()),
        (live(devices=0), ()),
        (None, ()),
    ],
)
def test_a_precision_is_called_tested_only_where_its_trials_passed(found, tested):
    assert live_rules.tested_precisions(diagnosis_of(machine(live=found)).case) == tested


def test_an_igpu_that_fails_leaves_the_driver_a_note():
    gpus, found = (gpu(), gpu("gfx1036", 2, node=2)), live(trial("matmul", device="cuda:1", result="hung"), devices=2)
    assert severities(machine(gpus=gpus, driver=OLD_DRIVER, live=found))["driver-mismatch"] == "info"


@pytest.mark.parametrize(
    ("result", "expected"),
    [("ok", {"driver-mismatch": "info"}), ("nan", {"driver-mismatch": "warning", "nan-precision": "warning"})],
)
def test_the_trials_of_0_1_0_are_still_read_and_judged(result, expected):
    document = msgspec.to_builtins(machine(driver=OLD_DRIVER))
    steps = [{"kind": kind, "subject": "fp16", "device": "cuda:0"} for kind in ("matmul", "attention", "backward")]
    document["live"] = {"devices": [{}], "trials": [*steps[:2], steps[2] | {"result": result}]}
    assert severities(msgspec.convert(document, Snapshot)).items() >= expected.items()
