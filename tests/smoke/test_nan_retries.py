"""After a NaN, the smoke run starts again only in what fits. The training child is simulated."""

import pytest

from rocm_doctor.core.models.memory_estimate import token_bytes
from rocm_doctor.core.models.recipe import TINY
from rocm_doctor.recipes.trainer.protocol import Failure
from rocm_doctor.smoke_run import training
from rocm_doctor.smoke_run.outputs.run_folder import start_record
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.tables.recipes import load_recipe
from tests.support.machines import diagnosis_of, extension, gpu, machine

BNB = [extension("bitsandbytes", "0.50.2", libraries=("libbitsandbytes_rocm72.so",))]
FP16, FP32 = ("fp16", False), ("fp32", False)


@pytest.mark.parametrize(
    ("card", "installed", "options", "started", "said"),
    [
        (gpu("gfx1030", 32), BNB, {}, [FP16, FP32], "started again in fp32."),
        (gpu("gfx1030", 14), BNB, {}, [FP16, ("fp32", True)], "started again in fp32 with 4-bit weights."),
        (gpu("gfx1030", 14), [], {}, [FP16], "bitsandbytes is not installed"),
        (gpu("gfx1030", 8), BNB, {"recipe": "gemma4-qlora"}, [("fp16", True)], "of VRAM"),
        (gpu("gfx1100", 14), BNB, {"dtype": "fp16"}, [FP16, ("bf16", False)], "started again in bf16."),
    ],
)
def test_the_retry_fits(monkeypatch, tmp_path, card, installed, options, started, said):
    diagnosis, jobs = diagnosis_of(machine(gpus=(card,), add=installed, system={"ram_bytes": 4 << 30})), []
    plan = plan_smoke(diagnosis, SmokeOptions(output=tmp_path, **{"recipe": "gemma4-emotion", **options}))
    (run,) = plan.runs

    def overflow_in_fp16(record, *_others):
        jobs.append(record.job)
        record.observed.failure = Failure("nan", "gradient") if record.job.dtype == "fp16" else None

    monkeypatch.setattr(training, "attempt_once", overflow_in_fp16)
    rows = load_rows(load_recipe(TINY), None, plan.options, None)
    record = start_record(run, plan, rows, None, 300)
    training.train(record, run, plan, diagnosis, None)
    assert [(job.dtype, job.four_bit) for job in jobs] == started
    assert all(job.token_bytes == token_bytes(run.size, job.dtype, checkpointing=False) for job in jobs)
    (finding,) = record.findings
    assert (finding.id, finding.severity) == ("nan-precision", "warning" if len(started) > 1 else "error")
    assert said in " ".join((finding.message, *finding.evidence))
