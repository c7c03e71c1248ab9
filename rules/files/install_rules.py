"""What a tutorial's install lines would do to this machine's torch."""

import re

from packaging.requirements import Requirement

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.facts.torch_family import COMPANIONS
from rocm_doctor.core.facts.user_file import PipCommand, UserFile
from rocm_doctor.core.findings import Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import numbers, satisfies
from rocm_doctor.rules.base import Findings, found_at, rule
from rocm_doctor.wheels.choice.ranking import best_build, index_url, ranked_builds

PIN_A_CUDA_TORCH = ("vllm", "xformers")
NEED_TORCH = ("accelerate", "bitsandbytes", "peft", "trl", "timm", "sentence-transformers", "llamafactory", "unsloth")
_ROCM_SOURCE = re.compile(r"rocm|amd\.com|radeon|gfx\d|^auto$|[${]", re.IGNORECASE)  # A variable may hold anything.
_OTHER_BUILD = re.compile(r"(?:^|[/+]|%2B)(?:cu\d+|cpu)\b")
UNKNOWN_VERSION = ""


@rule("torch")
def install_replaces_torch(file: UserFile, case: Case) -> Findings:
    """An install line would replace the ROCm torch.

    PyPI's torch is a CUDA build. An upgrade, another version, or a package that pins its own torch brings it in
    over the ROCm one; PyPI's torchvision and torchaudio do not fit a ROCm torch either.

    Repair: Take the torch family out of the line. `rocm-doctor guard` makes pip refuse such a change, and
    `rocm-doctor pin` gives the right wheels.

    Source: https://github.com/xuhuisheng/rocm-gfx803/issues/12
    """
    # The lines are followed in order, since one may remove the torch that the next would have kept.
    torch = case.snapshot.torch
    present = {name: package.version for name, package in case.packages.items()}
    if torch:  # Another build stands in for the ROCm torch of the machine that the tutorial is meant for.
        present["torch"] = torch.version if torch.backend == "rocm" else UNKNOWN_VERSION
    severity: Severity = "error" if case.gpus or (torch and torch.backend == "rocm") else "warning"
    for command in file.commands:
        if command.has("--target", "--dry-run", "--no-index"):
            continue
        for wanted, place in command.wanted:
            if command.verb == "uninstall":
                present.pop(wanted.name, None)
            elif case.applies(wanted):
                if message := _harm(command, wanted, present):
                    advice = _("Leave the torch family out of this line, and add --no-deps for a package that pins it.")
                    level = "warning" if _may_be_held(command) else severity
                    yield found_at(place, level, message, advice)
                    present.setdefault(wanted.name, UNKNOWN_VERSION)
                    break
                if _fetches(command, wanted, present):
                    present[wanted.name] = UNKNOWN_VERSION


def _may_be_held(command: PipCommand) -> bool:
    sources = command.values("--extra-index-url", "--find-links")
    return command.has("--constraint") or any(map(_ROCM_SOURCE.search, sources))


def _fetches(command: PipCommand, wanted: Requirement, present: dict[str, str]) -> bool:
    if command.has("--upgrade", "--force-reinstall") or wanted.url or wanted.name not in present:
        return True
    if present[wanted.name] == UNKNOWN_VERSION:
        return any(bound.operator == "==" for bound in wanted.specifier)
    return satisfies(present[wanted.name], wanted.specifier) is False


def _harm(command: PipCommand, wanted: Requirement, present: dict[str, str]) -> str | None:
    words = {"requirement": wanted.name + str(wanted.specifier)}
    if _gets_rocm_build(command, wanted):
        return None
    if wanted.name in ("torch", *COMPANIONS) and _fetches(command, wanted, present):
        sources = [wanted.url or str(wanted.specifier), *command.values("--index-url", "--torch-backend")]
        if any(map(_OTHER_BUILD.search, sources)):
            return _("This installs a CUDA or CPU build of {requirement}, which cannot use an AMD GPU.").format(**words)
        return (
            None if wanted.url else _("This takes {requirement} from PyPI, where it is a CUDA build.").format(**words)
        )
    if command.has("--no-deps") or wanted.url:
        return None
    if wanted.name in PIN_A_CUDA_TORCH and _fetches(command, wanted, present):
        return _("PyPI's {requirement} is built for CUDA, and brings a CUDA torch with it.").format(**words)
    eager = command.has("--upgrade") and (command.uv or "eager" in command.values("--upgrade-strategy"))
    if wanted.name not in NEED_TORCH or any(other.requirement.name == "torch" for other in command.wanted):
        return None
    if eager or command.has("--force-reinstall"):
        return _("This also renews what {requirement} depends on, so torch comes from PyPI.").format(**words)
    if "torch" not in present:
        return _("No torch is installed at this point, so {requirement} brings PyPI's CUDA build.").format(**words)
    return None


def _gets_rocm_build(command: PipCommand, wanted: Requirement) -> bool:
    """pip takes the highest version of all its indexes, which is PyPI's. uv takes the first index that has the name."""
    if _ROCM_SOURCE.search(wanted.url or str(wanted.specifier)):
        return True
    main = command.values("--index-url", "--torch-backend")
    if any(map(_ROCM_SOURCE.search, main)):
        return True
    exact = any(bound.operator == "==" for bound in wanted.specifier)
    return (command.uv or exact) and any(map(_ROCM_SOURCE.search, command.values("--extra-index-url", "--find-links")))


@rule("torch")
def index_too_old(file: UserFile, case: Case) -> Findings:
    """An install line uses an index that is too old for this machine.

    A wheel has code only for the GPUs of its time. torch then sees the GPU, and fails at the first operation.

    Repair: Use the index that `rocm-doctor pin` names.

    Source: https://github.com/pytorch/pytorch/issues/147626
    """
    for command in file.commands:
        torch = next((wanted for wanted in command.wanted if wanted.requirement.name == "torch"), None)
        for url in command.values("--index-url", "--extra-index-url", "--find-links") if torch else ():
            if torch and (reason := _objection(url, torch.requirement, case)):
                message = _("No torch that this line can take from {url} suits this machine: {reason}.")
                best = best_build(case)
                source = index_url(case, best.build) if best else None
                option = "--find-links" if best and best.build.channel.flat else "--index-url"
                commands = [shell("pip", "install", *best.requirements, option, source)] if best and source else []
                advice = _("Keep a ROCm torch that works, or take the build that `rocm-doctor pin` chooses.")
                message = message.format(url=url, reason=reason)
                yield found_at(torch.place, "error", message, advice, *commands)


def _objection(url: str, wanted: Requirement, case: Case) -> str | None:
    """None also when the tables do not know the index or the version."""
    candidates = ranked_builds(case)
    named = re.search(r"/whl/(rocm[0-9.]+)", url)  # Mirrors of pytorch.org keep its folders.
    there = [c for c in candidates if c.build.index.url.rstrip("/").endswith(named[0] if named else url.rstrip("/"))]
    if named and candidates and numbers(named[1][4:]) < min(candidate.build.rocm for candidate in candidates):
        return _("it is older than every ROCm release that the libraries run on")
    allowed = [candidate for candidate in there if satisfies(candidate.build.torch, wanted.specifier)]
    return allowed[0].objections[0] if allowed and allowed[0].objections else None


@rule("libraries")
def unquoted_requirement(file: UserFile, case: Case) -> Findings:
    for command in file.commands:
        if command.unquoted:
            message = _("The shell takes the < or > of {requirements} for a redirection, so pip never sees the limit.")
            message = message.format(requirements=", ".join(command.unquoted))
            advice = _("Write {quoted}").format(quoted=" ".join(f'"{text}"' for text in command.unquoted))
            yield found_at(command.place, "warning", message, advice)


@rule("libraries")
def uv_uninstall_yes(file: UserFile, case: Case) -> Findings:
    """uv pip uninstall is given -y.

    uv never asks. Before 0.11.8 it refuses the flag and removes nothing, while a notebook carries on with the next
    line.

    Repair: Remove -y.

    Source: https://github.com/astral-sh/uv/pull/19082
    """
    for command in file.commands:
        if command.uv and command.verb == "uninstall" and command.has("--yes"):
            message = _("uv before 0.11.8 refuses -y and uninstalls nothing; later releases ignore it.")
            yield found_at(command.place, "warning", message, _("Remove -y."))
