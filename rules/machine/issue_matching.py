"""Which rows of known_issues.toml hold for what is installed, and the findings that they give."""

from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from rocm_doctor.core.findings import Fix, Require, SetVariable, Severity
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import ALLOCATOR_VARIABLES, Case
from rocm_doctor.core.machine.devices import Device
from rocm_doctor.core.machine.snapshot import Trial
from rocm_doctor.core.tables import KnownIssue
from rocm_doctor.core.versions import name_of, numbers
from rocm_doctor.rules.base import Findings, found, manual
from rocm_doctor.rules.machine.helpers import (
    answered,
    automatic,
    labels,
    replace_torch,
    set_variables,
    try_kernels,
    variable,
)
from rocm_doctor.rules.trial_rules import describe
from rocm_doctor.wheels.choice.ranking import best_build, known_issues

EXPERIMENTAL_ATTENTION = "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL"
_FAILURE_HAS_ITS_OWN_FINDING = ("attention", "4bit")


class IssueMatch(NamedTuple):
    name: str
    issue: KnownIssue
    version: str  # Of its package.
    gpus: tuple[Device, ...]
    failed: tuple[Trial, ...]  # The trials that bear it out.


def attention_is_fused(case: Case, gpu: Device) -> bool:
    """Whether a GPU gets fused attention. An unknown AOTriton is taken to be like the newest in the tables."""
    rows, torch = case.tables.attention, case.snapshot.torch
    row = rows.get((torch and torch.aotriton) or "") or rows[max(rows, key=numbers)]
    return gpu.runs_as not in row.experimental or case.has_setting(f"{EXPERIMENTAL_ATTENTION}=1")


def trials_on(case: Case, gpu: Device, kind: str) -> list[Trial]:
    """List the trials that gave an answer on a GPU, or on another of its target."""
    devices = {f"cuda:{index}" for index, other in enumerate(case.visible_gpus) if other.gfx == gpu.gfx}
    return [trial for trial in answered(case, kind) if devices.intersection(trial.device.split(","))]


def _meets_trigger(trial: Trial, issue: KnownIssue) -> bool:
    """Whether a trial would show an issue. Those of 0.1.0 have no id, and were not at the model's shapes."""
    wide_enough = not issue.heads_above or numbers(trial.id.removeprefix("attention-")) > (issue.heads_above,)
    return bool(trial.id) and fnmatchcase(trial.id, issue.trial_ids) and wide_enough


def _is_worked_around(case: Case, issue: KnownIssue) -> bool:
    applied = [case.has_setting(f"{name}={value}") for name, value in issue.workaround.items()]
    return (bool(applied) and all(applied)) or any(map(case.has_setting, issue.unless)) or case.is_cured(issue.trial)


def _match(case: Case, name: str, issue: KnownIssue) -> IssueMatch | None:
    torch = case.snapshot.torch
    installed = torch if issue.package == "torch" else case.packages.get(issue.package)
    if not installed or (issue.profiler and not (torch and torch.bundles_profiler)) or _is_worked_around(case, issue):
        return None

    def affects(gfx: str | None) -> bool:
        return issue.affects(installed.version, case.rocm, case.channel, gfx or "", torch.aotriton if torch else None)

    if not any(gpu.gfx for gpu in case.training_gpus):  # A fault between two libraries needs no GPU.
        applies = issue.package != "torch" and affects(None)
        return IssueMatch(name, issue, installed.version, (), ()) if applies else None
    gpus, failures = [], []
    for gpu in case.training_gpus:
        # An override changes the kernels that a GPU gets, not its driver or its firmware.
        if not affects(gpu.runs_as if issue.of_a_build else gpu.gfx):
            continue
        trials = [trial for trial in trials_on(case, gpu, issue.trial) if _meets_trigger(trial, issue)]
        failed = [trial for trial in trials if trial.failed]
        decided = trials and (not failed or issue.trial in _FAILURE_HAS_ITS_OWN_FINDING)
        if not decided and (not issue.fused_attention or attention_is_fused(case, gpu)):
            gpus.append(gpu)
            failures += failed
    return IssueMatch(name, issue, installed.version, tuple(gpus), tuple(failures)) if gpus else None


def matches(case: Case, finding: str | None = None) -> list[IssueMatch]:
    """List the known issues that apply, of one finding or of all. The first row of a fault stands for its others."""
    first: dict[str, IssueMatch] = {}
    for name, issue in case.issues_met.items():
        if issue.finding and finding in (None, issue.finding) and (match := _match(case, name, issue)):
            first.setdefault(issue.allocator_option or issue.symptom, match)
    return list(first.values())


def _without_allocator_option(case: Case, option: str) -> dict[str, str | None]:
    values = {name: case.snapshot.env.get(name, "").replace(" ", "") for name in ALLOCATOR_VARIABLES}
    return {
        name: ",".join(other for other in value.split(",") if other != option) or None
        for name, value in values.items()
        if option in value
    }


def _remedy(case: Case, issue: KnownIssue) -> Fix:
    if issue.workaround:
        changes = (SetVariable(name, value or None) for name, value in issue.workaround.items())
        return automatic("safe" if issue.harmless else "consent", _(issue.advice), *changes)
    if issue.allocator_option:
        return set_variables(_(issue.advice), **_without_allocator_option(case, issue.allocator_option))
    if issue.upgrade:
        summary = _("Install {requirements}.").format(requirements=issue.upgrade)
        return automatic("safe", summary, Require((issue.upgrade,)))
    if issue.avoid:
        return replace_torch(case)
    return manual(_(issue.advice)) if issue.advice else try_kernels(case)


def _severity(case: Case, issue: KnownIssue) -> Severity:
    if issue.experts and not (case.goal.architecture and case.goal.architecture.num_experts):
        return "info"
    grave = issue.avoid or issue.allocator_option or issue.trial or issue.workaround or issue.upgrade
    return issue.severity or ("error" if issue.avoid and issue.proven else "warning" if grave else "info")


def _message(match: IssueMatch) -> str:
    issue = match.issue
    if issue.package != "torch":
        message = _("With {name} {version}, {symptom}.")
    else:
        message = _("With torch {version} on {gpus}, {symptom}.") if issue.of_a_build else _("On {gpus}, {symptom}.")
    return message.format(name=issue.package, version=match.version, gpus=labels(match.gpus), symptom=_(issue.symptom))


def _conditions_seen(case: Case, match: IssueMatch) -> Iterator[str | None]:
    issue, snapshot = match.issue, case.snapshot
    yield from (variable(case, name) for name in ALLOCATOR_VARIABLES if issue.allocator_option)
    yield from issue.settings
    if issue.kernels:
        yield f"Linux {snapshot.system.kernel}"
    if issue.dkms_before:
        yield f"/sys/module/amdgpu/version: {snapshot.driver.version}"
    if beside := issue.beside and case.packages.get(name_of(issue.beside)):
        yield f"{beside.name} {beside.version}"
    for gpu in (gpu.facts for gpu in match.gpus):
        if issue.no_atomics and gpu.pcie_atomics is False:
            yield _("{address}: no PCIe atomics").format(address=gpu.address)
        yield from (f"{block}: {version:#x}" for block in issue.firmware if (version := getattr(gpu, block)))
    yield from map(describe, match.failed)


def _better_build(case: Case, match: IssueMatch) -> str | None:
    """Suggest another build, where the fix is a workaround and that build would need none."""
    issue = match.issue
    best = best_build(case) if issue.of_a_build and issue.workaround and not issue.harmless else None
    if not best or any(issue in known_issues(case, best.build, gfx) for gfx in best.targets):
        return None
    message = _("No report ties this fault to torch {version}, from {index}: try it in a new environment.")
    return message.format(version=best.build.torch, index=best.build.index.url)


def reported(case: Case, finding: str) -> Findings:
    for match in matches(case, finding):
        issue, fix = match.issue, _remedy(case, match.issue)
        links = [source for source in issue.source if "://" in source]
        evidence = [*_conditions_seen(case, match), _better_build(case, match), *links]
        yield found(_severity(case, issue), _message(match), evidence, fix, fix.changes or [match.name])
