"""Is the installed torch the right kind, and new enough?"""

from collections.abc import Iterator

from packaging.specifiers import SpecifierSet

from rocm_doctor.core.facts.machine_case import ALLOCATOR_VARIABLES, Case
from rocm_doctor.core.facts.tables import KnownIssue
from rocm_doctor.core.findings import Fix, Require, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.versions import numbers, requirement, satisfies
from rocm_doctor.rules.base import Findings, Skip, found, manual, rule
from rocm_doctor.rules.machine.helpers import (
    HAS_GPU,
    RIGHT_TORCH,
    ROCM_TORCH,
    automatic,
    labels,
    need_gpus,
    need_rocm_torch,
    need_torch,
    replace_torch,
    set_variables,
    try_kernels,
    variable,
)


@rule("torch", after=("gpu-unsupported",))
def torch_missing(case: Case) -> Findings:
    """torch is not installed in this interpreter.

    A plain `pip install torch` would bring PyPI's build, which is for NVIDIA GPUs. On a cloud image, check
    first that this is the right interpreter: the image's torch may be in another.

    Repair: Install the ROCm build that `rocm-doctor pin` chooses.

    Source: rules/data/wheels.toml
    """
    if case.snapshot.torch is None:
        python, recorded = case.snapshot.python, case.packages.get("torch")
        evidence = _("{info} is there, but the torch folder is gone.").format(info=recorded.info) if recorded else None
        yield found("error", _("torch is not installed."), [python.executable, evidence], replace_torch(case))


def _wrong_build(case: Case, backend: str, message: str) -> Findings:
    torch, system = need_torch(case), case.snapshot.system
    if torch.backend == backend:
        evidence = [f"{torch.path}/version.py: hip = None, cuda = {torch.cuda}", labels(case.training_gpus)]
        # Beside an NVIDIA card, a CUDA torch may be just what its owner wants.
        in_use = backend == "cuda" and system.nvidia_gpu
        yield found("error", message.format(version=torch.version), evidence, replace_torch(case, consent=in_use))


@rule("torch", "gpu-only", after=(*HAS_GPU, "gpu-unsupported", "torch-missing"))
def torch_cuda_build(case: Case) -> Findings:
    """torch is built for NVIDIA GPUs.

    PyPI's torch is a CUDA build and usually has the highest number, so any `pip install` that wants a newer
    torch replaces the ROCm one. It then fails with "Found no NVIDIA driver", or trains on the CPU.

    Repair: Install the ROCm build, and keep it with `rocm-doctor guard`.

    Source: https://github.com/YanWenKun/ComfyUI-Docker/issues/187
    """
    return _wrong_build(case, "cuda", _("torch {version} is built for NVIDIA GPUs, and cannot use an AMD one."))


@rule("torch", "gpu-only", after=(*HAS_GPU, "gpu-unsupported", "torch-missing"))
def torch_cpu_build(case: Case) -> Findings:
    """torch is built for the CPU only.

    Installers fall back to it silently when they do not recognise the GPU. Training then runs without an
    error, a hundred times slower.

    Repair: Install the ROCm build that `rocm-doctor pin` chooses.

    Source: https://github.com/unslothai/unsloth/issues/8731
    """
    return _wrong_build(case, "cpu", _("torch {version} is built for the CPU, and cannot use the GPU."))


def _torch_floors(case: Case) -> Iterator[tuple[str, str]]:
    """Who asks, and for at least which version."""
    needs = {needed.name: needed for needed in filter(None, map(requirement, case.goal.requirements))}
    stated = [(_("the recipe"), needs.pop("torch").specifier)] if "torch" in needs else []
    for package in filter(None, map(case.packages.get, needs)):
        who, row = f"{package.name} {package.version}", case.tables.torch_floors.get(package.name)
        parsed = filter(None, (requirement(text) for text in package.requires if text.startswith("torch")))
        # transformers states its floor only in its "torch" extra, and enforces it all the same.
        stated += [
            (who, n.specifier) for n in parsed if n.name == "torch" and str(n.marker or "") in ("", 'extra == "torch"')
        ]
        if row and numbers(package.version) >= numbers(row.since):
            stated.append((who, SpecifierSet(f">={row.torch}")))
    return ((who, clause.version) for who, specifier in stated for clause in specifier if clause.operator == ">=")


@rule("torch", after=RIGHT_TORCH)
def torch_too_old(case: Case) -> Findings:
    """torch is older than the training libraries need.

    transformers switches off a torch below its floor, and then claims that PyTorch is not installed.

    Repair: Install a newer ROCm build. The one that is replaced is kept, so that `undo` can restore it.

    Source: https://pypi.org/project/transformers/
    """
    version = need_torch(case).version
    if not numbers(version):
        raise Skip(_("the version {version} cannot be compared").format(version=version))
    if unmet := [(who, floor) for who, floor in _torch_floors(case) if satisfies(version, f">={floor}") is False]:
        floor = max((floor for _who, floor in unmet), key=numbers)
        message = _("torch {version} is too old: {floor} or later is needed.").format(version=version, floor=floor)
        yield found("error", message, [f"{who}: torch>={floor}" for who, floor in unmet], replace_torch(case))


@rule("libraries", after=RIGHT_TORCH)
def numpy_abi(case: Case) -> Findings:
    """NumPy 2 is installed under a torch that was built for NumPy 1.

    torch before 2.3 cannot exchange arrays with NumPy 2, and fails with "Numpy is not available".

    Repair: Install `numpy<2`, or a newer torch.

    Source: https://github.com/deepbeepmeep/Wan2GP/issues/1073
    """
    torch, numpy = need_torch(case), case.packages.get("numpy")
    if numpy and numbers(numpy.version) >= (2,) and () < numbers(torch.version) < (2, 3):
        message = _("torch {torch} was built for NumPy 1, and NumPy {numpy} is installed.")
        fix = automatic("safe", _("Install {requirements}.").format(requirements="numpy<2"), Require(("numpy<2",)))
        yield found("warning", message.format(torch=torch.version, numpy=numpy.version), [numpy.info], fix)


def issues_in_effect(case: Case, finding: str, package: str, version: str) -> Iterator[tuple[KnownIssue, str]]:
    """The known issues of one finding that hold on this machine, each with the GPUs that it concerns."""
    channel = case.build.index.channel if case.build else None
    aotriton = case.snapshot.torch.aotriton if case.snapshot.torch else None
    for issue in case.tables.known_issues.values():
        if (issue.finding, issue.package) != (finding, package) or not case.rocm or not case.meets(issue):
            continue
        # The trials of 0.1.0 have no id, and were not at the model's shapes.
        if case.is_cured(issue.trial) or any(t.id and t.result != "skipped" for t in case.trials(issue.trial)):
            continue
        if gpus := [
            gpu for gpu in need_gpus(case) if issue.affects(version, case.rocm, channel, gpu.runs_as or "", aotriton)
        ]:
            yield issue, labels(gpus)


def _remedy(case: Case, issue: KnownIssue) -> Fix:
    if issue.trial:
        return try_kernels(case)
    if not issue.allocator_option:
        return replace_torch(case) if issue.avoid else manual(_(issue.advice))
    env = case.snapshot.env
    rest = {
        name: ",".join(option for option in env[name].split(",") if option.strip() != issue.allocator_option) or None
        for name in ALLOCATOR_VARIABLES
        if issue.allocator_option in env.get(name, "")
    }
    return set_variables(_(issue.advice), **rest)


@rule("torch", "gpu-only", "momentary", after=(*ROCM_TORCH, "gfx-not-in-build"))
def known_issue(case: Case) -> Findings:
    """This build is known to misbehave on this GPU, or with this setting.

    It installs and imports, and then crashes or computes wrongly. The tables list such combinations, each
    with its source.

    Repair: Follow the advice in the finding; usually another build is free of the fault.

    Source: rules/data/known_issues.toml
    """
    return reported(case, "known-issue")


def reported(case: Case, finding: str) -> Findings:
    version = need_rocm_torch(case).version
    for issue, gpus in issues_in_effect(case, finding, "torch", version):
        message = _("With torch {version} on {gpus}, {symptom}.").format(
            version=version, gpus=gpus, symptom=_(issue.symptom)
        )
        evidence = [variable(case, name) for name in ALLOCATOR_VARIABLES if issue.allocator_option]
        grave = issue.avoid or issue.allocator_option or issue.trial
        severity: Severity = "error" if grave and issue.proven else "warning" if grave else "info"
        yield found(severity, message, [*evidence, *(s for s in issue.source if "://" in s)], _remedy(case, issue))
