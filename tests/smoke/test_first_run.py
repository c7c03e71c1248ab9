"""Before a model is on disk: the run at its real shapes, and the download that goes on meanwhile."""

import json
import os
import subprocess
import threading
from pathlib import Path

import pytest
from msgspec.structs import replace

from rocm_doctor.core.errors import InputError, stop_if_cancelled
from rocm_doctor.core.models.memory_estimate import estimate
from rocm_doctor.core.text import size
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.recipes.trainer.protocol import Failure
from rocm_doctor.smoke_run import background, real_shapes
from rocm_doctor.smoke_run import run as running
from rocm_doctor.smoke_run.download import DownloadFailed, _refusal
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.smoke_run.saved_evaluation import evaluate_again
from rocm_doctor.smoke_run.trainer_task import Trainer
from rocm_doctor.tables.matrix import load_tables
from tests.smoke.support import gates_with
from tests.support import stand_in_gpu
from tests.support.machines import diagnosis_of, gpu, machine

E2B, E4B = "google/gemma-4-E2B-it", "google/gemma-4-E4B-it"
TINY, SHAPES, REAL = "gemma4-tiny", "real-shapes", "gemma4-emotion"
COUNT = """
import json, sys, torch, transformers
configs = [transformers.Gemma4Config(**json.loads(shapes)) for shapes in sys.argv[1:]]
with torch.device("meta"):
    print([transformers.Gemma4ForConditionalGeneration(config).num_parameters() for config in configs])
"""


def card(gib=24, **more):
    return diagnosis_of(machine(gpus=(gpu("gfx1100", gib),), **more))


@pytest.fixture
def first_run(monkeypatch):
    """Makes a plan's runs, which take 30 s each. The model comes only once `comes_after` has begun."""

    def run(diagnosis, *, agreed=True, fails=None, comes_after=SHAPES, refusal=None, **options):
        happened, events, begun, come = [], [], threading.Event(), threading.Event()

        def fetch(download, source, case, recipe, trainer):
            if download.kind == "model":
                trainer.on_event(SmokeProgress(recipe=recipe, phase="download", seconds_left=9))
                happened.append("download")
                begun.set()
                while not come.wait(0.01):
                    stop_if_cancelled(trainer.runner.cancel)
                if refusal:
                    raise DownloadFailed([_refusal(Failure(refusal, ""), download, "huggingface", case)])
            return Path(download.kind), source

        def train(run, rows, plan, budget, diagnosis, trainer, *downloaded):
            assert not agreed or begun.wait(30)
            happened.append(name := SHAPES if run.random_weights else run.recipe.name)
            trainer.on_event(SmokeProgress(recipe=name, phase="train", seconds_left=budget))
            if name == comes_after != fails:
                come.set()
            verdict = "fail" if name == fails else "pass"
            return SmokeResult(summary="", recipe=name, model=run.model_id, verdict=verdict, seconds=30)

        monkeypatch.setattr(background, "fetch", fetch)
        monkeypatch.setattr(background, "load_rows", lambda *arguments: None)
        monkeypatch.setattr(running, "_train", train)
        threads, plan = set(threading.enumerate()), plan_smoke(diagnosis, SmokeOptions(**options))
        result = running.run_smoke(plan, diagnosis, lambda run: happened.append("asked") or agreed, events.append)
        assert set(threading.enumerate()) <= threads
        return result, happened, [event for event in events if event.phase == "train"]

    return run


def test_the_download_goes_on_during_the_earlier_runs_and_outside_the_budget(first_run):
    result, happened, events = first_run(card())
    assert happened == ["asked", "download", TINY, SHAPES, REAL]
    assert [earlier.recipe for earlier in result.earlier] == [TINY, SHAPES]
    assert [event.download and event.download.seconds_left for event in events] == [9, 9, None]
    assert events[-1].seconds_left == 240


def test_without_the_download_the_real_shapes_give_the_verdict(first_run):
    result, happened, _events = first_run(card(), agreed=False, model=E4B)
    assert happened == ["asked", TINY, SHAPES] and (result.passed, result.model) == (True, E4B)
    assert result.next_command.endswith("--download") and "has to download" in result.not_proven[-1]


@pytest.mark.parametrize("failing", [TINY, SHAPES])
def test_a_failed_run_stops_the_download(first_run, failing):
    result, happened, _events = first_run(card(), fails=failing)
    assert (result.passed, result.recipe, happened[-1]) == (False, failing, failing)


def test_a_refused_download_keeps_what_was_proven(first_run):
    result, _happened, _events = first_run(card(), refusal="gated")
    assert (result.outcome, [earlier.recipe for earlier in result.earlier]) == ("not-run", [TINY, SHAPES])


@pytest.mark.parametrize(
    ("gib", "options", "reason"),
    [
        (24, {"device": "cpu"}, "needs a GPU"),
        (2, {}, "No Gemma 4 fits"),
        (80, {"model": "google/gemma-4-12B-it"}, "shapes of google/gemma-4-12B-it"),
        (24, {"budget": 100}, "budget"),
    ],
)
def test_it_is_skipped_with_its_reason_and_the_real_run_is_made(first_run, gib, options, reason):
    result, happened, _events = first_run(card(gib), comes_after=TINY, **options)
    assert reason in result.shapes_skipped and SHAPES not in happened and len(result.earlier) == 1


def test_a_model_that_cannot_fit_is_neither_asked_for_nor_built(first_run):
    result, happened, _events = first_run(card(4), agreed=False, model=E4B)
    assert happened == [TINY] and result.passed and "VRAM" in result.shapes_skipped


@pytest.mark.slow
def test_the_tables_give_the_real_counts_of_parameters(warm_python):
    models = [model for model in load_tables().models.values() if model.full_attention_every]
    shapes = [json.dumps(real_shapes.configuration(model)) for model in models]
    script = Path("count.py")
    script.write_text(COUNT)
    counts = json.loads(subprocess.check_output([warm_python, script, *shapes]))
    assert counts == [model.parameters for model in models] and len(counts) >= 2


def shrunk(model):
    tower = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision = {"num_key_value_heads": 2, "head_dim": 8, "intermediate_size": 32, "position_embedding_size": 16}
    audio = {"subsampling_conv_channels": [8, 4], "output_proj_dims": 16}
    text = {"head_dim": 16, "global_head_dim": 32, "intermediate_size": 64, "hidden_size_per_layer_input": 16}
    return replace(
        model,
        layers=4,
        hidden=64,
        vocabulary=2048,
        full_attention_every=2,
        config=model.config | text | {"num_kv_shared_layers": 2},
        towers={"vision_config": model.towers["vision_config"] | tower | vision, "audio_config": tower | audio},
    )


@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "savings"), [("bf16", False), ("fp16", True)])
def test_random_weights_train_on_the_gpu_and_leave_nothing_to_use(training_python, tmp_path, dtype, savings):
    diagnosis = card(python={"executable": str(training_python)})
    plan = plan_smoke(diagnosis, SmokeOptions(recipe=REAL, dtype=dtype, steps=4, output=tmp_path / "run"))
    (run,) = plan.runs
    run = replace(run, size=shrunk(run.size), partly_in_ram=savings, recipe=replace(run.recipe, four_bit=savings))
    runner = TaskRunner(str(training_python), os.environ | stand_in_gpu.variables(tmp_path))

    result = running.train_at_real_shapes(None, replace(plan, runs=(run,)), 300, diagnosis, Trainer(runner, id))

    folder, figures = tmp_path / "run" / SHAPES, result.training
    assert result.passed and result.random_weights, (folder / "output.log").read_text()[-3000:]
    assert gates_with("passed", result) == ["device", "gradients-correct", "finite", "adapters-trained"]
    assert (result.dtype, result.four_bit, bool(result.savings.weights_in_ram_bytes)) == (dtype, savings, savings)
    assert figures.batch * figures.accumulation == 16 and 70 < figures.longest_row < 130
    settings = {"batch": figures.batch, "length": figures.longest_row, "checkpointing": figures.checkpointing}
    expected = estimate(run.size, dtype, four_bit=savings, partly_in_ram=savings, **settings)
    assert result.estimated_vram_bytes == expected.vram_bytes
    assert size(result.peak_vram_bytes) in result.summary and "Learning" in result.not_proven[-1]
    assert result.data is None and result.files == ("report.html", "result.json")
    assert not [path for path in folder.iterdir() if path.is_dir() or path.suffix == ".py"]
    with pytest.raises(InputError, match="random weights"):
        evaluate_again(folder, SmokeOptions(), diagnosis)
