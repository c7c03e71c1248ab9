"""`smoke --evaluate`: judge a saved adapter without training, wherever its folder has been moved to."""

import dataclasses
import os
import threading
from collections.abc import Callable
from pathlib import Path

import msgspec
from msgspec.structs import replace

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.models.recipe import HUB_ID
from rocm_doctor.core.runs.smoke_record import Observed, Record
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.machine.diagnosis import Diagnosis
from rocm_doctor.models.hub_caches import downloaded_model
from rocm_doctor.recipes.trainer.row_format import Format
from rocm_doctor.smoke_run import training
from rocm_doctor.smoke_run.download import DownloadFailed, fetch
from rocm_doctor.smoke_run.outputs.saved_run import FILE, load_record
from rocm_doctor.smoke_run.plan import MODEL_FILES, Download, SmokeOptions, plan_device
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.result import SmokeResult
from rocm_doctor.smoke_run.run import download_failed, file_errors, finish
from rocm_doctor.smoke_run.trainer_task import Trainer


def _opened(path: Path) -> Record:
    """Load the record for an evaluation, from a run's folder or that of an adapter within it."""
    above = path.parents if (path / "adapter_config.json").is_file() else ()
    folder = next((folder for folder in (path, *above) if (folder / FILE).is_file()), path)
    record, adapter = load_record(folder), "adapter" if folder == path else str(path.relative_to(folder))
    record.job = dataclasses.replace(record.job, folder=str(folder), adapter=adapter, evaluate_only=True)
    if record.job.shapes:
        raise InputError(_("The run in {folder} trained random weights, and saved no adapter.").format(folder=folder))
    if adapter != "adapter":
        _forget_the_training(record)
        if (changed := path / "row_format.json").is_file():  # The user may have edited train.py's prompt.
            try:
                form = msgspec.json.decode(changed.read_bytes(), type=Format)
            except msgspec.MsgspecError as error:
                raise InputError(_("Cannot read {file}: {reason}").format(file=changed, reason=error)) from error
            record.job = dataclasses.replace(record.job, **dataclasses.asdict(form))
    elif not record.observed.trained:
        raise InputError(_("The run in {folder} ended before it saved an adapter.").format(folder=folder))
    record.observed.step = None  # Nothing trains now.
    return record


def _forget_the_training(record: Record) -> None:
    record.scored_only, record.account = True, None
    record.observed = replace(record.observed, trained=None, settings=None, agreement=None, losses=[], step=None)


def _model_here(record: Record) -> Path | None:
    """Find the run's base model on this machine. None: it has to be downloaded."""
    job = record.job
    if (folder := Path(job.folder, "model") if job.build_tiny else Path(job.model)).is_dir():
        return folder
    if job.build_tiny or not HUB_ID.fullmatch(job.base or record.model_id):
        raise InputError(_("The model of that run is no longer in {folder}.").format(folder=folder))
    return downloaded_model(job.base or record.model_id)


def evaluate_again(
    path: Path,
    options: SmokeOptions,
    diagnosis: Diagnosis,
    may_download: Callable[[str], bool] = lambda model: False,
    on_event: Callable[[SmokeProgress], None] = lambda event: None,
    cancel: threading.Event | None = None,
) -> SmokeResult:
    """Judge a saved adapter. What was seen of its training counts too, on the same device and libraries."""
    record = _opened(Path(os.path.abspath(path)))
    trainer = Trainer(TaskRunner(diagnosis.report.python, os.environ, cancel), on_event)
    if not (model := _model_here(record)):
        if not may_download(base := record.job.base or record.model_id):
            raise DoctorError(_("The base model {model} is not on this machine. Add --download.").format(model=base))
        try:
            download = Download("model", base, base, MODEL_FILES)
            model = fetch(download, options.source, diagnosis.case, record.recipe, trainer)[0]
        except DownloadFailed as failed:
            return download_failed(failed, record.recipe, base)
    if options.device != "auto" or record.expected == "amd-gpu":
        plan = plan_device(diagnosis, options)
        record.expected, record.gpu_mask = plan.expected, plan.gpu_mask
    record.job = dataclasses.replace(record.job, model=str(model), seconds=options.budget, gpu=record.expected != "cpu")
    record.findings, record.seconds = [finding for finding in record.findings if finding.severity != "error"], 0.0
    was: Observed = record.observed
    record.observed = replace(
        was, phase="import", before=None, after=None, reloaded=None, failure=None, evaluation_batch=None, test_use=None
    )
    with file_errors():
        training.attempt_once(record, diagnosis, trainer)
        record.observed.planned_use = record.observed.planned_use if record.scored_only else was.planned_use
        if (record.observed.versions, record.observed.hardware) != (was.versions, was.hardware):
            _forget_the_training(record)
        return finish(record, None, diagnosis.case)
