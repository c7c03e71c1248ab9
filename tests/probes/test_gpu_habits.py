"""Trials on simulated GPUs that behave as their sources say: what is sound passes, and what is wrong does not."""

import json
import os
import shutil

import pytest
from msgspec.structs import replace

from rocm_doctor.core.models.architecture import architecture_of
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.kernel_trials.candidates import candidates
from rocm_doctor.models.goals import load_goal
from rocm_doctor.probes.live import gpu_jobs
from rocm_doctor.probes.trial_plan import TrialRequest, hub_trials, model_trials, on
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.tables.matrix import load_tables
from tests.support import kernel_faults, stand_in_gpu
from tests.support.kernels import NARROW
from tests.support.machines import live

pytestmark = pytest.mark.slow

SITE = """
import os, kernel_faults, stand_in_gpu

def prepare(execute, torch):
    stand_in_gpu.with_gpus(execute, torch)
    for name in os.environ["KERNEL_FAULTS"].split():
        getattr(kernel_faults, name)(torch)

stand_in_gpu.AroundImport("torch", prepare)
stand_in_gpu.AroundImport("bitsandbytes", stand_in_gpu.without_gpus)
"""
ACTIVATION = """
import torch

class GeluTanh(torch.nn.Module):
    def forward(self, x):
        return torch.nn.functional.gelu(x, approximate="tanh") * {factor}
"""
GEMMA = load_goal(None, None, load_tables()).architecture
LLAMA = architecture_of({**NARROW, "model_type": "llama"})
MI210, MI300 = "cuda:0", "cuda:1"


@pytest.fixture(scope="module")
def tried(training_python, tmp_path_factory):
    folder = tmp_path_factory.getbasetemp()
    (site := folder / "gpu-habits").mkdir(exist_ok=True)
    (site / "sitecustomize.py").write_text(SITE)
    for module in (kernel_faults, stand_in_gpu):
        shutil.copy(module.__file__, site)
    gpus = {"PYTHONPATH": str(site), "STAND_IN_GPUS": "gfx90a,gfx942", "HF_HOME": str(site / "hf")}

    def run(requests, *faults, cures=(), **variables):
        env = os.environ | stand_in_gpu.variables(folder) | gpus | {"KERNEL_FAULTS": " ".join(faults)} | variables
        return TrialRunner(TaskRunner(str(training_python), env)).run(requests, cures)

    return run


def results(found):
    return {trial.id: trial.result for trial in found.trials}


def not_ok(found):
    return {trial.id: (trial.result, trial.error, trial.detail) for trial in found.trials if trial.result != "ok"}


def quick(*kinds):
    return [request for request in model_trials(GEMMA, []) if request.quick and request.kind in kinds]


def test_an_mi210_passes_in_fp16_and_the_same_numbers_fail_on_another_gpu(tried):
    narrow = replace(architecture_of(NARROW), vocab_size=GEMMA.vocab_size)  # Its size makes the denormals.
    others = [r for r in model_trials(narrow, ["bitsandbytes"]) if r.kind in ("loss", "4bit")]
    others += [
        r for r in model_trials(narrow, []) if r.id in ("batched-product-and-softmax", "attention-256-causal-93")
    ]
    products = quick("matmul", "lora")
    requests = on([*products, *others], "fp16", MI210) + on(products, "fp16", MI300, "-elsewhere")
    failed = not_ok(tried(requests, "mi200_products"))
    assert failed.keys() == {f"{r.id}-elsewhere" for r in products if r.shape["tokens"] > 1}, failed


def test_an_mi210_passes_where_a_variable_puts_the_forward_pass_in_bf16_too(tried):
    requests = on(quick("matmul", "lora"), "fp16", MI210)
    assert not_ok(tried(requests, "mi200_products", ROCBLAS_INTERNAL_FP16_ALT_IMPL="1")) == {}


def test_wrong_kernels_are_still_caught_on_an_mi210(tried):
    faults = ("product_slightly_wrong", "thin_product_gradient_wrong", "wide_heads_wrong_gradients")
    requests = quick("matmul", "lora", "attention")
    found = results(tried(on(requests, "fp16", MI210), "mi200_products", *faults))
    assert found == {r.id: "ok" if r.id.startswith("attention-256") else "wrong" for r in requests}


@pytest.mark.parametrize(("habit", "result"), [("empty_rows_not_zero", "ok"), ("empty_rows_nan", "nan")])
def test_a_wholly_masked_row_may_hold_anything_finite(tried, habit, result):
    requests = [r for r in model_trials(architecture_of(NARROW), []) if r.id.endswith("padded-93")]
    found = results(tried(on(requests, "bf16", MI300), habit))
    assert found == {r.id: result if "left" in r.id else "ok" for r in requests} and len(found) == 4


def test_a_count_of_0_before_initialisation_hides_no_gpu(tried):
    found = tried([TrialRequest("devices", "torch")], "amdsmi_counts_none")
    assert ([gpu.gfx for gpu in found.devices], found.uncounted) == (["gfx90a", "gfx942"], True)


def test_the_fixture_holds_the_trials_that_a_probe_reports(tried):
    fixture = live()
    (job,) = gpu_jobs(fixture.devices, model_trials(GEMMA, []))
    found = tried([TrialRequest("import", "torch"), TrialRequest("devices", "torch"), *job], "mi200_products")
    real, made_up = ([(t.id, t.kind, t.subject, t.device, t.result) for t in each.trials] for each in (found, fixture))
    assert (real, found.uncounted) == (made_up, fixture.uncounted)


def test_a_hub_kernel_is_tried_once_it_is_here_and_a_wrong_one_is_cured(tried, tmp_path):
    def kernel(name, factor):
        (folder := tmp_path / name).mkdir()
        (folder / "__init__.py").write_text("from . import layers\n")
        (folder / "layers.py").write_text(ACTIVATION.format(factor=factor))
        metadata = {"name": "activation", "id": name, "version": 2, "license": "MIT", "python-depends": []}
        (folder / "metadata.json").write_text(json.dumps(metadata | {"backend": {"type": "rocm"}}))
        return {"LOCAL_KERNELS": f"kernels-community/activation={folder}"}

    (activation,), wrong = on(hub_trials(GEMMA), "bf16", MI300), kernel("wrong", 1.1)
    requests = [activation, *on(hub_trials(LLAMA)[1:], "bf16", MI300)]
    sound, *unfetched = tried(requests, **kernel("sound", 1)).trials
    assert [trial.result for trial in (sound, *unfetched)] == ["ok", "skipped", "skipped"], sound
    assert all("USE_HUB_KERNELS=0" in t.detail and "kernels-community/" in t.detail for t in unfetched)
    assert results(tried([activation], **wrong)) == {"activation-hub": "wrong"}
    assert not_ok(tried(requests, cures=[next(candidates(activation, {}, 0))], **wrong)) == {}
