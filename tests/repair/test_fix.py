"""`fix` with the real uv, on environments of stand-in wheels."""

import os
import shutil
import threading
from pathlib import Path

import pytest

from rocm_doctor.core.errors import Cancelled, DoctorError
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Diagnosis, Request, diagnose
from rocm_doctor.machine.judging import judge
from rocm_doctor.wheels.choice.other_machine import holding_only
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Consent, Dialogue
from rocm_doctor.workflows.fix import FixOptions, fix
from tests.support.stand_ins import (
    CUDA_TORCH,
    GOOD_STACK,
    MULTI_ARCH,
    OLD_STACK,
    ROCM,
    ROCM_TORCH,
    SOURCE_BUILT,
    Wheel,
    doctor,
    needs_multi_arch,
    transformers,
    tree,
    write_index,
)


def moved(run):
    return {change["name"]: change["new"] for plan in run.json["plans"] for change in plan["changes"]}


def converse(env, **dialogue):
    request = Request(python=str(env.folder), static=True, gpus=("gfx942",))
    return fix(request, FixOptions(mirrors=Mirrors(torch_index=str(env.world.wheelhouse))), Dialogue(**dialogue))[0]


def test_cuda_torch_becomes_rocm_torch_and_undo_restores_every_byte(environment, monkeypatch):
    env = environment(*CUDA_TORCH, *OLD_STACK, "torchvision==0.28.0", "xgboost==3.0")
    before = tree(env.folder)

    assert env.fix("--yes").status == 0
    versions = env.versions()
    assert (versions["torch"], versions["torchvision"]) == (ROCM, "0.28.0+rocm7.2")
    assert {"triton", "nvidia-cublas"}.isdisjoint(versions)
    assert os.listdir(env.site / "nvidia") == ["nccl"], "xgboost still needs that one"
    assert env.pip("check").returncode == 0
    assert env.shell("transformers").stderr.strip() == os.uname().machine, "its script runs this interpreter"

    repaired = tree(env.folder)
    assert env.fix("--yes", "--json").json["status"] == "nothing-to-do"
    assert tree(env.folder) == repaired

    monkeypatch.setenv("PIP_NO_INDEX", "1")
    assert env.run("undo", "--yes").status == 0
    assert tree(env.folder) == before


def test_dry_run_and_refusal_show_the_diff_and_change_nothing(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    assert "~ transformers     4.57.6 → 5.20.0" in env.fix("--dry-run", "--yes").out
    refused = env.fix("--json")
    assert (refused.status, refused.json["status"]) == (1, "refused")
    assert refused.json["go_ahead"].endswith("--json --yes")
    assert tree(env.folder) == before


def test_as_little_as_possible_moves(environment):
    """The newest transformers would need a hub that the installed datasets rejects."""
    run = environment(*ROCM_TORCH, *OLD_STACK).fix("--dry-run", "--json")
    assert moved(run) == {"transformers": "5.20.0", "huggingface-hub": "1.9.0"}


def test_a_library_in_the_way_is_upgraded(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK, "gradio==5.0", "gradio-client==1.0").add("datasets==3.0.0")
    run = env.fix("--yes", "--json")
    assert moved(run).keys() == {"transformers", "huggingface-hub", "datasets", "gradio-client"}
    assert env.pip("check").returncode == 0


def test_old_conflicts_are_tolerated_and_pins_that_hold_are_kept(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK, "in-house==1.0").add("datasets==5.2.0")
    assert moved(env.fix("--dry-run", "--json")) == {"transformers": "5.20.0", "huggingface-hub": "1.9.0"}


def test_the_floor_in_the_torch_extra_of_transformers_is_met(environment):
    env = environment("torch==2.4.1+rocm6.1", "sympy==1.0", "transformers==4.57.6", "huggingface-hub==0.36.2")
    run = env.fix("--dry-run", "--json")
    assert (moved(run)["transformers"], moved(run)["accelerate"]) == ("5.5.2", "1.15.0")
    assert "torch" not in moved(run)


def test_a_source_built_torch_with_an_unmet_triton_pin_survives(environment):
    env = environment(f"torch=={SOURCE_BUILT}", *OLD_STACK)
    torch = tree(env.site / "torch")
    assert moved(env.fix("--yes", "--json")).keys() == {"transformers", "huggingface-hub"}
    assert tree(env.site / "torch") == torch
    assert env.versions()["torch"] == SOURCE_BUILT and "triton" not in env.versions()


def test_a_torch_inherited_through_a_pth_file_is_not_installed_over(environment):
    image, env = environment(*ROCM_TORCH, *OLD_STACK), environment()
    (env.site / "image.pth").write_text(f"{image.site}\n")
    before = tree(image.folder)
    assert env.fix("--yes").status == 0
    assert env.versions() == {"transformers": "5.20.0", "huggingface-hub": "1.9.0"}
    assert tree(image.folder) == before


def test_a_cpu_torch_that_no_index_has_stays(environment):
    env = environment("torch==2.13.0+cpu", "torchvision==0.28.0", *OLD_STACK)
    run = env.fix("--yes", "--json", "--ignore", "torch-cpu-build", "transformers-too-old")
    assert run.json["status"] == "applied"
    assert env.versions()["torch"] == "2.13.0+cpu"


def test_a_stray_torchvision_is_replaced_from_the_torch_index_or_else_removed(environment, world):
    env = environment(*ROCM_TORCH, *GOOD_STACK, "torchvision==0.28.0")
    assert moved(env.fix("--dry-run", "--json")) == {"torchvision": "0.28.0+rocm7.2"}
    assert moved(env.fix("--yes", "--json", "--torch-index", world.empty)) == {"torchvision": None}
    assert not (env.site / "torchvision").exists()


def test_two_tritons_become_one(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK).add("triton==3.7.1")
    assert env.fix("--yes").status == 0
    assert sorted(os.listdir(env.site / "triton")) == ["__init__.py", "triton-rocm.txt"]
    assert "triton-rocm" in (env.site / "triton/__init__.py").read_text()


def test_a_split_torch_gets_its_device_packages_and_is_not_reinstalled(environment):
    env = environment(*GOOD_STACK)
    assert env.fix("--yes", gpu="gfx1031").status == 0
    assert env.versions()["torch"] == MULTI_ARCH
    run = env.fix("--yes", "--json", gpu="gfx1031,gfx1032")
    assert moved(run) == {"amd-torch-device-gfx1032": MULTI_ARCH, "rocm-sdk-device-gfx1032": "10.0.0"}
    assert len(os.listdir(env.site / "torch/.kpack")) == 2


def test_a_device_package_that_came_alone_gets_its_family_package(environment):
    runtime = (f"{name}==10.0.0" for name in ("rocm", "rocm-sdk-core", "rocm-sdk-device-gfx1200"))
    env = environment(f"torch=={MULTI_ARCH}", f"amd-torch-device-gfx1200=={MULTI_ARCH}", *runtime, *GOOD_STACK)
    run = env.fix("--yes", "--json", "--only", "gfx-not-in-build", gpu="gfx1200")
    assert moved(run) == {"amd-torch-device-gfx12-0": MULTI_ARCH}


@needs_multi_arch
def test_a_rocm_torch_is_replaced_only_when_the_fix_is_named(environment):
    env = environment(f"torch=={SOURCE_BUILT}", *GOOD_STACK)
    run = env.fix("--yes", "--json", gpu="gfx1031")
    assert [fix["id"] for fix in run.json["withheld"]] == ["gfx-not-in-build"]
    assert env.versions()["torch"] == SOURCE_BUILT
    assert env.fix("--yes", "gfx-not-in-build", gpu="gfx1031").status == 0
    assert env.versions()["torch"] == MULTI_ARCH


def test_a_bystander_is_named_and_its_pin_is_broken_only_with_consent(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK, "vllm==0.11.0", "torchvision==0.28.0")
    run = env.fix("--yes")
    assert run.status == 1
    assert "vllm 0.11.0 requires transformers<5" in run.out and "--inherit-torch" in run.out
    assert (env.versions()["transformers"], env.versions()["torchvision"]) == ("4.57.6", "0.28.0+rocm7.2")
    assert env.fix("--yes", "transformers-too-old").status == 0
    assert (env.versions()["transformers"], env.versions()["vllm"]) == ("5.20.0", "0.11.0")


def test_consent_is_asked_one_by_one_at_a_terminal_and_the_guard_is_offered(environment, monkeypatch):
    env, questions = environment(*ROCM_TORCH, *OLD_STACK, "vllm==0.11.0"), []
    monkeypatch.setattr("rocm_doctor.cli.output.interactive", lambda: True)
    monkeypatch.setattr("rocm_doctor.cli.output.confirm", lambda question: questions.append(question) or True)
    run = env.fix()
    assert run.status == 0 and "vllm 0.11.0" in run.err
    assert questions == ["Do it?", "Apply this?", "Turn the guard on?"]
    assert env.pip("install", "torch==2.16.0").returncode == 1


def test_what_a_repair_uncovers_is_repaired_in_the_same_transaction(environment):
    env = environment(*CUDA_TORCH, *GOOD_STACK, "vllm==0.11.0")
    (env.site / "vllm-0.11.0.dist-info").rename(env.site / "vllm-0.11.0+cu130.dist-info")
    metadata = env.site / "vllm-0.11.0+cu130.dist-info/METADATA"
    metadata.write_text(metadata.read_text().replace("0.11.0", "0.11.0+cu130"))
    before = tree(env.folder)
    run = env.fix("--yes", "--json")
    assert [[fix["id"] for fix in plan["fixes"]] for plan in run.json["plans"]] == [
        ["torch-cuda-build"],
        ["cuda-only-extension"],
    ]
    env.run("undo", "--yes")
    assert tree(env.folder) == before


def test_a_fix_that_does_not_clear_its_finding_is_rolled_back_and_the_others_stand(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK, "torchvision==0.28.0")
    mislabelled = {"torchvision/version.py": "__version__ = '0.28.0+cu130'\n"}
    Wheel("torchvision", "0.28.0+rocm7.2", files=mislabelled).write(tmp_path / "bad")
    torchvision = tree(env.site / "torchvision")
    run = env.fix("--yes", "--json", "--torch-index", tmp_path / "bad")
    assert run.status == 1
    assert [failure["id"] for failure in run.json["failures"]] == ["torchvision-mismatch"]
    assert tree(env.site / "torchvision") == torchvision
    assert env.versions()["transformers"] == "5.20.0"


def test_a_fix_that_causes_an_error_is_rolled_back(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)

    def with_peft_lost(request, cancel):
        case = diagnose(request).case
        if case.packages["transformers"].version != "4.57.6":
            case = holding_only(case, case.packages.keys() - {"peft"})
        return Diagnosis(case, judge(case))

    monkeypatch.setattr("rocm_doctor.repair.apply.diagnose", with_peft_lost)
    run = env.fix("--yes", "--json")
    assert run.json["status"] == "rolled-back" and "caused package-missing" in run.json["failures"][0]["reason"]
    assert tree(env.folder) == before
    assert env.run("history", "--json").json["entries"] == []


def test_data_files_arrive_and_leave_with_their_package(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    data = {f"transformers-5.6.0.data/data/{path}": path for path in ("lib/libextra.so", "share/jupyter/x.json")}
    index = write_index(tmp_path / "index", [Wheel("transformers", "5.6.0", files=data)])
    assert env.fix("--yes", "--index-url", index).status == 0
    assert all((env.folder / path).read_text() == path for path in data.values())
    env.run("undo", "--yes")
    assert tree(env.folder) == before


def test_a_wheel_that_would_write_into_torch_is_refused(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    index = write_index(tmp_path / "index", [Wheel("transformers", "5.6.0", files={"torch/version.py": ""})])
    assert "touches the installed torch" in env.fix("--yes", "--index-url", index).err
    assert tree(env.folder) == before


def test_an_impossible_resolution_or_an_unreachable_index_changes_nothing(environment, mirror, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    index = write_index(tmp_path / "index", [transformers("5.5.2", "", "3.0")])
    impossible = env.fix("--yes", "--index-url", index)
    assert impossible.status == 1 and "torch>=3.0" in impossible.err
    unreachable = env.fix("--yes", "--index-url", f"{mirror}/down")
    assert unreachable.status == 1 and "could not be reached" in unreachable.err and "503" in unreachable.err
    assert tree(env.folder) == before


@pytest.mark.parametrize("form", ["rocm", "wheelhouse"])
def test_mirrors_with_a_login_work_and_the_password_is_never_shown_or_stored(environment, mirror, form):
    env = environment(*CUDA_TORCH, *OLD_STACK)
    run = env.fix("--yes", "--json", "--index-url", f"{mirror}/pypi", "--torch-index", f"{mirror}/{form}/")
    assert env.versions()["torch"] == ROCM
    stored = [content for _mode, content in tree(Path(os.environ["XDG_STATE_HOME"])).values() if content]
    assert "s3cret" not in f"{run.out}{run.err}{stored}{tree(env.folder)}"


def test_the_constraints_of_pip_are_obeyed(environment, monkeypatch, tmp_path):
    (tmp_path / "inner.txt").write_text("\ufefftransformers<5.10  # why\r\n")
    (tmp_path / "outer.txt").write_text("-c inner.txt\ntorch==1.0\n")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "outer.txt"))
    assert moved(environment(*ROCM_TORCH, *OLD_STACK).fix("--dry-run", "--json"))["transformers"] == "5.5.2"


@pytest.mark.parametrize(
    ("file", "text", "reason"),
    [
        ("INSTALLER", "conda\n", "installed by conda"),
        ("direct_url.json", '{"dir_info": {"editable": true}}', "your own"),
    ],
)
def test_a_package_that_is_not_ours_needs_consent(environment, file, text, reason):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    (env.site / "huggingface_hub-0.36.2.dist-info" / file).write_text(text)
    assert reason in env.fix("--yes").out
    assert env.versions()["transformers"] == "4.57.6"
    assert env.fix("--yes", "transformers-too-old").status == 0


def test_a_package_of_another_user_needs_consent(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setattr("os.geteuid", lambda: os.getuid() + 1)
    assert "belongs to another user" in env.fix("--yes").out
    assert env.versions()["transformers"] == "4.57.6"


def test_a_package_outside_the_environment_is_never_removed(environment):
    image, env = environment(f"torch=={SOURCE_BUILT}", "torchvision==0.28.0", *GOOD_STACK), environment()
    (env.site / "image.pth").write_text(f"{image.site}\n")
    run = env.fix("--yes", "torchvision-mismatch")
    assert run.status == 1 and "outside this environment" in run.out
    assert "torchvision" in image.versions()


def test_a_system_interpreter_needs_allow_system(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setattr(Environment, "is_system", True)
    assert env.fix("--yes", "--json").json["go_ahead"].endswith("--allow-system")
    assert converse(env, ask=lambda question: True).status == "refused"
    assert env.fix("--yes", "--allow-system").status == 0


def test_a_variable_goes_into_the_activation_script(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    before = tree(env.folder)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
    run = env.fix("--yes")
    assert run.status == 0 and "unset HSA_OVERRIDE_GFX_VERSION" in run.out and "os.environ.pop(" in run.out
    show = 'echo "${HSA_OVERRIDE_GFX_VERSION-unset}"'
    assert env.shell(f"{show}; deactivate; {show}").stdout.split() == ["unset", "10.3.0"]

    again = env.fix("--yes", "--json").json
    assert (again["status"], again["shell"]) == ("nothing-to-do", ["unset HSA_OVERRIDE_GFX_VERSION"])
    env.run("undo", "--yes")
    assert tree(env.folder) == before


def test_the_fix_of_a_note_is_applied_only_when_named(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "11.0.0")
    (env.site / "torch/lib/rocblas/library/TensileLibrary_lazy_gfx1101.dat").touch()
    assert env.fix("--yes", "--json", gpu="gfx1101").json["status"] == "nothing-to-do"
    assert env.fix("gfx-override-harmful", "--yes", "--json", gpu="gfx1101").json["status"] == "applied"


def test_cancelling_after_the_swap_rolls_back(environment):
    env, cancel = environment(*CUDA_TORCH, *OLD_STACK), threading.Event()
    before = tree(env.folder)

    def on_event(event):
        if env.versions()["torch"] == ROCM:
            cancel.set()

    with pytest.raises(Cancelled):
        converse(env, consent=Consent(yes=True), on_event=on_event, cancel=cancel)
    assert tree(env.folder) == before


def test_a_stale_plan_is_refused(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    with pytest.raises(DoctorError, match="changed since it was examined"):
        converse(env, ask=lambda question: env.add("vllm==0.11.0"))


def test_two_runs_exclude_each_other(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    with Environment.find(env.folder).lock():
        assert "Another rocm-doctor" in env.fix("--yes").err


def test_too_little_disk_is_found_before_the_download(environment, monkeypatch):
    env = environment(*CUDA_TORCH, *GOOD_STACK)
    full = shutil.disk_usage("/")._replace(free=100)
    monkeypatch.setattr("shutil.disk_usage", lambda path: full)
    run = env.fix("--yes")
    assert "Not enough disk space" in run.err and "Downloading" not in run.err


@pytest.mark.parametrize("words", [["no-such-finding"], ["--index-url", "no/such/folder"]])
def test_bad_input_has_status_2(environment, words):
    run = doctor(*environment(*ROCM_TORCH, *OLD_STACK).fix_words(*words))
    assert run.status == 2 and words[-1] in run.err
