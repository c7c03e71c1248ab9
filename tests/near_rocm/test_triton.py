"""trl's Triton kernels with the real Triton: compiled for each GPU, and run by its interpreter."""

import os
from pathlib import Path

import msgspec
import pytest

from rocm_doctor.core.models.recipe import TINY
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.models.goals import load_goal
from rocm_doctor.probes.trial_plan import compile_trial, model_trials, on
from rocm_doctor.probes.trial_runs import TrialRunner
from rocm_doctor.tables.matrix import load_tables
from tests.support import stand_in_gpu

pytestmark = pytest.mark.slow

REFUSED_FAMILIES = ("GCN4", "GCN5.0", "RDNA1", "RDNA2")  # RDNA2 includes gfx1030, which AMD supports.
KERNELS = ("_backward_kernel", "_forward_kernel")
# Added to the stand-in. The interpreter works on the host's memory, and has none of the GPU's own maths library.
INTERPRETING = """
def with_interpreter(execute, module):
    execute(module)
    module.libdevice = types.SimpleNamespace(expm1=lambda x: module.tl.exp(x) - 1 + float(os.environ["EXPM1_ERROR"]))

    @wrap(type(module._forward_kernel), "run")
    def _(original, kernel, *args, **kwargs):
        assert all(tensor.is_cuda for tensor in tensors_in(args)), "a kernel cannot read the host's memory"
        with open(os.environ["LAUNCHES"], "a") as launches, torch._C.DisableTorchFunction():
            print(kernel.fn.__name__, file=launches)
            return original(kernel, *args, **kwargs)

AroundImport("trl.kernels.chunked_logprob", with_interpreter)
"""


@pytest.fixture(scope="module")
def model():
    return load_goal(None, TINY, load_tables()).architecture


@pytest.fixture
def variables(tmp_path_factory, tmp_path, triton_folder):
    return os.environ | stand_in_gpu.variables(tmp_path_factory.getbasetemp(), triton_folder) | {
        "TRITON_CACHE_DIR": str(tmp_path / "cache")
    }  # fmt: skip


def test_the_loss_compiles_for_every_gpu_that_triton_knows(training_python, triton_folder, variables, model, tmp_path):
    gpus = load_tables().gpus
    runner = TaskRunner(str(training_python), variables | {"PYTHONPATH": str(triton_folder)})  # With no GPU at all.
    trials = TrialRunner(runner).run(on([compile_trial(model, gfx) for gfx in gpus], "bf16", "cpu")).trials
    refused = [gfx for gfx, gpu in gpus.items() if gpu.family in REFUSED_FAMILIES]
    assert {gfx: (trial.result, trial.detail) for gfx, trial in zip(gpus, trials, strict=True)} == {
        gfx: ("raised", f"RuntimeError: unsupported target: '{gfx}'") if gfx in refused else ("ok", "") for gfx in gpus
    }
    for gfx in gpus.keys() - refused:
        objects = (file for file in tmp_path.glob("cache/*/*.hsaco") if f"-{gfx}".encode() in file.read_bytes())
        assert sorted(file.stem for file in objects) == list(KERNELS)


@pytest.fixture
def interpret(training_python, variables, model, tmp_path):
    """The results of `loss-trl` in these precisions, and the kernels that were launched."""

    def run(*dtypes, expm1_error=0.0):
        (tmp_path / "sitecustomize.py").write_text(Path(stand_in_gpu.__file__).read_text() + INTERPRETING)
        env = variables | {
            "PYTHONPATH": f"{tmp_path}{os.pathsep}{variables['PYTHONPATH']}",
            "TRITON_INTERPRET": "1",
            "LAUNCHES": str(launches := tmp_path / "launches"),
            "EXPM1_ERROR": str(expm1_error),
        }
        wide = msgspec.structs.replace(model, vocab_size=2500)  # Several blocks of the kernel, and a ragged last one.
        loss = [request for request in model_trials(wide, ["trl"]) if request.id == "loss-trl"]
        requests = [request for dtype in dtypes for request in on(loss, dtype, "cuda:0")]
        return TrialRunner(TaskRunner(str(training_python), env)).run(requests).trials, launches.read_text().split()

    return run


def test_the_loss_trial_passes_with_the_real_kernel(interpret):
    trials, launches = interpret("fp32", "fp16", "bf16")
    assert [(trial.result, trial.detail) for trial in trials] == [("ok", "")] * 3
    assert [launches.count(kernel) for kernel in KERNELS] == [6, 6]  # Each trial runs twice.


def test_a_fault_inside_the_kernel_fails_the_trial(interpret):
    (trial,), _launches = interpret("fp16", expm1_error=0.05)
    assert (trial.result, trial.part) == ("wrong", "gradient of hidden")
