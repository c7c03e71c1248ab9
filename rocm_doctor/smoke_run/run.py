"""Carry out a plan: download, read the data, train, judge and save."""

import contextlib
import os
import threading
import time
from collections.abc import Callable, Iterator

from msgspec.structs import replace

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.models.recipe import NOT_GEMMA, TINY
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.machine.outputs.next_steps import command_for
from rocm_doctor.rows.splitting import Split
from rocm_doctor.rules.machine.resource_rules import MARGIN
from rocm_doctor.smoke_run import training
from rocm_doctor.smoke_run.download import DownloadFailed, fetch
from rocm_doctor.smoke_run.outputs.run_folder import check_unused, save, start_record
from rocm_doctor.smoke_run.plan import DEFAULT_BUDGET, PlannedRun, SmokeOptions, SmokePlan, shortage, smoke_command
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult, result_of
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.smoke_run.trainer_task import Trainer

MayDownload = Callable[[PlannedRun], bool]
LEAST_SECONDS = 30  # Not worth a download.


def run_smoke(
    plan: SmokePlan,
    diagnosis: Diagnosis,
    may_download: MayDownload,
    on_event: Callable[[SmokeProgress], None] = lambda event: None,
    cancel: threading.Event | None = None,
) -> SmokeResult:
    """Make the plan's runs, and return the last one's result. A download is asked for only after earlier passes."""
    trainer = Trainer(TaskRunner(diagnosis.report.python, os.environ, cancel), on_event)
    results: list[SmokeResult] = []
    with file_errors():
        check_unused(plan)
        # The user's file is checked before anything is trained, asked for or downloaded.
        all_rows = [
            load_rows(run.recipe, run.data_path, plan.options, trainer)
            if run.data_path or not run.recipe.data.id
            else None
            for run in plan.runs
        ]
        for run, rows in zip(plan.runs, all_rows, strict=True):
            budget = plan.options.budget - sum(result.seconds for result in results)
            if obstacle := _obstacle(run, plan, budget, diagnosis.case, may_download):
                results[-1:] = [_stopped_short(results, *obstacle)]
                break
            results.append(_run(run, rows, plan, budget, diagnosis, trainer))
            if not results[-1].passed:
                break
    return replace(results[-1], earlier=tuple(results[:-1]))


@contextlib.contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise DoctorError(_("The smoke run cannot use its files: {error}").format(error=error)) from error


def _obstacle(
    run: PlannedRun, plan: SmokePlan, budget: float, case: Case, may_download: MayDownload
) -> tuple[str, str | None] | None:
    """Say why this run is not to be made, with the command that would make it."""
    options = plan.options
    # What was asked for and is on disk is tried whatever the estimate says.
    worth_sparing = run.downloads or not (options.recipe or options.model or run.model_id == TINY)
    if worth_sparing and (reason := shortage(run, plan, case, MARGIN)):
        return reason, None
    if run is not plan.runs[0] and budget < LEAST_SECONDS:
        command = smoke_command(replace(options, budget=DEFAULT_BUDGET + options.budget, output=None), case)
        return _("Too little of the budget was left for {recipe}.").format(recipe=run.recipe.name), command
    if run.downloads and not may_download(run):
        reason = _("{recipe} has to download {what}.").format(recipe=run.recipe.name, what=run.download_names)
        model = run.model_id if run.model_id != run.recipe.model else None
        options = replace(options, recipe=options.recipe or run.recipe.name, model=model)
        return reason, smoke_command(
            options if len(plan.runs) == 1 else replace(options, output=None), case, "--download"
        )
    return None


def _stopped_short(results: list[SmokeResult], reason: str, command: str | None) -> SmokeResult:
    if not results:
        go_ahead = _("{reason} To go ahead:\n  {command}")
        raise DoctorError(go_ahead.format(reason=reason, command=command) if command else reason)
    not_proven = (*results[-1].not_proven, _("A pretrained model. {reason}").format(reason=reason))
    return replace(results[-1], not_proven=not_proven, next_command=command)


def _run(
    run: PlannedRun, rows: Split | None, plan: SmokePlan, budget: float, diagnosis: Diagnosis, trainer: Trainer
) -> SmokeResult:
    source, model, downloading = plan.options.source, run.model_folder, 0.0
    try:
        for download in run.downloads:  # The data comes first, so that bad labels cost no model download.
            began = time.monotonic()
            folder, source = fetch(download, source, diagnosis.case, run.recipe.name, trainer)
            downloading += time.monotonic() - began
            if download.kind == "model":
                model = folder
            else:
                rows = load_rows(run.recipe, folder, plan.options, trainer)
    except DownloadFailed as failed:
        return download_failed(failed, run.recipe.name, run.model_id)
    assert rows
    record = start_record(run, plan, rows, model, budget)
    record.download_seconds, record.cures = downloading, diagnosis.case.snapshot.workspace.cures
    training.train(record, run, plan, diagnosis, trainer)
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
    if result.passed or (result.outcome == "undecided" and not options):
        return None
    if options and result.outcome == "undecided":
        if any(finding.id == "smoke-too-short" for finding in result.findings):
            budget = max(DEFAULT_BUDGET, options.budget if options.steps else 2 * options.budget)
            return smoke_command(replace(options, steps=None, budget=budget, output=None), case)
        return smoke_command(replace(options, recipe=NOT_GEMMA, model=None, output=None), case, "--download")
    if options and record.observed.trained and not record.observed.reloaded:
        return case.bare_command("smoke", "--evaluate", record.job.folder)
    return case.bare_command("check")
