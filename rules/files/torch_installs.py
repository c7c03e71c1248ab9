"""Follow a job's installs in order, since one may remove the torch that the next would have kept."""

import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from packaging.requirements import Requirement

from rocm_doctor.core.files.written_job import InstallCommand, Requested, Setup, WrittenJob
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import COMPANIONS, NEED_TORCH, ROCM_SOURCE
from rocm_doctor.core.versions import satisfies
from rocm_doctor.projects.conda_specs import brings_conda_torch
from rocm_doctor.tables.tutorials import on_rocm

OTHER_BUILD = re.compile(r"(?:^|[/+_=]|%2B)(cu\d+|cuda[\d.]*|cpu|xpu)(?![a-z])")
CONDA_TORCH = re.compile(r"torch|torchvision|torchaudio|pytorch-(cuda|gpu|cpu)")
UNKNOWN_VERSION = ""
# `other-build`: it names one. `own-torch`: a package that pins its own. The last three: as a dependency.
Cause = Literal["other-build", "pypi", "conda", "own-torch", "renews", "brings", "conda-brings"]
_ASKED_FOR = ("other-build", "conda", "conda-brings")  # The line itself names that build, or conda as its source.


class WrongTorch(NamedTuple):
    setup: Setup
    command: InstallCommand
    wanted: Requested
    cause: Cause
    certain: bool
    had_torch: bool  # The one that the setup began with was still there.

    @property
    def for_cpu(self) -> bool:
        if self.cause == "conda-brings":  # conda chooses the CUDA build only where it finds NVIDIA's driver.
            return True
        said = [*_sources(self.command, self.wanted.requirement), *(w.requirement.name for w in self.command.wanted)]
        return any(re.search(r"(^|[/+_=-]|%2B)cpu(only)?(?![a-z])", text) for text in said)


def wrong_torches(job: WrittenJob, case: Case) -> Iterator[WrongTorch]:
    offering = offering_rocm(job)
    seen: set[int] = set()
    for setup in job.setups:
        for wrong in _Walk(setup, case).wrong:
            is_choice = wrong.command.place.context != "sure" and wrong.cause in _ASKED_FOR
            own_way = any(map(installs_rocm_torch, setup.commands))
            if setup.file in offering and (not has_rocm_torch(setup) or (is_choice and own_way)):
                continue
            if id(wrong.command) not in seen:
                seen.add(id(wrong.command))
                yield wrong._replace(certain=wrong.certain and not (own_way and wrong.command.place.context != "sure"))


def offering_rocm(job: WrittenJob) -> set[str]:
    """List the files whose author gave them a way for ROCm. They may offer other builds beside it."""
    return {setup.file for setup in (job.uncorrected or job).setups if has_rocm_torch(setup)}


def has_rocm_torch(setup: Setup) -> bool:
    from_image = setup.image and (setup.base == "rocm" or ROCM_SOURCE.search(setup.image.name))
    return bool(from_image) or any(map(installs_rocm_torch, setup.commands))


def installs_rocm_torch(command: InstallCommand) -> bool:
    torches = (wanted.requirement for wanted in command.wanted if wanted.requirement.name == "torch")
    return command.verb == "install" and any(_gets_rocm_build(command, torch, ROCM_SOURCE) for torch in torches)


def _sources(command: InstallCommand, wanted: Requirement) -> list[str]:
    return [wanted.url or str(wanted.specifier), *command.values("--index-url", "--torch-backend")]


_MAY_BE_ROCM = re.compile(rf"{ROCM_SOURCE.pattern}|^auto$|\$", re.IGNORECASE)  # A variable may hold anything.


def _gets_rocm_build(command: InstallCommand, wanted: Requirement, rocm: re.Pattern[str] = _MAY_BE_ROCM) -> bool:
    """Tell whether ROCm's build wins: pip takes the highest version of any index, uv the first index with one."""
    if any(map(rocm.search, _sources(command, wanted))):
        return True
    exact = any(bound.operator == "==" for bound in wanted.specifier)
    return (command.tool == "uv" or exact) and any(
        map(rocm.search, command.values("--extra-index-url", "--find-links"))
    )


class _Walk:
    def __init__(self, setup: Setup, case: Case) -> None:
        self._setup, self.wrong = setup, list[WrongTorch]()
        self._present = _at_the_start(setup, case)
        self._original = "torch" in self._present
        self._unsure = setup.base == "unknown"  # Anything may be there.
        for command in setup.commands:
            if not command.has("--target", "--dry-run"):
                self._follow(command, [wanted for wanted in command.wanted if case.applies(wanted.requirement)])

    def _follow(self, command: InstallCommand, requested: list[Requested]) -> None:
        if command.verb == "uninstall":
            for wanted in requested:
                self._present.pop(wanted.requirement.name, None)
            self._original &= "torch" in self._present
            return
        fetched = [wanted for wanted in requested if self._fetches(command, wanted.requirement)]
        torch = next((wanted.requirement for wanted in fetched if wanted.requirement.name == "torch"), None)
        if torch and _gets_rocm_build(command, torch):
            self.wrong = [
                wrong for wrong in self.wrong if wrong.command.place.context != "sure" or _outlives(wrong, fetched)
            ]
        causes = ((wanted, self._cause(command, wanted.requirement)) for wanted in requested)
        found = [(wanted, cause) for wanted, cause in causes if cause and not command.has("--no-index")]
        for wanted, cause in sorted(found, key=lambda pair: pair[0].requirement.name != "torch")[:1]:
            certain = self._is_certain(command, wanted, cause)
            self.wrong.append(WrongTorch(self._setup, command, wanted, cause, certain, self._original))
            self._present.setdefault("torch", UNKNOWN_VERSION)
        self._present |= {wanted.requirement.name: _exact_version(wanted.requirement) for wanted in fetched}
        self._unsure |= command.opaque

    def _fetches(self, command: InstallCommand, wanted: Requirement) -> bool:
        if command.has("--upgrade", "--force-reinstall") or wanted.name in command.values("--upgrade-package"):
            return True
        if wanted.url or OTHER_BUILD.search(str(wanted.specifier)) or wanted.name not in self._present:
            return True
        if self._present[wanted.name] == UNKNOWN_VERSION:
            return any(bound.operator == "==" for bound in wanted.specifier)
        return satisfies(self._present[wanted.name], wanted.specifier) is False

    def _cause(self, command: InstallCommand, wanted: Requirement) -> Cause | None:
        if _gets_rocm_build(command, wanted):
            return None
        if command.tool == "conda":
            return self._conda_cause(command, wanted)
        if wanted.name in ("torch", *COMPANIONS):
            extra = command.values("--extra-index-url", "--find-links")
            names_one = any(map(OTHER_BUILD.search, [*_sources(command, wanted), *extra]))
            # Only this machine's own torch is known to be there, so that pip would skip the line.
            if names_one and (self._setup.described or self._setup.base != "machine" or self._fetches(command, wanted)):
                return "other-build"
            may_be_there = self._unsure and not command.has("--upgrade", "--force-reinstall") and not wanted.specifier
            return "pypi" if self._fetches(command, wanted) and not (wanted.url or may_be_there) else None
        if command.has("--no-deps") or wanted.url or command.tool == "lock":
            return None
        if on_rocm(wanted.name) == "own-torch" and self._fetches(command, wanted):
            return "own-torch"
        if wanted.name not in NEED_TORCH or any(other.requirement.name == "torch" for other in command.wanted):
            return None
        eager = command.has("--upgrade") and (command.tool == "uv" or "eager" in command.values("--upgrade-strategy"))
        if "torch" in self._present:
            return "renews" if eager or command.has("--force-reinstall") else None
        return None if self._unsure or command.opaque else "brings"

    def _conda_cause(self, command: InstallCommand, wanted: Requirement) -> Cause | None:
        """Say why conda would install its own torch over pip's, which it does not see."""
        if CONDA_TORCH.fullmatch(wanted.name):
            return "conda"
        has_rocm = any(installs_rocm_torch(other) for other in self._setup.commands if other.tool == "conda")
        is_judged_by_name = has_rocm or any(CONDA_TORCH.fullmatch(w.requirement.name) for w in command.wanted)
        may_be_rocm = command.has("--no-deps") or any(map(_MAY_BE_ROCM.search, command.values("--channel")))
        return "conda-brings" if brings_conda_torch(wanted.name) and not (is_judged_by_name or may_be_rocm) else None

    def _is_certain(self, command: InstallCommand, wanted: Requested, cause: Cause) -> bool:
        name, extra = wanted.requirement.name, command.values("--extra-index-url", "--find-links")
        if command.has("--constraint") or any(map(_MAY_BE_ROCM.search, extra)):
            return False
        if cause in _ASKED_FOR:
            return True
        forced = command.has("--upgrade", "--force-reinstall")
        may_be_met = self._unsure or self._present.get(name) == UNKNOWN_VERSION
        if cause == "pypi" and self._setup.described and self._original and name not in self._present:
            return False  # Its reader is meant to have the whole family already.
        if cause in ("brings", "own-torch") and wanted.place.context == "guide":
            return False
        return forced or not may_be_met or (self._setup.base == "machine" and not self._unsure)


def _outlives(wrong: WrongTorch, fetched: list[Requested]) -> bool:
    """Whether conda's torchvision or torchaudio stays, built for conda's torch, when pip replaces that torch."""
    left = {w.requirement.name for w in wrong.command.wanted} - {w.requirement.name for w in fetched}
    return wrong.cause == "conda" and bool(left & set(COMPANIONS))


def _exact_version(wanted: Requirement) -> str:
    exact = (bound.version for bound in wanted.specifier if bound.operator == "==" and "*" not in bound.version)
    return next(exact, UNKNOWN_VERSION)


def _at_the_start(setup: Setup, case: Case) -> dict[str, str]:
    if setup.base == "machine":
        present, torch = case.versions, case.snapshot.torch
        if torch or setup.described:  # Another build stands in for the ROCm torch of the machine that it is meant for.
            present["torch"] = torch.version if torch and torch.backend == "rocm" else UNKNOWN_VERSION
        return present
    if setup.base not in ("rocm", "cuda"):
        return {}
    image = setup.image.name if setup.image else ""
    present = dict.fromkeys(("torch", *COMPANIONS, *["vllm"] * ("vllm" in image)), UNKNOWN_VERSION)
    tagged = re.search(r"pytorch_(?:release_)?(\d\.\d+\.\d+)", image)
    return present | ({"torch": tagged[1]} if tagged else {})
