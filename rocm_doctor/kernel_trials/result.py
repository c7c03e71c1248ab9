"""What `kernels` found, and what to do about each fault."""

from collections.abc import Iterator
from typing import get_args

import msgspec
from msgspec.structs import replace

from rocm_doctor.core.findings import Finding, Fix, Skipped
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.snapshot import Cure, Trial
from rocm_doctor.core.models.goal import Precision
from rocm_doctor.core.text import shell
from rocm_doctor.core.versions import series
from rocm_doctor.kernel_trials.cure_search import FOR_SPEED, INCURABLE, WORTHWHILE, Cured, Search
from rocm_doctor.kernel_trials.plan import KernelPlan
from rocm_doctor.kernel_trials.reproduction import save_reproduction
from rocm_doctor.machine.judging import in_report_order
from rocm_doctor.probes.trial_plan import LONG, TrialRequest
from rocm_doctor.rules.base import manual
from rocm_doctor.rules.engine import run_rules
from rocm_doctor.rules.runs import TRIAL_RULES
from rocm_doctor.wheels.choice.ranking import known_issues, ranked_builds

EMULATED = 2.0  # In hardware, half precision is never this much slower than another.


class TriedKernel(msgspec.Struct, frozen=True):
    id: str
    passed: bool  # Before any workaround of this search.
    error: float | None  # Relative to float64. None where there were no numbers to compare.
    seconds: float
    kind: str
    result: str
    tolerance: float | None
    detail: str


class Workaround(msgspec.Struct, frozen=True):
    trial: str
    setting: str
    seconds: float | None  # Of the operation, under that setting.
    cost: float | None  # The time of all that it cures, over their time without it.
    applied: bool


class TriedBuild(msgspec.Struct, frozen=True):
    torch: str
    passed: bool
    fault: str | None
    download_bytes: int | None


class KernelResult(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    model: str
    device: str
    dtype: str
    trials: tuple[TriedKernel, ...]
    skipped: tuple[Skipped, ...] = ()
    findings: tuple[Finding, ...] = ()
    workarounds: tuple[Workaround, ...] = ()
    in_effect: tuple[str, ...] = ()  # The settings of earlier cures, under which the trials ran.
    lifted: tuple[str, ...] = ()  # Those that this torch no longer needs, and that were taken away.
    builds: tuple[TriedBuild, ...] = ()  # Others, each tried in a scratch environment.
    switched_to: str | None = None
    transaction: int | None = None
    go_ahead: str | None = None  # After a refusal.

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def uncured(self) -> bool:
        """Whether a kernel is at fault, and no setting was seen to cure it."""
        faulty = {name for error in self.errors if error.id not in INCURABLE for name in error.subject}
        return bool(faulty - {way.trial for way in self.workarounds})

    @property
    def passed(self) -> bool:
        return not (self.errors or self.go_ahead)

    @property
    def safer_dtype(self) -> Precision | None:
        """A precision that was seen to avoid every fault that is left."""
        left = {name for error in self.errors for name in error.subject}
        avoided = {
            d: {way.trial for way in self.workarounds if way.setting == f"dtype {d}"} for d in get_args(Precision)
        }
        return next((dtype for dtype, trials in avoided.items() if left and left <= trials), None)


def unfused_attention(requests: tuple[TrialRequest, ...], search: Search, standing: list[Cure]) -> list[TrialRequest]:
    """List the attention that runs unfused on long sequences, unless a cure asks for the math kernel."""
    if any("attention" in cure.kinds for cure in (*standing, *search.cures)):
        return []
    long = [r for r in requests if r.kind == "attention" and r.shape["length"] == LONG]
    return [r for r in long if search.trials[r.id].result == "ok" and not search.trials[r.id].fused]


def cost_text(found: Cured) -> str:
    if found.cost is None:
        seconds = sum(trial.kernel_seconds or 0 for trial in found.after)
        return _("They then take {milliseconds:.0f} ms.").format(milliseconds=1000 * seconds)
    if found.cost * WORTHWHILE < 1:
        return _("They are then {factor:.1f} times as fast.").format(factor=1 / found.cost)
    return _("They then take {factor:.1f} times as long.").format(factor=found.cost)


def _cure_text(found: Cured) -> str:
    message = _("{setting}: seen to cure {count} of the trials.")
    return f"{message.format(setting=found.setting, count=len(found.after))} {cost_text(found)}"


def _another_build(case: Case) -> str:
    torch = case.snapshot.torch
    for candidate in ranked_builds(case):
        issues = [issue for gfx in candidate.targets for issue in known_issues(case, candidate.build, gfx)]
        same = torch and series(candidate.build.torch) == series(torch.version)
        if not (same or candidate.objections or any(issue.trial for issue in issues)):
            message = _("No report ties this fault to torch {version}, from {index}: try it in a new environment.")
            return message.format(version=candidate.build.torch, index=candidate.build.index.url)
    return _("Try another release of torch in a new environment.")


def _advice(finding: Finding, case: Case, plan: KernelPlan, search: Search, command: str) -> Fix | None:
    names = set(finding.subject)
    if finding.id in INCURABLE:
        return manual(_("Repair the packages first."), case.command("fix"))
    if plan.device == "none":
        return manual(_("On that GPU, `rocm-doctor kernels --apply` has trl do without Triton."))
    cured = [found for found in search.cured if names.intersection(trial.id for trial in found.before)]
    texts, commands = list(map(_cure_text, cured)), [command] * any(found.cure for found in cured)
    if left := next((r for r in plan.requests if r.id in names and search.trials[r.id].failed), None):
        if left.id in search.passing_now:
            texts.append(_("It did not fail a second time, so no cure could be tested. Suspect heat, power or memory."))
        elif not any(found.cure is None for found in cured):
            texts.append(_("No setting that was tried cures it."))
        texts += [_another_build(case), _("This script shows the fault by itself, for a report:")]
        script = save_reproduction(left, search.trials[left.id], case.snapshot)
        commands.append(shell(case.snapshot.python.executable, str(script)))
    return manual(" ".join(texts), *commands)


def _speed_findings(plan: KernelPlan, search: Search, unfused: list[TrialRequest], command: str) -> Iterator[Finding]:
    if unfused:
        names = tuple(request.id for request in unfused)
        sizes = ", ".join(dict.fromkeys(str(request.shape["head"]) for request in unfused))
        message = _("Attention with heads of {sizes} falls back to the math kernel, which is right but slow.")
        finding = Finding("attention-fallback", "info", message.format(sizes=sizes), layer="torch", subject=names)
        faster = next((found for found in search.cured if found.cure and FOR_SPEED in found.cure.kinds), None)
        yield replace(finding, severity="warning", fix=manual(_cure_text(faster), command)) if faster else finding
    for trial in search.trials.values():
        if trial.kind == "speed" and trial.subject == "bf16" and (trial.slowdown or 0) > EMULATED:
            message = _("bf16 is emulated on {device}: a projection is {factor:.1f} times as fast in {other}.")
            text = message.format(device=trial.device, factor=trial.slowdown, other=trial.part)
            fix = manual(
                _("Train in {other}, and pass {precision}=False to the trainer.").format(
                    other=trial.part, precision="bf16"
                )
            )
            yield Finding("bf16-emulated", "warning" if plan.device == "cuda" else "info", text, (), fix, "torch")


def kernel_result(
    case: Case, plan: KernelPlan, trials: tuple[Trial, ...], search: Search, unfused: list[TrialRequest], command: str
) -> KernelResult:
    """Judge the trials and the search. `command` is the one that would apply the cures."""
    faults = (finding for ruling in run_rules(TRIAL_RULES, trials) for finding in ruling.findings)
    advised = [replace(finding, fix=_advice(finding, case, plan, search, command)) for finding in faults]
    return KernelResult(
        model=plan.model,
        device=plan.device,
        dtype=plan.dtype,
        trials=tuple(
            TriedKernel(t.id, not t.failed, t.error, t.seconds, t.kind, t.result, t.tolerance, t.detail)
            for t in trials
            if t.result != "skipped"
        ),
        skipped=tuple(Skipped(trial.id, trial.detail, "torch") for trial in trials if trial.result == "skipped"),
        findings=in_report_order([*advised, *_speed_findings(plan, search, unfused, command)]),
        workarounds=tuple(
            Workaround(trial.id, found.setting, trial.kernel_seconds, found.cost, False)
            for found in search.cured
            for trial in found.after
        ),
    )


def once_applied(result: KernelResult, applied: list[Cured]) -> KernelResult:
    """A fault that is cured stays named, as a note."""

    def settled(finding: Finding) -> Finding:
        cured = [found for found in applied if any(trial.id in finding.subject for trial in found.after)]
        if not (finding.subject and names.issuperset(finding.subject)):
            return finding
        message = _("{fault} This is now cured for every Python of the environment.").format(fault=finding.message)
        evidence = (*finding.evidence, *map(_cure_text, cured))
        return replace(finding, severity="info", message=message, evidence=evidence, fix=None)

    names = {trial.id for found in applied for trial in found.after}
    workarounds = tuple(replace(way, applied=way.trial in names) for way in result.workarounds)
    return replace(result, findings=in_report_order(map(settled, result.findings)), workarounds=workarounds)
