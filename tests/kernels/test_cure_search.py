"""Faults injected into a real CPU torch are named, and cured where a cure exists."""

import os
import shlex
import subprocess

import pytest
from msgspec.structs import replace

from rocm_doctor.core.machine.case import Case
from rocm_doctor.in_target import cure_patches
from rocm_doctor.kernel_trials import candidates
from rocm_doctor.kernel_trials import plan as kernel_plan
from rocm_doctor.kernel_trials.candidates import table
from rocm_doctor.kernel_trials.plan import KernelOptions
from rocm_doctor.machine.diagnosis import Request, examine
from rocm_doctor.probes import trial_runs
from rocm_doctor.workflows.dialogue import Dialogue
from rocm_doctor.workflows.kernels import try_and_cure
from tests.support.kernels import injected, narrow_model

ABOVE_256 = "the math attention kernel for heads above 256"
OVERRIDE, ALLOCATOR = {"HSA_OVERRIDE_GFX_VERSION": "10.3.0"}, {"PYTORCH_HIP_ALLOC_CONF": "expandable_segments:True"}
# The fault, the user's variables, the trials to make, its finding, a trial that it fails, and the cure.
FAULTS = [
    ("wide_heads_wrong", {}, "attention", "attention-kernel-wrong", "attention-512-causal-93", ABOVE_256),
    ("wide_heads_nan_gradients", {}, "attention", "attention-kernel-nan", "attention-512-padded-93", ABOVE_256),
    ("wide_heads_wrong_gradients", {}, "attention", "attention-kernel-wrong", "attention-512-causal-7", ABOVE_256),
    ("short_causal_wrong", {}, "attention", "attention-kernel-wrong", "attention-256-causal-3", "math"),
    ("all_zero_attention", {}, "attention", "attention-kernel-wrong", "attention-256-sliding-69", "eager attention"),
    ("attention_crashes", {}, "attention", "attention-kernel-wrong", "attention-512-causal-17", ABOVE_256),
    ("thin_product_reads_past", {}, "lora", "kernel-wrong", "lora-128x512-rank-16", "TORCH_BLAS_PREFER_HIPBLASLT=0"),
    ("thin_product_wrong_in_bf16", {}, "lora", "kernel-wrong", "lora-128x512-rank-16", "rank 64 or less in fp32"),
    ("override_hangs", OVERRIDE, "activation", "kernel-wrong", "activation-256", "unset HSA_OVERRIDE_GFX_VERSION"),
    ("expandable_segments_corrupt", ALLOCATOR, "embedding", "kernel-wrong", "embedding-128", "unset PYTORCH_HIP"),
    ("activation_nan_in_bf16", {}, "activation", "kernel-wrong", "activation-256", "dtype fp16"),
    ("grouped_product_missing", {}, "experts", "op-missing-on-rocm", "experts-128x128", "one product for each expert"),
    ("fused_adamw_idle", {}, "optimizer", "kernel-wrong", "optimizer-fused", "without its fused kernel"),
    ("product_into_fp32_missing", {}, "loss", "op-missing-on-rocm", "loss-trl", "without a product into fp32"),
    ("mapped_copies_stall", {}, "loading", "weights-load-slowly", "weight-loading", "copied out of their file"),
]  # fmt: skip


@pytest.fixture
def tried(training_python, tmp_path, monkeypatch):
    """Only the trials of one kind are made, and the sound ones of a second, to spare the time."""

    def run(fault, variables, kind, curing=True):
        for name, value in (injected(tmp_path, fault) | variables).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setitem(trial_runs.PATIENCE_SECONDS, "cpu", 9 if "hangs" in fault else 60)
        if not curing:
            monkeypatch.setattr(candidates, "table", dict)
        case = examine(Request(python=str(training_python), model=str(narrow_model(tmp_path))))
        case = Case(replace(case.snapshot, gpus=()), case.tables, case.goal)

        def plan(*given, **named):
            whole = kernel_plan.plan_kernels(*given, **named)
            wanted = [r for r in whole.requests if r.kind in (kind, "norm")]
            return replace(whole, requests=tuple(r for r in wanted if "falls" in fault or "1024" not in r.id))

        monkeypatch.setattr("rocm_doctor.workflows.kernels.plan_kernels", plan)
        return try_and_cure(case, KernelOptions(device="cpu"), Dialogue())

    return run


@pytest.mark.slow
@pytest.mark.parametrize(("fault", "variables", "kind", "finding", "trial", "cure"), FAULTS, ids=[f[0] for f in FAULTS])
def test_a_fault_is_named_and_cured(tried, fault, variables, kind, finding, trial, cure):
    result = tried(fault, variables, kind)
    failed = {each.id: each.kind for each in result.trials if not each.passed}
    assert trial in failed and set(failed.values()) == {kind}
    assert [each.id for each in result.findings] == [finding]
    assert {way.trial for way in result.workarounds if cure in way.setting} == failed.keys()
    if fault.startswith("wide"):
        assert not [name for name in failed if "512" not in name]


@pytest.mark.slow
def test_with_no_cure_it_says_so_and_leaves_a_script_that_needs_nothing_of_ours(tried, tmp_path):
    result = tried("activation_gradient_wrong", {}, "activation")
    (finding,) = result.findings
    assert (finding.id, result.workarounds, result.passed) == ("kernel-wrong", (), False)
    assert "gradient of gate" in finding.evidence[0] and "No setting" in finding.fix.summary
    command = shlex.split(finding.fix.commands[-1])
    runs = [
        subprocess.run(
            command, env=os.environ | {"KERNEL_FAULTS": faults}, cwd=tmp_path, capture_output=True, text=True
        )
        for faults in ("activation_gradient_wrong", "")
    ]
    assert [(run.returncode, "'wrong'" in run.stdout) for run in runs] == [(1, True), (0, False)], runs[0].stderr


@pytest.mark.slow
def test_a_wrong_4bit_layer_is_named(tried):
    result = tried("four_bit_wrong_for_one_row", {}, "4bit", curing=False)
    assert ([finding.id for finding in result.findings], result.workarounds) == (["bnb-4bit-wrong"], ())


@pytest.mark.slow
def test_a_fault_that_does_not_recur_is_credited_to_no_cure(tried):
    result = tried("wrong_once", {}, "activation")
    assert not result.workarounds and "second time" in result.errors[0].fix.summary


@pytest.mark.slow
def test_a_fall_back_to_the_math_kernel_is_told_with_the_factor_of_its_cure(tried):
    result = tried("attention_falls_back", {}, "attention")
    (finding,) = result.findings
    assert (finding.id, finding.severity, result.passed) == ("attention-fallback", "warning", True)
    assert "AOTRITON_ENABLE_EXPERIMENTAL=1" in finding.fix.summary and "times as fast" in finding.fix.summary


def test_every_patch_of_the_table_exists():
    used = {row.patch[1] for row in table().values() if row.patch}
    assert used == {
        name for name, value in vars(cure_patches).items() if getattr(value, "__module__", "") == cure_patches.__name__
    }
