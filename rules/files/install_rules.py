"""What a job's installs would do to torch, and what they would bring that is of no use on ROCm."""

import re

from packaging.requirements import Requirement

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import Image, WrittenJob
from rocm_doctor.core.findings import Finding, Severity
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import ROCM_SOURCE, TRITONS, is_runtime
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import numbers, satisfies
from rocm_doctor.rules.base import Findings, found_at, rule
from rocm_doctor.rules.files.torch_corrections import corrected, family_parts, rocm_torch, without
from rocm_doctor.rules.files.torch_installs import WrongTorch, offering_rocm, wrong_torches
from rocm_doctor.tables.tutorials import known_image, on_rocm
from rocm_doctor.wheels.choice.listed_builds import PER_FAMILY
from rocm_doctor.wheels.choice.ranking import ranked_builds

_CUDA_EXTRA = re.compile(r"cu(da)?-?\d+|(cuda|flash[-_]attn|xformers)$")
_CAUSES = {
    "other-build": N_("This installs a CUDA or CPU build of {requirement}, which cannot use an AMD GPU."),
    "pypi": N_("This takes {requirement} from PyPI, where it is a CUDA build."),
    "conda": N_("This takes {requirement} from conda, which has builds for CUDA and the CPU, and none for ROCm."),
    "conda-brings": N_("conda's {requirement} brings conda's own torch, which is built for the CPU or CUDA, not ROCm."),
    "own-torch": N_("PyPI's {requirement} is built for CUDA, and brings a CUDA torch with it."),
    "renews": N_("This also renews what {requirement} depends on, so torch comes from PyPI."),
    "brings": N_("No torch is installed at this point, so {requirement} brings PyPI's CUDA build."),
}


def _reported(wrong: WrongTorch, job: WrittenJob, case: Case) -> Finding:
    wanted, torch = wrong.wanted.requirement, case.snapshot.torch
    for_amd = wrong.setup.described or not job.here or case.gpus or (torch and torch.backend == "rocm")
    message = _(_CAUSES[wrong.cause]).format(requirement=wanted.name + str(wanted.specifier))
    if wrong.command.tool == "lock":
        advice = _("Take torch from a ROCm index in pyproject.toml, and lock again.")
    elif wrong.cause == "own-torch":
        advice = _("Leave it out, or install its makers' build for ROCm.")
    elif wrong.cause == "conda-brings":
        advice = _("Install it with pip, after a ROCm torch.")
    elif wrong.had_torch:
        advice = _("Leave the torch family out of this line, and add --no-deps for a package that pins it.")
    else:
        advice = _("First install the build that `rocm-doctor pin` chooses.")
    severity: Severity = "error" if wrong.certain and for_amd else "warning"
    return found_at(wrong.wanted.place, severity, message, advice, edits=corrected(wrong, job, case))


@rule("torch")
def install_replaces_torch(job: WrittenJob, case: Case) -> Findings:
    """An install line would replace the ROCm torch.

    PyPI's torch is a CUDA build. An upgrade, another version, or a package that pins its own torch brings it in
    over the ROCm one; PyPI's torchvision and torchaudio do not fit a ROCm torch either.

    Repair: Take the torch family out of the line. `rocm-doctor guard` makes pip refuse such a change, and
    `rocm-doctor pin` gives the right wheels.

    Source: https://github.com/xuhuisheng/rocm-gfx803/issues/12
    """
    return [_reported(wrong, job, case) for wrong in wrong_torches(job, case) if not wrong.setup.described]


@rule("torch")
def torch_cuda_build(job: WrittenJob, case: Case) -> Findings:
    offering, on_amd = offering_rocm(job), [c.image for c in job.containers if "/dev/kfd" in c.devices]
    images = {s.image: None for s in job.setups if s.image and (s.file not in offering or s.image in on_amd)}
    for image in images:
        if (known := known_image(image.name)).base == "cuda":
            message = _("The image {image} holds a torch that is built for NVIDIA GPUs.").format(image=image.name)
            advice = _("Start from a ROCm image, such as rocm/pytorch.")
            if needs_conda := _uses_its_conda(image, job):
                advice += " " + _("That image may have no conda: install one, or use apt and pip in its place.")
            yield found_at(image.place, "error", message, advice, edits=() if needs_conda else _other_image(image))
        elif known.nvidia:
            message = _("The image {image} holds NVIDIA's libraries, which an AMD GPU cannot use.")
            advice = _("Start from a ROCm image, such as rocm/pytorch.")
            yield found_at(image.place, "warning", message.format(image=image.name), advice, edits=_other_image(image))
    yield from (_reported(w, job, case) for w in wrong_torches(job, case) if w.setup.described and not w.for_cpu)


def _uses_its_conda(image: Image, job: WrittenJob) -> bool:
    """Tell whether the job runs the conda that comes with pytorch/pytorch, and installs none of its own."""
    commands = [command for setup in job.setups if setup.image == image for command in setup.commands]
    brings_one = any(re.search(r"(?i)mini(conda|forge)|anaconda3|micromamba", text) for text, _place in job.strings)
    return not brings_one and any(c.tool == "conda" or "/opt/conda/" in c.place.text for c in commands)


def _other_image(image: Image) -> Edits:
    known = known_image(image.name)
    found = re.search(known.name, image.name.lower().removeprefix("docker.io/"))
    return image.place.set_to(found.expand(known.instead)) if found and known.instead else ()


@rule("torch")
def torch_cpu_build(job: WrittenJob, case: Case) -> Findings:
    return [_reported(w, job, case) for w in wrong_torches(job, case) if w.setup.described and w.for_cpu]


@rule("libraries")
def cuda_only_extension(job: WrittenJob, case: Case) -> Findings:
    radeon = next((gpu for gpu in case.training_gpus if gpu.gfx and not gpu.gfx.startswith("gfx9")), None)
    offering = offering_rocm(job)
    for command, wanted in job.installed():
        name, url, place = wanted.requirement.name, wanted.requirement.url or "", wanted.place
        is_choice = place.context != "sure" and place.location.file in offering
        with_torch = is_runtime(name) and any(other.requirement.name == "torch" for other in command.wanted)
        sources = " ".join([url, *(option.value for option in command.options)])
        if command.tool == "lock" or is_choice or with_torch or ROCM_SOURCE.search(sources):
            continue
        if not case.applies(wanted.requirement):
            continue
        if extras := sorted(filter(_CUDA_EXTRA.match, wanted.requirement.extras)):
            message = _("The extra {extra} of {name} brings packages that are built for CUDA.")
            kept = ",".join(sorted(wanted.requirement.extras - set(extras)))
            edits = place.respelt(r"\[.*?\]", kept and f"[{kept}]")
            advice = _("Remove {name}.").format(name=f"[{extras[0]}]")
            yield found_at(place, "warning", message.format(extra=extras[0], name=name), advice, edits=edits)
        if on_rocm(name) == "cuda-only" or (on_rocm(name) != "fine" and re.search(r"cu\d+", url)):
            message = _("This build of {name} works only on NVIDIA GPUs.").format(name=name)
        elif on_rocm(name) == "compiled" and radeon and not url and place.location.file not in offering:
            message = _("PyPI has no ROCm wheel of {name}. pip would compile it, which often fails on {gpu}.")
            message = message.format(name=name, gpu=radeon.label)
        else:
            continue
        advice = _("Leave it out, or install its makers' build for ROCm.")
        yield found_at(place, "warning", message, advice, edits=without(command, wanted, job))


@rule("torch")
def index_too_old(job: WrittenJob, case: Case) -> Findings:
    """An install line uses an index that is too old for this machine.

    A wheel has code only for the GPUs of its time. torch then sees the GPU, and fails at the first operation.

    Repair: Use the index that `rocm-doctor pin` names.

    Source: https://github.com/pytorch/pytorch/issues/147626
    """
    in_images = {id(command) for setup in job.setups if setup.image for command in setup.commands}
    for command in job.commands:
        torch = next((wanted for wanted in command.wanted if wanted.requirement.name == "torch"), None)
        for url in command.values("--index-url", "--extra-index-url", "--find-links") if torch else ():
            if torch and (objection := _objection(url, torch.requirement, job, case, id(command) in in_images)):
                message = _("No torch that this line can take from {url} suits this machine: {reason}.")
                source = rocm_torch(job, case, command)
                option = "--find-links" if source and source.origin.flat else "--index-url"
                commands = [shell("pip", "install", *source.requirements, option, source.origin.url)] if source else []
                edits = command.rewrite(family_parts(command, case), source) if source else ()
                advice = _("Keep a ROCm torch that works, or take the build that `rocm-doctor pin` chooses.")
                # A project that brings its own old libraries may well run on it.
                is_own = objection[1] and (
                    id(command) in in_images or command.tool != "pip" or torch.place.context != "sure"
                )
                # A guide may have a line for each family of GPUs.
                is_own = is_own or ("/gfx" in url and torch.place.context != "sure")
                message = message.format(url=url, reason=objection[0])
                yield found_at(torch.place, "warning" if is_own else "error", message, advice, *commands, edits=edits)


def _floor_of_newest_libraries(job: WrittenJob, case: Case) -> str | None:
    """Give the torch that is needed by the libraries that the files install in their newest releases."""
    newest = {wanted.requirement.name for _command, wanted in job.installed() if not wanted.requirement.specifier}
    return max(
        (row.torch for name, row in case.tables.torch_floors.items() if name in newest), key=numbers, default=None
    )


def _objection(url: str, wanted: Requirement, job: WrittenJob, case: Case, in_image: bool) -> tuple[str, bool] | None:
    """Say what is wrong with an index, and whether only software is; None if nothing is, or the tables do not know."""
    candidates = ranked_builds(case)
    families = case.tables.channels[PER_FAMILY].families
    if served := next((members for name, members in families.items() if f"/{name}/" in f"{url}/"), None):
        other = next((gpu.gfx for gpu in case.training_gpus if gpu.gfx and gpu.runs_as not in served), None)
        return (_("it has no kernels for {gfx}").format(gfx=other), False) if other else None
    named = re.search(r"/whl/(rocm[0-9.]+)", url)  # Mirrors of pytorch.org keep its folders.
    there = [c for c in candidates if c.build.index.url.rstrip("/").endswith(named[0] if named else url.rstrip("/"))]
    if named and candidates and numbers(named[1][4:]) < min(candidate.build.rocm for candidate in candidates):
        return _("it is older than every ROCm release that the libraries run on"), True
    allowed = next((candidate for candidate in there if satisfies(candidate.build.torch, wanted.specifier)), None)
    if not allowed or not allowed.objections:
        floor = _floor_of_newest_libraries(job, case) if allowed and not wanted.specifier else None
        is_behind = floor and all(numbers(candidate.build.torch) < numbers(floor) for candidate in there)
        return (
            (_("the libraries need {requirement}").format(requirement=f"torch>={floor}"), True) if is_behind else None
        )
    has_kernels = set(allowed.targets) <= allowed.build.targets
    return None if has_kernels and in_image else (allowed.objections[0], has_kernels)  # An image has its own Python.


@rule("libraries")
def triton_conflict(job: WrittenJob, case: Case) -> Findings:
    own = next((name for name in sorted(TRITONS - {"triton"}) if name in case.packages), None)
    for command in (command for setup in job.setups if own and setup.base == "machine" for command in setup.commands):
        if command.verb != "install" or any(ROCM_SOURCE.search(option.value) for option in command.options):
            continue
        for wanted in (w for w in command.wanted if w.requirement.name == "triton" and case.applies(w.requirement)):
            message = _("PyPI's triton would overwrite the files of {own}, which belongs to torch.").format(own=own)
            advice = _("Remove {name}.").format(name="triton")
            yield found_at(wanted.place, "warning", message, advice, edits=command.rewrite([wanted], None))


@rule("libraries")
def unquoted_requirement(job: WrittenJob, case: Case) -> Findings:
    for command in job.commands:
        if command.unquoted:
            message = _("The shell takes the < or > of {requirements} for a redirection, so pip never sees the limit.")
            spots = [wanted.place.tail for wanted in command.unquoted]
            texts = [spot.text if spot else str(w.requirement) for spot, w in zip(spots, command.unquoted, strict=True)]
            advice = _("Write {quoted}").format(quoted=" ".join(f'"{text}"' for text in texts))
            edits = [edit for s in spots if s for edit in s.replaced(f"{s.quote}{s.text}{s.quote}")]
            message = message.format(requirements=", ".join(texts))
            yield found_at(command.unquoted[0].place, "warning", message, advice, edits=tuple(edits))


@rule("libraries")
def uv_uninstall_yes(job: WrittenJob, case: Case) -> Findings:
    """uv pip uninstall is given -y.

    uv never asks. Before 0.11.8 it refuses the flag and removes nothing, while a notebook carries on with the next
    line.

    Repair: Remove -y.

    Source: https://github.com/astral-sh/uv/pull/19082
    """
    for command in job.commands:
        if command.tool == "uv" and command.verb == "uninstall" and command.has("--yes"):
            message = _("uv before 0.11.8 refuses -y and uninstalls nothing; later releases ignore it.")
            place = next(option.place for option in command.options if option.name == "--yes")
            yield found_at(place, "warning", message, _("Remove -y."), edits=place.removed())
