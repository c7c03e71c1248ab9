"""Get what a run lacks: its data at once, and its model in the background while other runs train."""

import contextlib
import dataclasses
import threading
import time
from concurrent import futures
from pathlib import Path

from msgspec.structs import replace

from rocm_doctor.core.errors import stop_if_cancelled
from rocm_doctor.core.machine.case import Case
from rocm_doctor.rows.splitting import Split
from rocm_doctor.smoke_run.download import DownloadFailed, fetch
from rocm_doctor.smoke_run.plan import PlannedRun, SmokeOptions, Source
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.row_loading import load_rows
from rocm_doctor.smoke_run.trainer_task import Trainer

REPORT_SECONDS = 0.25


class Downloads(contextlib.ExitStack):
    """The downloads of one run. Leaving the context stops them, and what has come stays in the cache."""

    def __init__(self, run: PlannedRun, rows: Split | None, trainer: Trainer) -> None:
        super().__init__()
        self.run, self.rows, self.trainer = run, rows, trainer
        self.waited = 0.0  # The seconds in which nothing else was done.
        self._failed: DownloadFailed | None = None
        self._model: futures.Future[tuple[Path, Source]] | None = None
        self._latest: SmokeProgress | None = None

    def start(self, options: SmokeOptions, case: Case) -> None:
        source, recipe, stop = options.source, self.run.recipe, threading.Event()
        for download in self.run.downloads:  # The data comes first, so that bad labels cost no model download.
            if download.kind == "model":
                worker = self.enter_context(futures.ThreadPoolExecutor(1))
                self.callback(stop.set)
                apart = Trainer(dataclasses.replace(self.trainer.runner, cancel=stop), self._note)
                self._model = worker.submit(fetch, download, source, case, recipe.name, apart)
                continue
            began = time.monotonic()
            try:
                folder, source = fetch(download, source, case, recipe.name, self.trainer)
            except DownloadFailed as failed:  # The runs that need no download are still made.
                self._failed = failed
                return
            self.waited += time.monotonic() - began
            self.rows = load_rows(recipe, folder, options, self.trainer)

    def _note(self, progress: SmokeProgress) -> None:
        self._latest = progress

    def report_beside(self, event: SmokeProgress) -> None:
        """Pass on another run's progress with the download's, so that a display hears from one thread only."""
        going_on = self._model and not self._model.done()
        self.trainer.on_event(replace(event, download=self._latest if going_on else None))

    def model_folder(self) -> Path | None:
        """Wait for the model, or raise DownloadFailed."""
        if self._failed:
            raise self._failed
        if not self._model:
            return self.run.model_folder
        began, ended = time.monotonic(), False
        while not ended:
            stop_if_cancelled(self.trainer.runner.cancel)
            ended = bool(futures.wait([self._model], REPORT_SECONDS).done)
            if self._latest:
                self.trainer.on_event(self._latest)
        self.waited += time.monotonic() - began
        return self._model.result()[0]
