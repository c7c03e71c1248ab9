"""On a small card, parts of Gemma 4 stay in RAM. The machines and the training child are simulated."""

import json

import pytest

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.models.memory_estimate import estimate
from rocm_doctor.core.models.recipe import TINY
from rocm_doctor.core.text import GIB
from rocm_doctor.models.sizes import measure
from rocm_doctor.recipes.trainer.protocol import Agreement, Failure
from rocm_doctor.smoke_run import run_findings, training
from rocm_doctor.smoke_run.outputs.run_folder import start_record
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.smoke_run.run import run_smoke
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.tables.recipes import load_recipe
from tests.files.test_jobs import written
from tests.machine.test_ticks import LOAD, report_of
from tests.smoke.support import write_files
from tests.support.machines import diagnosis_of, extension, gpu, machine

E2B, E4B = "google/gemma-4-E2B-it", "google/gemma-4-E4B-it"
BNB = [extension("bitsandbytes", "0.50.2", libraries=("libbitsandbytes_rocm72.so",))]
WHOLE, IN_RAM, FOUR_BITS, BOTH = (False, False), (False, True), (True, False), (True, True)
GPU_FULL, RAM_FULL = "HIP out of memory. Tried to allocate 2.00 GiB.", "DefaultCPUAllocator: can't allocate memory"


def card(gib, gfx="gfx1100", count=1, add=BNB, **system):
    return machine(gpus=tuple(gpu(gfx, gib, node=n + 1) for n in range(count)), add=add, system=system)


def planned(snapshot, free_ram_bytes=None, **options):
    return plan_smoke(diagnosis_of(snapshot), SmokeOptions(**options), free_ram_bytes).runs[-1]


@pytest.mark.parametrize(("name", "gib"), [(E2B, 4.3), (E4B, 8.7)])
def test_the_weights_that_are_left_on_the_gpu(name, gib):
    model = load_tables().models[name]
    whole, split = (estimate(model, "bf16", partly_in_ram=wanted) for wanted in (False, True))
    moved = whole.vram_bytes - split.vram_bytes
    assert moved == split.ram_bytes - whole.ram_bytes
    assert (2 * model.parameters - moved) / GIB == pytest.approx(gib, abs=0.06)


@pytest.mark.parametrize(
    ("gib", "options", "model"), [(12, {"model": E4B}, E4B), (8, {}, E2B), (8, {"recipe": "gemma4-emotion"}, E2B)]
)
def test_a_small_card_is_given_the_model_in_bf16_with_the_reason(gib, options, model):
    run = planned(card(gib), **options)
    assert (run.model_id, run.precisions[0], run.recipe.four_bit, run.partly_in_ram) == (model, "bf16", False, True)
    (reason,) = run.reasons
    assert f"{gib}.0 GiB is free" in reason.message and "stay in RAM" in reason.message


@pytest.mark.parametrize(
    ("snapshot", "options", "form"),
    [
        (card(24), {}, WHOLE),
        (card(8), {}, BOTH),
        (card(12, ram_bytes=7 * GIB), {}, FOUR_BITS),
        (card(12, cgroup_limit_bytes=7 * GIB), {}, FOUR_BITS),
        (card(12), {"free_ram_bytes": 7 * GIB}, FOUR_BITS),
        (card(12, count=2, cgroup_limit_bytes=12 * GIB), {}, IN_RAM),
        (card(12, count=2, cgroup_limit_bytes=12 * GIB), {"ranks": 2}, FOUR_BITS),
        (card(12, "gfx1151"), {}, FOUR_BITS),
        (card(12), {"device": "cpu"}, WHOLE),
    ],
)
def test_four_bits_come_only_where_ram_does_not_help_enough(snapshot, options, form):
    run = planned(snapshot, model=E4B, **options)
    assert (run.recipe.four_bit, run.partly_in_ram) == form and len(run.reasons) == sum(form)


def test_too_little_of_both_is_refused_with_both_figures():
    diagnosis = diagnosis_of(card(12, add=[], cgroup_limit_bytes=6 * GIB))
    plan = plan_smoke(diagnosis, SmokeOptions(recipe="gemma4-emotion", model=E4B))
    with pytest.raises(DoctorError, match=r"VRAM, and 12\.0 GiB is free.* in RAM would take .*, and 6\.0 GiB is free"):
        run_smoke(plan, diagnosis, lambda run: pytest.fail("asked"))


@pytest.fixture
def attempts(monkeypatch, tmp_path):
    """Gives the jobs that were started and the findings, where `failure` says how each job ends."""

    def run(snapshot, failure, **options):
        diagnosis, jobs = diagnosis_of(snapshot), []
        plan = plan_smoke(diagnosis, SmokeOptions(output=tmp_path / "run", **options))

        def attempt_once(record, *_others):
            jobs.append(record.job)
            record.observed.agreement, record.observed.failure = Agreement(0.0, ""), failure(record.job)
            record.findings += run_findings.ending(record, None, 0) if record.observed.failure else ()

        monkeypatch.setattr(training, "attempt_once", attempt_once)
        record = start_record(plan.runs[-1], plan, load_rows(load_recipe(TINY), None, plan.options, None), None, 300)
        training.train(record, plan.runs[-1], plan, diagnosis, None)
        return jobs, record.findings

    return run


@pytest.mark.parametrize(
    ("snapshot", "options", "error", "started"),
    [
        (card(24), {}, GPU_FULL, [WHOLE, IN_RAM, BOTH]),
        (card(24), {"recipe": "gemma4-emotion"}, GPU_FULL, [WHOLE, IN_RAM]),
        (card(24, cgroup_limit_bytes=4 * GIB), {}, GPU_FULL, [WHOLE, FOUR_BITS]),
        (card(24, "gfx1151", add=[]), {}, GPU_FULL, [WHOLE]),
        (card(24), {}, RAM_FULL, [WHOLE]),
    ],
)
def test_a_full_gpu_is_tried_with_each_saving_once(attempts, snapshot, options, error, started):
    jobs, findings = attempts(snapshot, lambda job: Failure("oom", error), **options)
    assert [(job.four_bit, job.partly_in_ram) for job in jobs] == started
    assert [finding.severity for finding in findings].count("error") == 1


def test_a_run_that_fits_at_the_second_try_keeps_no_error(attempts):
    jobs, (finding,) = attempts(card(24), lambda job: None if job.partly_in_ram else Failure("oom", GPU_FULL))
    assert (len(jobs), finding.severity, finding.evidence) == (2, "info", (GPU_FULL,))


def test_a_safer_precision_goes_to_ram_before_it_goes_to_four_bits(attempts):
    jobs, findings = attempts(card(14, "gfx1030"), lambda job: Failure("nan", "loss") if job.dtype == "fp16" else None)
    assert [(job.dtype, job.four_bit, job.partly_in_ram) for job in jobs] == [("fp16", *WHOLE), ("fp32", *IN_RAM)]
    assert "stay in RAM" in findings[0].message


@pytest.mark.parametrize(
    ("config", "counts"),
    [
        ({"model_type": "gemma4"}, (700, 30)),
        ({"model_type": "llava"}, (0, 0)),
        ({"model_type": "gemma4", "quantization_config": {"bits": 4}}, (0, 0)),
    ],
)
def test_the_parts_are_counted_in_a_folder(tmp_path, config, counts):
    sizes = {"language_model.embed_tokens_per_layer": 700, "vision_tower.a": 10, "audio_tower.a": 20, "embed_audio": 4}
    header = json.dumps({f"model.{name}.weight": {"shape": [count]} for name, count in sizes.items()}).encode()
    files = {"config.json": json.dumps(config), "model.safetensors": len(header).to_bytes(8, "little") + header}
    model = measure(write_files(tmp_path, files))
    assert (model.per_layer_parameters, model.tower_parameters) == counts


def out_of_memory(report):
    return [finding for finding in report.findings if finding.id == "gpu-oom"]


def test_check_advises_the_saving_and_lets_the_smoke_run_start():
    report = report_of(card(12), model=E4B)
    (finding,) = out_of_memory(report)
    assert finding.severity == "warning" and finding.fix.commands == (f"rocm-doctor smoke --model {E4B}",)
    assert report.fit.partly_in_ram.vram_bytes < 12 * GIB < report.fit.vram_bytes
    (smaller,) = out_of_memory(report_of(card(8), model=E4B))
    assert smaller.severity == "error" and f"{E2B}, the largest Gemma 4 that fits with parts" in smaller.fix.summary


@pytest.mark.parametrize("snapshot", [card(12, cgroup_limit_bytes=7 * GIB), card(12, "gfx1151")])
def test_check_does_not_count_on_ram_that_cannot_help(snapshot):
    report = report_of(snapshot, model=E4B)
    assert report.fit.partly_in_ram is None and [finding.severity for finding in out_of_memory(report)] == ["error"]


def test_a_users_script_has_the_saving_only_if_it_calls_it(tmp_path):
    train = "SFTTrainer(model, args=SFTConfig(per_device_train_batch_size=1, max_length=128), peft_config=lora)\n"
    script = LOAD.format(f"{E4B!r}, dtype=torch.bfloat16") + "{}" + train
    report = report_of(card(12), written(tmp_path, **{"train.py": script.format("")}))
    (finding,) = out_of_memory(report)
    assert finding.severity == "error" and "load_partly_in_ram" in finding.fix.summary and not report.fit.partly_in_ram
    saving = written(tmp_path, **{"train.py": script.format("savings.keep_in_ram(model)\n")})
    assert not out_of_memory(report_of(card(12), saving))
