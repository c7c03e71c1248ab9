"""Other builds are really installed and imported. Which of them compute wrongly is made up, as none computes."""

import os
import subprocess
from pathlib import Path

import pytest

import rocm_doctor.display.results  # noqa: F401  (It gives a question its text.)
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.findings import Finding
from rocm_doctor.core.machine.snapshot import Live, Trial
from rocm_doctor.kernel_trials.plan import KernelOptions, KernelPlan
from rocm_doctor.kernel_trials.result import KernelResult, TriedKernel
from rocm_doctor.machine.diagnosis import Request, examine
from rocm_doctor.probes.trial_plan import adapter_trials, on
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows import kernels
from rocm_doctor.workflows.dialogue import Consent, Dialogue
from rocm_doctor.workflows.other_builds import BuildOptions, try_other_builds
from tests.support.stand_ins import GOOD_STACK, needs_multi_arch, tree
from tests.support.vendors import FUTURE

pytestmark = needs_multi_arch
FAULT = KernelResult(
    model="m", device="cuda", dtype="bf16", trials=(TriedKernel("lora", False, 1.0, 0, "lora", "wrong", 0.1, ""),),
    findings=(Finding("kernel-wrong", "error", "Wrong.", subject=("lora",)),),
)  # fmt: skip
SEEN = "import peft, torch.version, _rocm_sdk_core as sdk; print(torch.version.__version__, len(sdk.__path__))"


@pytest.fixture
def env(vendors, environment):
    return vendors.image(environment(*GOOD_STACK), "whl-next", "torch[device-gfx942]==2.14.0+rocm10.2.0")


@pytest.fixture
def search(env, vendors):
    def run(result_of, dialogue, **options):
        def trials(python):
            version, sdks = subprocess.check_output([python, "-Bc", SEEN], text=True).split()
            assert sdks == "1"
            return [Trial(id="lora", kind="lora", result=result_of(version, python))]

        chosen = BuildOptions(mirrors=Mirrors(torch_index=f"{vendors.url}/whl-next"), **options)
        case = examine(Request(python=str(env.folder), gpus=("gfx942",)))
        return try_other_builds(case, FAULT, chosen, trials, dialogue)

    return run


def only_the_newest(version, python):
    return "ok" if version == FUTURE else "wrong"


def test_it_switches_to_the_first_build_that_passes_and_undo_goes_back(env, search):
    before, asked = tree(env.folder), []
    result = search(only_the_newest, Dialogue(ask=lambda question: not asked.append(str(question))))
    assert [build.passed for build in result.builds] == [False, False, True]
    assert result.passed and result.switched_to == env.versions()["torch"] == FUTURE
    assert sum("is a download of about" in question for question in asked) == 3
    assert not os.listdir(Path(os.environ["XDG_STATE_HOME"], "rocm-doctor/scratch"))
    assert len(env.run("history", "--all", "--json").json["entries"]) == 1
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


@pytest.mark.parametrize(
    ("options", "yes", "tried"), [({}, True, 0), ({"other_builds": True}, False, 0), ({"other_builds": True}, True, 3)]
)
def test_yes_alone_neither_looks_nor_switches(env, search, options, yes, tried):
    before, result = tree(env.folder), search(only_the_newest, Dialogue(Consent(yes=yes)), **options)
    assert (len(result.builds), result.passed, tree(env.folder)) == (tried, False, before)


@pytest.mark.slow
def test_a_trial_that_is_skipped_is_no_pass(search):
    result = search(lambda *_: "skipped", Dialogue(Consent(yes=True)), switch=True)
    assert not result.switched_to and len(result.builds) == 3


def test_a_switch_that_fails_its_trials_in_place_is_taken_back(env, search):
    before = tree(env.folder)
    with pytest.raises(DoctorError, match="taken back"):
        search(lambda _, python: "ok" if "scratch" in python else "nan", Dialogue(Consent(yes=True)), switch=True)
    assert tree(env.folder) == before


def test_kernels_comes_to_other_builds_when_no_setting_cures_the_fault(env, vendors, monkeypatch):
    case = examine(Request(python=str(env.folder), gpus=("gfx942",)))
    plan = KernelPlan("m", "cuda", "bf16", tuple(on(adapter_trials(case.goal.architecture), "fp32", "cuda:0")))

    def run(self, requests, *others, **options):
        version = subprocess.check_output([self.runner.python, "-Bc", SEEN], text=True).split()[0]
        result = "wrong" if version.startswith("2.14") else "ok"
        return Live(
            trials=tuple(
                Trial(id=r.id, kind=r.kind, device=r.device, result=result, error=1.0, tolerance=0.1) for r in requests
            )
        )

    monkeypatch.setattr(kernels, "plan_kernels", lambda *arguments, **options: plan)
    monkeypatch.setattr(TrialRunner, "run", run)
    builds = BuildOptions(switch=True, mirrors=Mirrors(torch_index=f"{vendors.url}/whl-next"))
    result = kernels.try_and_cure(case, KernelOptions(), Dialogue(Consent(yes=True)), builds=builds)
    assert result.passed and result.switched_to == env.versions()["torch"] and not result.switched_to.startswith("2.14")
