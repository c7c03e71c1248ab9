"""Packages that are compiled against torch, and must match it."""

import re

from rocm_doctor.core.findings import Fix, FixAction, InstallFromTorchIndex, Level, Remove, Require, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.copies import in_the_way
from rocm_doctor.core.machine.snapshot import Extension, Package, Torch
from rocm_doctor.core.machine.torch_family import COMPANIONS, TRITONS
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import local_tag, numbers, satisfies, series
from rocm_doctor.rules.base import Findings, Skip, found, manual, rule
from rocm_doctor.rules.machine.helpers import (
    RIGHT_TORCH,
    automatic,
    imports_fine,
    need_rocm_torch,
    need_torch,
    remove,
    use_copies,
)
from rocm_doctor.wheels.choice.ranking import companion_requirement, index_url

BACKEND_NAMES = {"rocm": "ROCm", "cuda": "CUDA", "cpu": "CPU", "other": "XPU"}
_BUNDLED_RELEASES = r"(?:rocm|cu|cpu|$)"  # The tags of published wheels, as against a local build's git hash.


def _made_for(case: Case, torch: Torch, companion: Extension) -> str | None:
    """Return the torch that a companion was made for, when that is not the one installed."""
    have, stable = series(torch.version), case.tables.stable_abi[companion.name]
    pinned = next((n for n in case.requirements_of(case.packages[companion.name], "torch") if n.name == "torch"), None)
    exact = [clause.version for clause in pinned.specifier if clause.operator == "=="] if pinned else []
    if pinned and exact and satisfies(torch.version, pinned.specifier):
        return None
    if numbers(companion.version) >= numbers(stable.since)[:2] and numbers(have) >= numbers(stable.torch):
        return None
    rows = case.tables.companions.items()
    partners = [series(name) for name, row in rows if series(getattr(row, companion.name)) == series(companion.version)]
    partners = partners or [series(version) for version in exact]
    if not partners and numbers(companion.version) >= numbers(stable.since):
        partners = [stable.torch]
    if not partners:
        raise Skip(_("{name} {version} is not in the tables").format(name=companion.name, version=companion.version))
    return None if have in partners else partners[0]


def _fault(case: Case, torch: Torch, companion: Extension) -> tuple[Severity, str] | None:
    names = {"name": companion.name, "version": companion.version, "torch": torch.version}
    if companion.backend not in (None, "cpu", torch.backend):
        message = _("{name} {version} is built for {backend}, and torch {torch} is not, so it cannot be imported.")
        return "error", message.format(**names, backend=BACKEND_NAMES[companion.backend or ""])
    works = imports_fine(case, companion.name)
    if made_for := _made_for(case, torch, companion):
        # Makers of images compile the two together, whatever their numbers.
        if re.match(_BUNDLED_RELEASES, local_tag(companion.version)) and not (works and ".git" in companion.version):
            message = _("{name} {version} is built for torch {made_for}, not for {torch}.")
            return "error", message.format(**names, made_for=made_for)
        if not works:
            return "warning", _("{name} {version} is usually paired with torch {made_for}, not {torch}.").format(
                **names, made_for=made_for
            )
    own = re.search(r"rocm([0-9.]+)", local_tag(companion.version))
    if own and case.rocm and numbers(own[1])[:2] != case.rocm[:2] and not works:
        # ROCm 7 and 10 share one HIP major version, and so one soname.
        loads = min(numbers(own[1])[0], 7) == min(case.rocm[0], 7)
        return "warning" if loads else "error", _(
            "{name} {version} is built on another ROCm release than torch {torch}."
        ).format(**names)
    if companion.backend == "cpu" != torch.backend:
        return "warning", _("{name} {version} is built for the CPU, so its operators fail on the GPU.").format(**names)
    return None


def _match(case: Case, name: str, severity: Severity) -> Fix:
    if known := companion_requirement(case, name):
        wanted, url, flat = known
        is_needed = case.dependents(name) or name in case.goal.of_files
        action = InstallFromTorchIndex((wanted,), url, flat, removal_will_do=severity == "error" and not is_needed)
        return automatic("safe", _("Install {requirement} from {index}.").format(requirement=wanted, index=url), action)
    if severity == "error":
        return remove(case, name)
    command = shell(case.snapshot.python.executable, "-c", f"import {name}")
    return manual(_("If this import works, leave it; otherwise uninstall {name}.").format(name=name), command)


def _companion(case: Case, name: str) -> Findings:
    if companion := case.extension(name):
        torch = need_torch(case)
        if not numbers(companion.version) or not numbers(torch.version):
            raise Skip(_("the version {version} cannot be compared").format(version=companion.version))
        if fault := _fault(case, torch, companion):
            raised = [trial.detail for trial in case.trials("import") if trial.subject == name]
            evidence = [companion.evidence, f"{torch.path}/version.py: {torch.version}", *raised]
            yield found(*fault, evidence, _match(case, name, fault[0]))


@rule("libraries", after=RIGHT_TORCH)
def torchvision_mismatch(case: Case) -> Findings:
    """torchvision was built for another torch release or another back end.

    transformers imports it whenever it is installed, so `import peft` dies with "Could not import module
    'BloomPreTrainedModel'", far from the cause: "operator torchvision::nms does not exist". `pip check`
    sees nothing, because PyPI's metadata omits the back end.

    Repair: Install the one from torch's own index, or remove it. Training on text does not need it.

    Source: https://github.com/ROCm/legacy-rocm-build/issues/5899
    """
    return _companion(case, "torchvision")


@rule("libraries", after=RIGHT_TORCH)
def torchaudio_mismatch(case: Case) -> Findings:
    """torchaudio was built for another torch release or another back end.

    Libraries import it whenever it is installed, and then fail on a missing libc10_cuda.so or an undefined
    symbol.

    Repair: Install the one from torch's own index, or remove it. Training on text does not need it.

    Source: https://github.com/xuhuisheng/rocm-gfx803/issues/23
    """
    return _companion(case, "torchaudio")


@rule("libraries", after=RIGHT_TORCH)
def cuda_only_extension(case: Case) -> Findings:
    """An extension such as flash-attn, xformers or vLLM is built for CUDA.

    Their PyPI wheels link against NVIDIA's libraries. Code that finds them installed tries to use them, and
    fails on libcudart.so.

    Repair: Remove it, or install its ROCm build. torch's own attention needs no extension.

    Source: https://github.com/facebookresearch/xformers/issues/1070
    """
    need_rocm_torch(case)
    for extension in case.snapshot.extensions:
        if extension.backend == "cuda" and extension.name not in COMPANIONS:
            module = extension.name.replace("-", "_")
            raised = [trial.detail for trial in case.trials("import") if trial.culprit.startswith(module)]
            message = _("{name} {version} is built for CUDA, and cannot run on an AMD GPU.")
            message = message.format(name=extension.name, version=extension.version)
            yield found(
                "error" if raised else "warning", message, [extension.evidence, *raised], remove(case, extension.name)
            )


def _triton_of_another_torch(case: Case, triton: Package) -> Findings:
    """Report a Triton that is not torch's own. Only torch.compile minds, and only Unsloth calls that unasked."""
    torch = case.packages.get("torch")
    for needed in case.requirements_of(torch, "triton") if torch else ():
        pins = [clause.version for clause in needed.specifier if clause.operator == "=="]
        if needed.name not in TRITONS or not pins or series(pins[0]) == series(triton.version):
            continue
        wanted = f"{needed.name}=={pins[0]}"
        fix = manual(_("Install {requirement} from the index that this torch came from.").format(requirement=wanted))
        message = _("torch asks for {requirement}, and torch.compile may fail with {name} {version}.")
        message = message.format(requirement=wanted, name=triton.name, version=triton.version)
        yield found("warning" if "unsloth" in case.packages else "info", message, [triton.info], fix, [triton.name])


def _hidden_triton(case: Case) -> Findings:
    """Report the Triton that was installed with torch, where PyPI's has since been put in front of it."""
    torch, packages = case.packages.get("torch"), case.snapshot.packages
    for own in (copy for copy in packages if copy.name in TRITONS and copy.state == "hidden"):
        covers = [copy for copy in in_the_way(packages, own) if copy.is_there and copy.folder != own.folder]
        from_pypi = [copy for copy in covers if copy.name == "triton" and not local_tag(copy.version)]
        if torch and own.location == torch.location and from_pypi and ("rocm" in own.name or local_tag(own.version)):
            message = _("PyPI's triton {version} hides the {name} {own} that came with torch.")
            message = message.format(version=from_pypi[0].version, name=own.name, own=own.version)
            yield found("warning", message, [from_pypi[0].path, own.path], use_copies(case, [own]))


@rule("libraries", after=RIGHT_TORCH)
def triton_conflict(case: Case) -> Findings:
    """Two Triton packages are installed over each other, or the only one is not torch's.

    `triton`, `triton-rocm` and `pytorch-triton-rocm` all unpack into one folder. The mixture fails when
    anything compiles a kernel, and removing one of them takes files of the other with it.

    Repair: Remove the one that torch did not ask for, and reinstall the other.

    Source: https://github.com/ROCm/ROCm/issues/4698
    """
    need_rocm_torch(case)
    if hidden := list(_hidden_triton(case)):
        yield from hidden
        return
    rocm_first = sorted(TRITONS & case.packages.keys(), key=lambda name: ("rocm" not in name, name))
    tritons = [case.packages[name] for name in rocm_first]
    if len(tritons) == 1:
        yield from _triton_of_another_torch(case, tritons[0])
    if len({package.location for package in tritons}) == len(tritons):
        return
    keep = next((package for package in tritons if "torch" in case.dependents(package.name)), tritons[0])
    strays, wanted = tuple(package.name for package in tritons if package is not keep), f"{keep.name}=={keep.version}"
    summary = _("Remove {strays}, and reinstall {requirement}.").format(strays=", ".join(strays), requirement=wanted)
    if case.build and (url := index_url(case, case.build)):
        level: Level = "consent" if any(case.dependents(name) for name in strays) else "safe"
        fix = automatic(level, summary, Remove(strays), InstallFromTorchIndex((wanted,), url, case.build.channel.flat))
    else:
        fix = manual(summary + " " + _("Only the maker of this torch can supply that Triton."))
    message = _("{names} have overwritten each other's files.").format(names=", ".join(p.name for p in tritons))
    yield found("warning", message, [f"{package.location}/{package.info}" for package in tritons], fix)


@rule("libraries", "background", after=(*RIGHT_TORCH, "torchvision-mismatch"))
def processor_unavailable(case: Case) -> Findings:
    """Gemma 4's AutoProcessor cannot be loaded, since torchvision or Pillow is missing.

    It prepares images too, so it needs both, even for text. SFTTrainer loads it unless it is given a
    `processing_class`. Training on text with the tokenizer needs neither.

    Repair: Install the torchvision that was built for this torch, and Pillow; or pass `processing_class=tokenizer`.

    Source: transformers 5.27.1 models/gemma4/processing_gemma4.py
    """
    torch, model = need_torch(case), case.goal.architecture
    missing = [name for name in ("torchvision", "pillow") if name not in case.packages]
    if not (missing and model and model.is_gemma4):
        return
    actions: list[FixAction] = [Require(("pillow",))] if "pillow" in missing else []
    evidence = [_("For text, pass processing_class=tokenizer to SFTTrainer, and neither is needed.")]
    if "torchvision" in missing and (known := companion_requirement(case, "torchvision")):
        actions.append(InstallFromTorchIndex((known[0],), known[1], known[2]))
    fix = automatic("safe", _("Install {requirements}.").format(requirements=", ".join(missing)), *actions)
    if len(actions) < len(missing):
        summary = _("Install torchvision from where torch {version} came from. Any other breaks the imports.")
        fix = manual(summary.format(version=torch.version))
    message = _("Gemma 4's AutoProcessor, and an SFTTrainer without processing_class, fail without {names}.")
    yield found("info", message.format(names=", ".join(missing)), evidence, fix, subject=missing)
