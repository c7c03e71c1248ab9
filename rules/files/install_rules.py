"""What a tutorial's install lines would do to this machine's torch."""

import re
from collections.abc import Iterator

from packaging.requirements import Requirement

from rocm_doctor.core.facts.machine_case import Case
from rocm_doctor.core.facts.torch_family import COMPANIONS
from rocm_doctor.core.facts.user_file import PipCommand, UserFile
from rocm_doctor.core.findings import Finding, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import numbers, satisfies
from rocm_doctor.wheels.choice.ranking import best_build, index_url, ranked_builds

PIN_A_CUDA_TORCH = ("vllm", "xformers")
NEED_TORCH = ("accelerate", "bitsandbytes", "peft", "trl", "timm", "sentence-transformers", "llamafactory", "unsloth")
_ROCM_SOURCE = re.compile(r"rocm|amd\.com|radeon|gfx\d|^auto$|[${]", re.IGNORECASE)  # A variable may hold anything.
_OTHER_BUILD = re.compile(r"(?:^|[/+]|%2B)(?:cu\d+|cpu)\b")
UNKNOWN_VERSION = ""


def replaced_torch(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    """Follows the lines in order, since one may remove the torch that the next would have kept."""
    torch = case.snapshot.torch
    present = {name: package.version for name, package in case.packages.items()}
    if torch:  # Another build stands in for the ROCm torch of the machine that the tutorial is meant for.
        present["torch"] = torch.version if torch.backend == "rocm" else UNKNOWN_VERSION
    severity: Severity = "error" if case.gpus or (torch and torch.backend == "rocm") else "warning"
    for command in tutorial.commands:
        if command.has("--target", "--dry-run", "--no-index"):
            continue
        for wanted, place in command.wanted:
            if command.verb == "uninstall":
                present.pop(wanted.name, None)
            elif case.applies(wanted):
                if message := _harm(command, wanted, present):
                    advice = _("Leave the torch family out of this line, and add --no-deps for a package that pins it.")
                    level = "warning" if _may_be_held(command) else severity
                    yield place.finding("install-replaces-torch", level, message, advice, layer="torch")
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


def old_index(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for command in tutorial.commands:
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
                yield torch.place.finding("index-too-old", "error", message, advice, *commands, layer="torch")


def _objection(url: str, wanted: Requirement, case: Case) -> str | None:
    """None also when the tables do not know the index or the version."""
    candidates = ranked_builds(case)
    named = re.search(r"/whl/(rocm[0-9.]+)", url)  # Mirrors of pytorch.org keep its folders.
    there = [c for c in candidates if c.build.index.url.rstrip("/").endswith(named[0] if named else url.rstrip("/"))]
    if named and candidates and numbers(named[1][4:]) < min(candidate.build.rocm for candidate in candidates):
        return _("it is older than every ROCm release that the libraries run on")
    allowed = [candidate for candidate in there if satisfies(candidate.build.torch, wanted.specifier)]
    return allowed[0].objections[0] if allowed and allowed[0].objections else None


def unquoted_requirements(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for command in tutorial.commands:
        if command.unquoted:
            message = _("The shell takes the < or > of {requirements} for a redirection, so pip never sees the limit.")
            message = message.format(requirements=", ".join(command.unquoted))
            advice = _("Write {quoted}").format(quoted=" ".join(f'"{text}"' for text in command.unquoted))
            yield command.place.finding("unquoted-requirement", "warning", message, advice)


def uv_uninstall_yes(tutorial: UserFile, case: Case) -> Iterator[Finding]:
    for command in tutorial.commands:
        if command.uv and command.verb == "uninstall" and command.has("--yes"):
            message = _("uv before 0.11.8 refuses -y and uninstalls nothing; later releases ignore it.")
            yield command.place.finding("uv-uninstall-yes", "warning", message, _("Remove -y."))


RULES = (replaced_torch, old_index, unquoted_requirements, uv_uninstall_yes)
