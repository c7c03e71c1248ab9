"""`smoke`: plan the runs, ask before any download, train, and judge."""

from dataclasses import replace as with_fields
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.changes.history import interrupted_lines
from rocm_doctor.changes.store import interrupted
from rocm_doctor.core.i18n import _
from rocm_doctor.core.lines import paragraph
from rocm_doctor.diagnosis.machine import Diagnosis, Request, diagnose
from rocm_doctor.environment.environment import Environment
from rocm_doctor.proof.smoke_plan import PlannedRun, SmokeOptions, plan_smoke
from rocm_doctor.proof.smoke_result import SmokeResult
from rocm_doctor.proof.smoke_run import evaluate_again, run_smoke
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Dialogue, Question
from rocm_doctor.workflows.fix import FixOptions, plan_and_apply


def smoke(request: Request, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue) -> SmokeResult:
    diagnosis = _examined(request, dialogue)
    if diagnosis.case.gpus and options.device != "cpu":
        dialogue.progress(_("Testing the GPU's precisions…"))
        diagnosis = diagnose(request, cancel=dialogue.cancel)
    return prove(request, diagnosis, options, mirrors, dialogue)


def evaluate(request: Request, folder: Path, budget: int, dialogue: Dialogue) -> SmokeResult:
    return evaluate_again(folder, budget, _examined(request, dialogue), dialogue.on_event, dialogue.cancel)


def _examined(request: Request, dialogue: Dialogue) -> Diagnosis:
    diagnosis = diagnose(replace(request, static=True), cancel=dialogue.cancel)
    if interrupted(Environment(diagnosis.case.snapshot.python)):
        dialogue.show(interrupted_lines(), aside=True)
    dialogue.progress(_("Using {python}").format(python=diagnosis.report.python))
    return diagnosis


def prove(
    request: Request, diagnosis: Diagnosis, options: SmokeOptions, mirrors: Mirrors, dialogue: Dialogue
) -> SmokeResult:
    """The same, on a diagnosis that was just made."""

    def may_download(run: PlannedRun) -> bool:
        text = _("Download {what} to run {recipe}?").format(what=run.download_names, recipe=run.recipe.name)
        return dialogue.consent.download or bool(dialogue.ask and dialogue.ask(Question("download", text)))

    plan = plan_smoke(diagnosis, options)
    result = run_smoke(plan, diagnosis, may_download, dialogue.on_event, dialogue.cancel)
    if result.outcome == "not-run" and (repaired := _offer_modelscope(request, diagnosis, result, mirrors, dialogue)):
        plan = replace(plan, runs=plan.runs[-1:], options=replace(options, source="modelscope"))
        again = run_smoke(plan, repaired, lambda run: True, dialogue.on_event, dialogue.cancel)
        result = replace(again, earlier=result.earlier)
    return result


def _offer_modelscope(
    request: Request, diagnosis: Diagnosis, result: SmokeResult, mirrors: Mirrors, dialogue: Dialogue
) -> Diagnosis | None:
    """The diagnosis after installing it, as a change that `undo` takes back. It is always asked about."""
    missing = tuple(finding for finding in result.findings if finding.fix and finding.fix.actions)
    system = Environment(diagnosis.case.snapshot.python).is_system
    if not missing or not dialogue.ask or (system and not dialogue.consent.allow_system):
        return None
    dialogue.show(line for finding in result.findings for line in paragraph(finding.message))
    ids = tuple(finding.id for finding in missing)
    others = tuple(finding for finding in diagnosis.report.findings if finding.id not in ids)
    wanting = diagnosis._replace(report=replace(diagnosis.report, findings=missing + others))
    asking = with_fields(dialogue, consent=with_fields(dialogue.consent, yes=False), command=())
    installed, repaired = plan_and_apply(request, wanting, FixOptions(only=ids, mirrors=mirrors), asking)
    return repaired if installed.status == "applied" else None
