import pytest

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.machine.snapshot import Trial, Wsl
from rocm_doctor.core.text import GIB
from rocm_doctor.models.hub_caches import downloaded_model
from rocm_doctor.rows.sources import downloaded_data, find_sources
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from rocm_doctor.smoke_run.run import run_smoke
from tests.smoke.support import write_files
from tests.support.machines import diagnosis_of, extension, gpu, live, machine

MODEL = dict.fromkeys(("config.json", "model.safetensors", "tokenizer.json", "tokenizer_config.json"), "{}")
BNB = extension("bitsandbytes", "0.50.2", libraries=("libbitsandbytes_rocm72.so",))


def plan(snapshot=None, **options):
    return plan_smoke(diagnosis_of(snapshot or machine()), SmokeOptions(**options))


@pytest.mark.parametrize(
    ("snapshot", "recipe"),
    [
        (machine(), "gemma4-emotion"),
        (machine(gpus=(gpu(gib=8),), add=[BNB]), "gemma4-emotion"),
        (machine(gpus=(gpu(gib=4),), add=[BNB]), "gemma4-qlora"),
        (machine(gpus=(gpu(gib=4),)), "smollm2-emotion"),
        (machine(gpus=(gpu(vram_used_bytes=20 * GIB),)), "smollm2-emotion"),
        (machine(system={"model_cache_free_bytes": 5 * GIB}), "smollm2-emotion"),
        (machine(gpus=(), driver={"kfd": "missing"}), "smollm2-emotion"),
    ],
)
def test_the_tiny_recipe_comes_first_and_then_the_largest_that_fits(snapshot, recipe):
    tiny, largest = plan(snapshot).runs
    assert (tiny.recipe.name, tiny.downloads) == ("gemma4-tiny", ())
    assert (largest.recipe.name, [download.kind for download in largest.downloads]) == (recipe, ["dataset", "model"])


def test_a_tutorials_downloads_are_used_in_place_of_new_ones(tmp_path):
    write_files(tmp_path / "models/google/gemma-4-E4B-it", MODEL)
    write_files(tmp_path / "datasets/AI-ModelScope/emotion", {"data/train-00000-of-00001.parquet": ""})
    run = plan().runs[1]
    assert (run.model_id, run.downloads) == ("google/gemma-4-E4B-it", ())


@pytest.mark.parametrize(
    "folder",
    ["hf/hub/models--a--b.1/snapshots/abc", "ms/models/a--b.1/snapshots/master", "ms/hub/models/a/b___1", "ms/a/b.1",
     "models/a/b___1", "models/models/a--b.1/snapshots/master", "models/b.1"],
)  # fmt: skip
def test_a_download_is_found_in_each_layout(tmp_path, folder):
    assert write_files(tmp_path / folder, MODEL) == downloaded_model("a/b.1")


def test_an_unfinished_download_is_not_used(tmp_path):
    index = {"model.safetensors.index.json": '{"weight_map": {"a": "model.safetensors", "b": "model-2.safetensors"}}'}
    write_files(tmp_path / "models/a/b", MODEL | index)
    write_files(tmp_path / "datasets/a/b", {"README.md": ""})
    assert downloaded_model("a/b") is None and downloaded_data("a/b") is None


def test_a_data_folder_gives_its_training_and_test_files(tmp_path):
    write_files(tmp_path / "d", dict.fromkeys(["unsplit/train.csv", "split/train.csv", "split/validation.csv"], "x"))
    assert [source.file.name for source in find_sources(tmp_path / "d").read] == ["train.csv", "validation.csv"]


@pytest.mark.parametrize(
    ("snapshot", "options", "precisions"),
    [
        (machine(), {}, ("bf16", "fp16", "fp32")),
        (machine(gpus=(gpu("gfx1030"),)), {}, ("fp16", "fp32")),
        (machine(live=live(Trial(kind="matmul", subject="fp16", device="cuda:0", result="nan"))), {}, ("bf16", "fp32")),
        (machine(), {"dtype": "fp16"}, ("fp16", "fp32")),
        (machine(), {"device": "cpu"}, ("fp32",)),
        (machine(gpus=(), driver={"kfd": "missing"}, system={"ram_bytes": 23 * GIB}), {}, ("bf16", "fp32")),
        (machine(gpus=(), driver={"kfd": "missing"}), {"device": "cuda"}, ("bf16", "fp16", "fp32")),
    ],
)
def test_precision_follows_the_hardware_and_the_probes(snapshot, options, precisions):
    assert plan(snapshot, recipe="gemma4-emotion", **options).runs[0].precisions == precisions


@pytest.mark.parametrize(
    ("gpus", "env", "mask"),
    [
        ((gpu("gfx1036", 2), gpu(node=2)), {}, "1"),
        ((gpu(vram_used_bytes=20 * GIB), gpu(node=2)), {}, "1"),
        ((gpu(), gpu(gib=48, node=2), gpu(node=3)), {"HIP_VISIBLE_DEVICES": "2,0"}, "2"),
        ((gpu(), gpu(node=2)), {"ROCR_VISIBLE_DEVICES": "1"}, "0"),
        ((gpu(),), {"HIP_VISIBLE_DEVICES": ""}, ""),
    ],
)
def test_one_real_card_is_left_visible_within_the_users_mask(gpus, env, mask):
    assert plan(machine(gpus=gpus, env=env)).gpu_mask == mask


@pytest.mark.parametrize(("wrong", "real"), [("gemma-4-2b", "gemma-4-E2B-it"), ("gemma-4-4b-it", "gemma-4-E4B-it")])
def test_an_id_that_tutorials_print_gets_the_real_one(wrong, real):
    with pytest.raises(InputError, match=f"--model google/{real}"):
        plan(model=f"google/{wrong}")


def test_four_bit_runs_only_where_the_check_allows_it():
    with pytest.raises(DoctorError, match="bitsandbytes is not installed"):
        plan(recipe="gemma4-qlora")
    with pytest.raises(DoctorError, match="4-bit training cannot run here"):
        plan(
            machine(add=[extension("bitsandbytes", "0.48.2", libraries=("libbitsandbytes_cpu.so",))]),
            recipe="gemma4-qlora",
        )


def test_a_model_that_cannot_fit_is_not_downloaded():
    snapshot = machine(gpus=(gpu(gib=4),))
    with pytest.raises(DoctorError, match=r"of VRAM, and 4\.0 GiB is free"):
        run_smoke(plan(snapshot, recipe="gemma4-emotion"), diagnosis_of(snapshot), lambda run: pytest.fail("asked"))


def test_the_users_files_in_the_output_folder_are_not_overwritten(tmp_path):
    write_files(tmp_path, {"train.py": "mine"})
    with pytest.raises(InputError, match=r"already holds train\.py"):
        run_smoke(plan(recipe="gemma4-tiny", output=tmp_path), diagnosis_of(machine()), lambda run: False)


def test_several_gpus_are_the_freest_of_one_kind():
    three = machine(gpus=(gpu(), gpu(gib=48, node=2), gpu(gib=32, node=3)))
    assert plan(three, ranks=2).gpu_mask == "1,2"
    with pytest.raises(InputError, match="3 are in sight"):
        plan(three, ranks=4)


def test_a_mask_of_serial_numbers_becomes_an_index():
    assert plan(machine(gpus=(gpu(), gpu(node=2)), env={"HIP_VISIBLE_DEVICES": "GPU-(node 2)"})).gpu_mask == "1"


def test_under_wsl_the_gpu_is_expected_although_no_tool_has_listed_it():
    bridge = Wsl(dxg=True, dxcore=True, bridges=("/lib/librocdxg.so",))
    assert plan(machine(gpus=(), driver={"kfd": "missing"}, system={"wsl": bridge})).expected == "amd-gpu"
