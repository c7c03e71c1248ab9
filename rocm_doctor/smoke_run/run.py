"""Carry out a plan: download, read the data, train, judge and save."""

import contextlib
import os
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.models.recipe import NOT_GEMMA, TINY
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.machine.outputs.next_steps import command_for, own_job_command
from rocm_doctor.rows.splitting import Split
from rocm_doctor.rules.machine.resource_rules import MARGIN
from rocm_doctor.smoke_run import real_shapes, training
from rocm_doctor.smoke_run.background import Downloads
from rocm_doctor.smoke_run.download import DownloadFailed
from rocm_doctor.smoke_run.outputs.run_folder import check_unused, save, start_record
from rocm_doctor.smoke_run.plan import DEFAULT_BUDGET, PlannedRun, SmokeOptions, SmokePlan, shortage, smoke_command
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult, result_of
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.smoke_run.trainer_task import Trainer

MayDownload = Callable[[PlannedRun], bool]
Obstacle = tuple[str, str | None]  # Why a run is not to be made, and the command that would make it.
LEAST_SECONDS = 30  # Not worth a download.


def run_smoke(
    plan: SmokePlan,
    diagnosis: Diagnosis,
    may_download: MayDownload,
    on_event: Callable[[SmokeProgress], None] = lambda event: None,
    cancel: threading.Event | None = None,
    *,
    shapes: bool = True,
) -> SmokeResult:
    """Make the plan's runs, and return the last one's result.

    Only the last can have downloads. They go on during the others, and during a run at its model's real `shapes`.
    """
    trainer = Trainer(TaskRunner(diagnosis.report.python, os.environ, cancel), on_event)
    options, case, last = plan.options, diagnosis.case, plan.runs[-1]
    results: list[SmokeResult] = []
    skipped = None

    def budget() -> float:
        return options.budget - sum(result.seconds for result in results)

    def goes_well() -> bool:
        return all(result.passed for result in results)

    with file_errors():
        check_unused(plan)
        # The user's file is checked before anything is trained, asked for or downloaded.
        all_rows = [
            load_rows(run.recipe, run.data_path, options, trainer) if run.data_path or not run.recipe.data.id else None
            for run in plan.runs
        ]
        obstacle = _obstacle(last, plan, case, may_download)
        if obstacle and len(plan.runs) == 1:
            reason, command = obstacle
            go_ahead = _("{reason} To go ahead:\n  {command}")
            raise DoctorError(go_ahead.format(reason=reason, command=command) if command else reason)
        with Downloads(last, all_rows[-1], trainer) as downloads:
            if not obstacle:
                downloads.start(options, case)
            meanwhile = Trainer(trainer.runner, downloads.report_beside)
            for run, rows in zip(plan.runs[:-1], all_rows, strict=False):
                results.append(_train(run, rows, plan, budget(), diagnosis, meanwhile))
            if shapes and goes_well() and any(download.kind == "model" for download in last.downloads):
                spare = budget() - (0 if obstacle else 2 * LEAST_SECONDS)  # The real weights prove more.
                skipped = real_shapes.why_not(last, plan, case)
                if not (skipped := skipped or (_too_late(real_shapes.NAME) if spare < LEAST_SECONDS else None)):
                    results.append(train_at_real_shapes(downloads.rows, plan, spare, diagnosis, meanwhile))
            if goes_well() and (obstacle := obstacle or _out_of_budget(plan, budget(), case)):
                results[-1] = _stopped_short(results[-1], *obstacle)
            elif goes_well():
                results.append(_train_when_downloaded(downloads, plan, budget(), diagnosis))
    return replace(results[-1], earlier=tuple(results[:-1]), shapes_skipped=skipped)


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DoctorError(_("The smoke run cannot use its files: {error}").format(error=error)) from error


def _too_late(recipe: str) -> str:
    return _("Too little of the budget was left for {recipe}.").format(recipe=recipe)


def _out_of_budget(plan: SmokePlan, budget: float, case: Case) -> Obstacle | None:
    if len(plan.runs) == 1 or budget >= LEAST_SECONDS:
        return None
    longer = replace(plan.options, budget=DEFAULT_BUDGET + plan.options.budget, output=None)
    return _too_late(plan.runs[-1].recipe.name), smoke_command(longer, case)


def _obstacle(run: PlannedRun, plan: SmokePlan, case: Case, may_download: MayDownload) -> Obstacle | None:
    options = plan.options
    # What was asked for and is on disk is tried whatever the estimate says.
    worth_sparing = run.downloads or not (options.recipe or options.model or run.model_id == TINY)
    if worth_sparing and (reason := shortage(run, plan, case, MARGIN)):
        return reason, None
    if obstacle := _out_of_budget(plan, options.budget, case):
        return obstacle
    if run.downloads and not may_download(run):
        reason = _("{recipe} has to download {what}.").format(recipe=run.recipe.name, what=run.download_names)
        model = run.model_id if run.model_id != run.recipe.model else None
        options = replace(options, recipe=options.recipe or run.recipe.name, model=model)
        return reason, smoke_command(
            options if len(plan.runs) == 1 else replace(options, output=None), case, "--download"
        )
    return None


def _stopped_short(result: SmokeResult, reason: str, command: str | None) -> SmokeResult:
    not_proven = (*result.not_proven, _("A pretrained model. {reason}").format(reason=reason))
    return replace(result, not_proven=not_proven, next_command=command or result.next_command)


def train_at_real_shapes(
    rows: Split | None, plan: SmokePlan, budget: float, diagnosis: Diagnosis, trainer: Trainer
) -> SmokeResult:
    """Make the plan's last run with random weights, and without `rows` on the built-in sentences."""
    run = real_shapes.at_real_shapes(plan.runs[-1])
    if not rows:
        rows = real_shapes.stand_in_rows(run, plan.options.seed)
        run = replace(run, recipe=replace(run.recipe, data=replace(run.recipe.data, id=None)))
    return _train(run, rows, plan, budget, diagnosis, trainer)


def _train_when_downloaded(downloads: Downloads, plan: SmokePlan, budget: float, diagnosis: Diagnosis) -> SmokeResult:
    run = downloads.run
    try:
        model = downloads.model_folder()
    except DownloadFailed as failed:
        return download_failed(failed, run.recipe.name, run.model_id)
    return _train(run, downloads.rows, plan, budget, diagnosis, downloads.trainer, model, downloads.waited)


def _train(
    run: PlannedRun,
    rows: Split | None,
    plan: SmokePlan,
    budget: float,
    diagnosis: Diagnosis,
    trainer: Trainer,
    model: Path | None = None,
    download_seconds: float = 0.0,
) -> SmokeResult:
    assert rows
    record = start_record(run, plan, rows, model, budget)
    record.download_seconds, record.cures = download_seconds, diagnosis.case.snapshot.workspace.cures
    training.train(record, run, plan, diagnosis, trainer)
    record.estimated_vram_bytes = real_shapes.estimated_vram(record, run.size)
    return finish(record, plan.options, diagnosis.case)


def download_failed(failed: DownloadFailed, recipe: str, model: str) -> SmokeResult:
    summary = _("A download failed, so {recipe} did not run.").format(recipe=recipe)
    step = command_for(failed.findings[-1])
    return SmokeResult(summary=summary, recipe=recipe, model=model, findings=failed.findings, next_command=step)


def finish(record: Record, options: SmokeOptions | None, case: Case) -> SmokeResult:
    result = result_of(record)
    return save(record, replace(result, next_command=_next_command(result, record, options, case)))


def _next_command(result: SmokeResult, record: Record, options: SmokeOptions | None, case: Case) -> str | None:
    """Choose the command to suggest next. A saved run that was evaluated again has no `options`."""
    if result.passed:
        return own_job_command(case)
    if result.outcome == "undecided" and not options:
        return None
    if options and result.outcome == "undecided":
        if any(finding.id == "smoke-too-short" for finding in result.findings):
            budget = max(DEFAULT_BUDGET, options.budget if options.steps else 2 * options.budget)
            return smoke_command(replace(options, steps=None, budget=budget, output=None), case)
        return smoke_command(replace(options, recipe=NOT_GEMMA, model=None, output=None), case, "--download")
    if options and record.observed.trained and not (record.observed.reloaded or record.job.shapes):
        return case.bare_command("smoke", "--evaluate", record.job.folder)
    return case.bare_command("check")
