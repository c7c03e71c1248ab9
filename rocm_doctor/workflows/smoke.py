"""`smoke`: plan the runs, ask before any download, train, and judge."""

from dataclasses import replace as with_fields
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_doctor.changes.history import interruption_warning
from rocm_doctor.changes.store import interrupted
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size
from rocm_doctor.environment.environment import Environment
from rocm_doctor.machine.diagnosis import Diagnosis, Request, diagnose
from rocm_doctor.reports.lines import Remark
from rocm_doctor.smoke_run.outputs.saved_run import saved_runs
from rocm_doctor.smoke_run.plan import PlannedRun, SmokeOptions, SmokePlan, plan_smoke
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.smoke_run.run import run_smoke
from rocm_doctor.smoke_run.saved_evaluation import evaluate_again
from rocm_doctor.system.memory_watch import MemoryWatch
from rocm_doctor.system.trees import discard, tree_size
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Dialogue, Question
from rocm_doctor.workflows.fix import FixOptions, plan_and_apply

MANY_RUNS = 10


class PrunedRuns(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    pruned: tuple[str, ...] = ()
    go_ahead: str | None = None  # After a refusal.


def smoke(request: Request, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue) -> SmokeResult:
    diagnosis = _examined(request, dialogue)
    if diagnosis.case.gpus and options.device != "cpu":
        dialogue.progress(_("Testing the GPU's precisions…"))
        diagnosis = diagnose(request, cancel=dialogue.cancel)
    return prove(request, diagnosis, options, mirrors, dialogue)


def evaluate(request: Request, folder: Path, options: SmokeOptions, dialogue: Dialogue) -> SmokeResult:
    def may_download(model: str) -> bool:
        return _may_download(dialogue, _("Download {model}?").format(model=model))

    return evaluate_again(
        folder, options, _examined(request, dialogue), may_download, dialogue.on_event, dialogue.cancel
    )


def _may_download(dialogue: Dialogue, question: str) -> bool:
    return dialogue.consent.download or bool(dialogue.ask and dialogue.ask(Question("download", question)))


def _examined(request: Request, dialogue: Dialogue) -> Diagnosis:
    diagnosis = diagnose(replace(request, static=True), cancel=dialogue.cancel)
    if interrupted(Environment(diagnosis.case.snapshot.python)):
        dialogue.report(interruption_warning(), aside=True)
    dialogue.report(Remark(_("Using {python}").format(python=diagnosis.report.python), "dim"), aside=True)
    return diagnosis


def planned(diagnosis: Diagnosis, options: SmokeOptions) -> SmokePlan:
    room = MemoryWatch().room_now()
    return plan_smoke(diagnosis, options, free_ram_bytes=room[0] if room else None)


def prove(
    request: Request, diagnosis: Diagnosis, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue
) -> SmokeResult:
    """Make the smoke runs on a diagnosis that was just made."""

    def may_download(run: PlannedRun) -> bool:
        text = _("Download {what} to run {recipe}?").format(what=run.download_names, recipe=run.recipe.name)
        return _may_download(dialogue, text)

    def follow(event: SmokeProgress) -> None:
        dialogue.on_event(event)
        if event.warnings:
            dialogue.report(event, aside=True)

    plan = planned(diagnosis, options)
    result = run_smoke(plan, diagnosis, may_download, follow, dialogue.cancel)
    if result.outcome == "not-run" and (repaired := _offer_modelscope(request, diagnosis, result, mirrors, dialogue)):
        plan = replace(plan, runs=plan.runs[-1:], options=replace(options, source="modelscope"))
        again = run_smoke(plan, repaired, lambda run: True, follow, dialogue.cancel, shapes=False)
        result = replace(again, earlier=result.earlier, shapes_skipped=result.shapes_skipped)
    if len(runs := saved_runs()) > MANY_RUNS:
        message = _(
            "The folders of {count} smoke runs hold {size}. `rocm-doctor smoke --prune` deletes the older ones."
        )
        dialogue.report(
            Remark(message.format(count=len(runs), size=size(sum(map(tree_size, runs)))), "dim"), aside=True
        )
    return result


def _offer_modelscope(
    request: Request, diagnosis: Diagnosis, result: SmokeResult, mirrors: Mirrors, dialogue: Dialogue
) -> Diagnosis | None:
    """Offer to install modelscope, even with `yes`, and return the diagnosis afterwards if it was installed."""
    missing = tuple(finding for finding in result.findings if finding.fix and finding.fix.actions)
    system = Environment(diagnosis.case.snapshot.python).is_system
    if not missing or not dialogue.ask or (system and not dialogue.consent.allow_system):
        return None
    dialogue.report(*(Remark(finding.message) for finding in result.findings))
    ids = tuple(finding.id for finding in missing)
    others = tuple(finding for finding in diagnosis.report.findings if finding.id not in ids)
    wanting = diagnosis._replace(report=replace(diagnosis.report, findings=missing + others))
    asking = with_fields(dialogue.with_yes(False), command=())
    installed, repaired = plan_and_apply(request, wanting, FixOptions(only=ids, mirrors=mirrors), asking)
    return repaired if installed.status == "applied" else None


def prune(dialogue: Dialogue) -> PrunedRuns:
    """Delete the folders of all runs but the newest and the last that passed, and never one that --output named."""
    runs = saved_runs()
    proven = [folder for folder in runs if (folder / "train.py").is_file()]  # Only a run that passed leaves one.
    if not (older := [folder for folder in runs[:-1] if folder not in proven[-1:]]):
        dialogue.report(Remark(_("There are no older runs.")))
        return PrunedRuns()
    heading = _("These runs go, with their adapters and whatever else is in their folders:")
    folders = [f"{folder}  {size(tree_size(folder))}" for folder in older]
    if not dialogue.approves(_("Prune them?"), [Remark(heading, items=folders)]):
        return PrunedRuns(go_ahead=dialogue.refuse())
    for folder in older:
        discard(folder)
    dialogue.report(Remark(_("Runs pruned: {count}.").format(count=len(older))))
    return PrunedRuns(pruned=tuple(map(str, older)))
