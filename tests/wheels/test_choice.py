"""The offline choice, on snapshots."""

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.machine.devices import OVERRIDE, override_target
from rocm_doctor.core.machine.snapshot import Wsl
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.tables.matrix import load_tables
from rocm_doctor.wheels.choice.driver_support import driver_supports
from rocm_doctor.wheels.choice.ranking import best_build, companion_requirement, ranked_builds
from rocm_doctor.wheels.pinning import PinOptions
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows import pin as workflow
from rocm_doctor.workflows.dialogue import Dialogue
from tests.support.machines import diagnosis_of, gpu, machine, package
from tests.support.stand_ins import doctor

TABLES = load_tables()


def case(*targets, python="3.12.3", module="6.16.13", **system):
    gpus = tuple(gpu(gfx, node=node) for node, gfx in enumerate(targets, 1))
    return diagnosis_of(machine(gpus=gpus, python={"version": python}, driver={"version": module}, system=system)).case


def pin(snapshot, **options):
    return workflow.pin(Request(), PinOptions(offline=True, **options), Mirrors(), Dialogue(), diagnosis_of(snapshot))


@given(
    st.lists(st.sampled_from(sorted(TABLES.gpus)), min_size=1, max_size=2),
    st.sampled_from([None, "9.9.9.32100000", *(row.module for row in TABLES.drivers.values() if row.module)]),
    st.sampled_from(["3.10.4", "3.11.0", "3.12.3", "3.14.0"]),
)
def test_a_choice_has_kernels_and_suits_the_driver(targets, module, python):
    examined = case(*targets, python=python, module=module)
    if best := best_build(examined):
        assert set(best.targets) <= best.build.targets
        assert driver_supports(examined, best.build.rocm) is not False
        assert best.targets == (override_target(best.env[OVERRIDE]),) if best.env else set(best.targets) <= set(targets)
        assert ("[device-" in best.requirements[0]) == best.build.channel.device_extras


@pytest.mark.parametrize(
    ("examined", "expected"),
    [
        (case("gfx942"), "torch==2.14.0+rocm7.2"),
        (case("gfx942", module=None), "torch==2.14.0+rocm7.2"),
        (case("gfx942", module="6.10.5"), "torch==2.10.0+rocm7.0"),
        (case("gfx942", module="7.1.9"), "torch[device-gfx942]==2.14.0+rocm10.1.0"),
        (case("gfx942", module="9.9.9.32100000"), "torch[device-gfx942]==2.15.0+rocm10.2.0"),
        (case("gfx942", module="6.8.5", glibc="2.17"), "torch==2.6.0+rocm6.1"),
        (case("gfx906"), "torch==2.9.1+rocm6.3"),
        (case("gfx1031"), "torch[device-gfx1031]==2.13.0+rocm10.0.0"),
        (case("gfx1031", "gfx1100"), "torch[device-gfx1031,device-gfx1100]==2.12.0+rocm10.0.0"),
        (case("gfx1100", "gfx1036"), "torch==2.12.1+rocm7.2"),
        (case("gfx1100", "gfx803"), "torch==2.12.1+rocm7.2"),
        (case("gfx1151", module=None, kernel="6.18.4"), "torch[device-gfx1151]==2.12.0+rocm10.0.0"),
    ],
)
def test_choices(examined, expected):
    best = best_build(examined)
    assert (best.requirements, best.env) == ((expected,), {})


def test_a_build_that_is_wrong_for_wide_heads_is_avoided_only_for_a_model_that_has_them():
    small = diagnosis_of(machine(), model="HuggingFaceTB/SmolLM2-135M").case
    assert [best_build(each).build.torch for each in (case("gfx1100"), small)] == ["2.12.1+rocm7.2", "2.14.0+rocm7.2"]


def test_an_override_is_a_last_resort_and_never_harms_a_second_card():
    assert best_build(case("gfx1031", module="6.12.12")).env == {OVERRIDE: "10.3.0"}
    assert best_build(case("gfx1031", "gfx1100", module="6.12.12")) is None
    assert best_build(case("gfx1010", module="6.12.12")) is None


def test_a_python_that_was_merely_not_seen_counts_only_offline():
    examined = case("gfx1031", python="3.11.7")
    assert best_build(examined).env == {OVERRIDE: "10.3.0"}
    assert ranked_builds(examined, index_will_tell=True)[0].build.torch == "2.13.0+rocm10.0.0"


def test_wsl_gets_its_variable():
    assert best_build(case("gfx1100", module=None, wsl=Wsl(dxg=True))).env == {"HSA_ENABLE_DXG_DETECTION": "1"}


@pytest.mark.parametrize(
    ("changes", "what_must_change"),
    [
        ({"gpus": (gpu("gfx1201"),), "driver": {"version": "6.3.6"}}, "driver 6.0 does not support ROCm 6.4"),
        ({"gpus": (gpu("gfx803"),)}, "no kernels for gfx803"),
        ({"gpus": (gpu("gfx1033"),)}, "gradients are wrong"),
        ({"system": {"architecture": "aarch64"}}, "x86_64 only"),
        ({"gpus": (gpu("gfx950"),), "python": {"version": "3.9.1"}}, "no wheel for Python 3.9"),
        ({"gpus": ()}, "--gpu"),
    ],
)
def test_when_nothing_fits_it_says_what_must_change(changes, what_must_change):
    with pytest.raises(DoctorError, match=what_must_change):
        pin(machine(**changes), fresh=True)


def test_every_newer_build_has_a_reason():
    result = pin(machine(driver={"version": "6.10.5"}), fresh=True)
    reasons = {build: group.reason for group in result.why_not for build in group.builds}
    assert reasons["2.14.1+rocm7.2"] == "driver 6.3 does not support ROCm 7.2"
    assert "2.9.1+rocm6.4" not in reasons and "2.15.0+rocm10.0" in reasons


def test_an_igpu_is_hidden():
    assert pin(machine(gpus=(gpu("gfx1036"), gpu("gfx1100", node=2)))).env == {"HIP_VISIBLE_DEVICES": "1"}


def test_a_working_torch_is_kept_and_a_wrong_one_is_not():
    own = "2.10.0+git8514f05"
    kept = pin(machine(torch={"version": own}, add=[package("torch", own)]))
    assert (kept.kept, kept.index_url, kept.requirements[0]) == (True, None, f"torch=={own}")
    assert not pin(machine(gpus=(gpu("gfx950"),))).kept
    assert not pin(machine(), python_version="3.13").kept


def test_companions_come_only_on_request_or_when_needed():
    vision = "torchvision==0.28.0+rocm7.2"
    assert pin(machine()).family == ("torch==2.13.0+rocm7.2",)
    assert vision in pin(machine(), extras=("torchvision",)).family
    assert vision in pin(machine(add=[package("timm", "1.0", "torchvision")])).family


def test_companion_of_the_installed_torch():
    def wanted(version, name="torchvision"):
        return companion_requirement(diagnosis_of(machine(torch={"version": version})).case, name)

    assert wanted("2.14.0+rocm10.1.0")[0] == "torchvision[device-gfx1100]==0.29.0a0+rocm10.1.0"
    assert wanted("2.14.0+rocm10.1.0", "torchaudio")[0] == "torchaudio==2.11.0.3+rocm10.1.0"
    assert wanted("2.11.0+rocm7.13.0")[1] == "https://repo.amd.com/rocm/whl/gfx110X-all/"
    assert wanted("2.9.1+rocm7.2.1.gitff65f5bc")[2] is True
    assert wanted("2.10.0+git8514f05") is None


def test_qlora_adds_bitsandbytes_only_where_it_has_a_library():
    assert "bitsandbytes>=0.50.2" in pin(machine(), profile="qlora").libraries
    vega = pin(machine(gpus=(gpu("gfx906"),)), profile="qlora")
    assert "bitsandbytes" not in " ".join(vega.requirements) and "left out" in " ".join(vega.reasons)


def pinned_from(tmp_path, snapshot, *words):
    (file := tmp_path / "machine.json").write_bytes(msgspec.json.encode(snapshot))
    return doctor("pin", "--offline", "--from", file, *words)


def test_a_torch_that_check_would_replace_is_not_kept(tmp_path):
    assert pinned_from(tmp_path, machine(), "--json").json["kept"]
    pin = pinned_from(tmp_path, machine(driver={"version": "6.3.6"}), "--json").json
    assert not pin["kept"] and "is not kept" in pin["reasons"][0]


@pytest.mark.parametrize(
    ("snapshot", "next_step"),
    [
        (machine(python={"version": "3.10.12"}), "--python-version 3.11"),
        (machine(add=[package("torch", "2.9.1+git89")], torch={"version": "2.9.1+git89"}), "pin --fresh"),
    ],
)
def test_a_profile_that_cannot_be_had_names_the_next_step(tmp_path, snapshot, next_step):
    run = pinned_from(tmp_path, snapshot, "--profile", "llama-factory")
    assert run.status == 1 and next_step in run.err
