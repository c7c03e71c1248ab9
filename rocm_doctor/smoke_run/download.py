"""Fetch a model or a data set with the examined environment's own hub libraries, and say why that failed."""

import difflib
import math
import os
import time
from collections import deque
from pathlib import Path

import msgspec

from rocm_doctor.core.findings import Finding, Fix, Require
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.hub_settings import hub_is_offline
from rocm_doctor.core.text import last_line, shell
from rocm_doctor.environment.tasks import Task
from rocm_doctor.models.hub_caches import is_whole_model
from rocm_doctor.recipes.trainer.protocol import Failure
from rocm_doctor.rules.pages import pages
from rocm_doctor.smoke_run.plan import Download, Source
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.trainer_task import Trainer

HUBS = {"huggingface": "Hugging Face", "modelscope": "ModelScope"}
HUB_VARIABLES = ("HF_ENDPOINT", "HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE")
PATIENCE_SECONDS = {"auto": 5, "huggingface": 120}  # For the first answer of Hugging Face.
TIMED_REPORTS = 60  # The speed is that of the last half minute.
REFUSALS = {
    "gated": (
        "gated-model",
        N_("{id} is gated. Accept its licence on its {hub} page, and set HF_TOKEN to a token of that account."),
    ),
    "unauthorized": ("hub-unauthorized", N_("{hub} did not accept the token for {id} (401): it is wrong or expired.")),
    "forbidden": (
        "hub-forbidden",
        N_("{hub} refused {id} (403): the token may not read it, or a mirror or proxy does not serve it."),
    ),
    "not-found": ("unknown-model", N_("{hub} has nothing called {id}, or it is private.")),
    "unreachable": ("hub-unreachable", N_("{hub} could not be reached for {id}.")),
    "disk-full": ("disk-full", N_("The disk filled up while {id} was coming from {hub}.")),
    "incomplete": ("unknown-model", N_("{id} on {hub} lacks safetensors weights or a tokenizer.")),
    "raised": ("smoke-crashed", N_("The library that downloads {id} from {hub} failed.")),
}


class DownloadFailed(Exception):
    def __init__(self, findings: list[Finding]) -> None:
        self.findings = tuple(findings)


class _Fetched(msgspec.Struct):
    total: int | None
    downloaded: int = 0
    folder: str | None = None
    failure: Failure | None = None


def seconds_left(reports: deque[tuple[float, int]], total: int | None) -> float | None:
    """Forecast from the times and sizes of the latest reports. What an earlier download left adds no speed."""
    if not (reports and total):
        return None
    (began, had), (now, has) = reports[0], reports[-1]
    return (total - has) * (now - began) / (has - had) if has > had else None


def _attempt(download: Download, hub: str, patience: int, recipe: str, trainer: Trainer) -> Path | Failure:
    repository, seen = download.id_on(hub), _Fetched(download.bytes)
    reports: deque[tuple[float, int]] = deque(maxlen=TIMED_REPORTS)

    def report(kind: str) -> None:
        done, detail = min(seen.downloaded, seen.total or seen.downloaded), f"{repository} ({HUBS[hub]})"
        if kind == "downloaded":
            reports.append((time.monotonic(), done))
        progress = SmokeProgress(recipe=recipe, phase="download", detail=detail, done=done, total=seen.total)
        trainer.on_event(msgspec.structs.replace(progress, seconds_left=seconds_left(reports, seen.total)))

    report("total")
    arguments = {"source": hub, "repository": repository, "kind": download.kind, "patterns": download.patterns}
    outcome = trainer.run(Task("fetch", arguments | {"patience": patience}, _Fetched, math.inf), seen, report)
    if not seen.folder:
        return seen.failure or Failure("raised", last_line(outcome.stderr))
    folder = Path(seen.folder).absolute()
    return folder if download.kind == "dataset" or is_whole_model(folder) else Failure("incomplete", str(folder))


def _refusal(failure: Failure, download: Download, hub: str, case: Case) -> Finding:
    repository, fix = download.id_on(hub), None
    finding_id, message = REFUSALS[failure.kind]
    message = _(message).format(id=repository, hub=HUBS[hub])
    if failure.kind == "not-found" and (close := difflib.get_close_matches(repository, case.tables.models, 1, 0.75)):
        message += "" if close[0] == repository else " " + _("Did you mean {model}?").format(model=close[0])
    variables = HUB_VARIABLES if hub == "huggingface" else ("MODELSCOPE_ENDPOINT",)
    evidence = (failure.detail, *(f"{name}={os.environ[name]}" for name in variables if name in os.environ))
    if failure.kind == "unreachable" and hub == "huggingface":
        fix = Fix("manual", _("Set HF_ENDPOINT to a mirror. On a slow link, --source huggingface waits longer."))
    elif failure.kind == "forbidden":
        own_rows = _("Or train on rows of your own, with --data FILE.") if download.kind == "dataset" else ""
        fix = Fix("manual", f"{_(pages()[finding_id].repair)} {own_rows}".strip())
    return Finding(finding_id, "error", message, evidence, fix, "model")


def _modelscope_missing(case: Case) -> Finding:
    command = shell(case.snapshot.python.executable, "-m", "pip", "install", "modelscope")
    fix = Fix("safe", _("Install modelscope."), (command,), (Require(("modelscope",)),))
    message = _("ModelScope has the same models, but downloading from it takes the modelscope package.")
    return Finding("package-missing", "error", message, fix=fix)


def fetch(download: Download, source: Source, case: Case, recipe: str, trainer: Trainer) -> tuple[Path, Source]:
    """Download, and return the folder and the next download's source: an unreachable hub is not tried again."""
    findings = []
    if source != "modelscope":
        found = _attempt(download, "huggingface", PATIENCE_SECONDS[source], recipe, trainer)
        if isinstance(found, Path):
            return found, source
        findings.append(_refusal(found, download, "huggingface", case))
        if source == "huggingface" or found.kind != "unreachable" or hub_is_offline(os.environ):
            raise DownloadFailed(findings)
    if "modelscope" not in case.packages:
        raise DownloadFailed([*findings, _modelscope_missing(case)])
    found = _attempt(download, "modelscope", 0, recipe, trainer)
    if isinstance(found, Path):
        return found, "modelscope"
    raise DownloadFailed([*findings, _refusal(found, download, "modelscope", case)])
