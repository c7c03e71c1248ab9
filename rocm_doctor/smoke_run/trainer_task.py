"""Run a task of recipes/trainer/ in the examined interpreter."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import msgspec

from rocm_doctor.core.machine.hub_settings import NO_TELEMETRY
from rocm_doctor.environment.tasks import Task, TaskEvent, TaskRunner
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.system.process import Outcome

QUIET = {
    **NO_TELEMETRY,
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONFAULTHANDLER": "1",
}
# OpenMP threads wait for each other by spinning, which makes a CPU run ten times slower once a core is shared.
DEFAULTS = {"GOMP_SPINCOUNT": "2000"}
NO_GPU = dict.fromkeys(("HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES"), "-1")


@dataclass(frozen=True)
class Trainer:
    """The examined interpreter, and whoever follows its progress."""

    runner: TaskRunner
    on_event: Callable[[SmokeProgress], None]

    @property
    def variables(self) -> dict[str, str]:
        return {**DEFAULTS, **self.runner.env, **QUIET}

    def run(self, task: Task, observed: msgspec.Struct, on_fact: Callable[[str], None] = lambda kind: None) -> Outcome:
        """Run the task. `observed` gets the latest value of each kind of event, and then `on_fact` its name."""

        def note(event: TaskEvent) -> None:
            if note_event(observed, event):
                on_fact(event.kind)

        return replace(self.runner, env=self.variables).run(
            replace(task, module=f"recipes.trainer.{task.module}"), note
        )


def note_event(observed: msgspec.Struct, event: TaskEvent) -> bool:
    """Keep the event's value, and return True, if it is the first rank's or the first failure of any."""
    if counts := getattr(observed, "failure", None) is None if event.kind == "failure" else event.rank == 0:
        setattr(observed, event.kind, event.value)
    return counts
