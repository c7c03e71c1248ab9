"""`heal` tries the precision that it will train in, repeats no import, and overlaps only what it safely can."""

import threading

import pytest
from msgspec.structs import replace

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.machine.snapshot import Live, Trial
from rocm_doctor.core.text import GIB
from rocm_doctor.kernel_trials.plan import NothingToTry, plan_kernels
from rocm_doctor.kernel_trials.result import KernelResult
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.smoke_run.plan import SmokeOptions
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows import heal_proof
from rocm_doctor.workflows.dialogue import Dialogue
from tests.support.machines import diagnosis_of, live, machine

CPU = SmokeOptions(device="cpu")
SOUND = KernelResult(model="", device="cpu", dtype="fp32", trials=())


class BrokenTorch:
    """A runner whose child crashes as it imports torch."""

    def run(self, requests, **options):
        return Live(trials=(Trial(kind="import", subject="torch", result="crashed"),))


def planned(snapshot, options):
    diagnosis = diagnosis_of(snapshot)
    return plan_kernels(diagnosis.case, heal_proof.kernel_options(diagnosis, options), BrokenTorch())


@pytest.mark.parametrize(
    ("options", "device", "dtype"),
    [(CPU, "cpu", "fp32"), (replace(CPU, dtype="bf16"), "cpu", "bf16"), (SmokeOptions(), "cuda", "bf16")],
)
def test_every_trial_is_planned_in_the_precision_of_the_training_with_no_further_import(options, device, dtype):
    plan = planned(machine(live=live()), options)
    assert (plan.device, plan.dtype) == (device, dtype)
    tried = {request.id for request in plan.requests if request.subject == dtype}
    assert {"attention-512-causal-1024", "projection-1536x262144-logits", "loss-trl"} <= tried


@pytest.mark.parametrize("seen", [None, live(Trial(kind="devices", subject="torch", result="hung"))])
def test_a_torch_that_the_diagnosis_has_not_proven_is_imported_first(seen):
    with pytest.raises(NothingToTry, match="torch does not work here"):
        planned(machine(live=seen), SmokeOptions())


@pytest.mark.parametrize(
    ("snapshot", "options", "overlaps"),
    [
        (machine(), CPU, True),
        (machine(gpus=(), driver={"kfd": "missing"}), SmokeOptions(), True),
        (machine(), SmokeOptions(), False),
        (machine(system={"cgroup_limit_bytes": 4 * GIB}), CPU, False),
        (machine(without=["peft"]), CPU, False),
        (machine(), replace(CPU, model="google/gemma-4-E2B-it"), False),
        (machine(), replace(CPU, budget=30), False),
    ],
)
def test_only_the_default_run_on_a_roomy_cpu_begins_beside_the_trials(snapshot, options, overlaps):
    assert heal_proof.can_train_beside_the_trials(diagnosis_of(snapshot), options) == overlaps


@pytest.mark.parametrize(
    ("kernels", "counted"),
    [
        (SOUND, "beside the trials"),
        (replace(SOUND, transaction=1), "after the cure"),
        (replace(SOUND, findings=(Finding("attention-wrong", "error", ""),)), None),
    ],
)
def test_a_run_that_began_beside_the_trials_counts_only_if_they_passed_unaided(monkeypatch, kernels, counted):
    first, cured, begun = diagnosis_of(machine()), diagnosis_of(machine()), threading.Event()

    def prove(request, diagnosis, *others):
        begun.set()
        return "after the cure" if diagnosis is cured else "beside the trials"

    def try_and_cure(*given, **named):
        assert begun.wait(60)
        return kernels

    monkeypatch.setattr(heal_proof, "prove", prove)
    monkeypatch.setattr(heal_proof, "try_and_cure", try_and_cure)
    monkeypatch.setattr(heal_proof, "diagnose", lambda *given, **named: cured)
    assert heal_proof.try_and_prove(Request(), first, CPU, Mirrors(), Dialogue()).smoke == counted
