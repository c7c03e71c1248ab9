"""Run a task of recipes/trainer/ in the examined interpreter."""

import json
import shutil
import tempfile
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rocm_doctor.core.facts.recipe import BUILT_IN
from rocm_doctor.environment import process
from rocm_doctor.proof.progress import SmokeProgress
from rocm_doctor.recipes.trainer.protocol import MARKER

QUIET = {
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    "HF_DATASETS_DISABLE_PROGRESS_BARS": "1",
    "TOKENIZERS_PARALLELISM": "false",
    "PYTHONFAULTHANDLER": "1",
}
# OpenMP threads wait for each other by spinning, which makes a CPU run ten times slower once a core is shared.
DEFAULTS = {"GOMP_SPINCOUNT": "2000"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


@dataclass(frozen=True)
class Target:
    """The examined interpreter, and the two ties to whoever waits for it."""

    python: str
    env: Mapping[str, str]
    on_event: Callable[[SmokeProgress], None]
    cancel: threading.Event | None = None

    def run(
        self,
        task: str,
        arguments: Any,
        timeout: float,
        variables: Mapping[str, str],
        on_fact: Callable[[str, Any], None],
    ) -> process.Outcome:
        """The code runs from a copy: the child sees nothing else of the doctor, and writes no bytecode into it."""

        def on_line(stream: str, line: str) -> None:
            if stream == "stdout" and line.startswith(MARKER):
                for name, value in json.loads(line.removeprefix(MARKER)).items():
                    on_fact(name, value)

        with tempfile.TemporaryDirectory(prefix="rocm-doctor-") as scratch:
            package = Path(scratch, "smoke_trainer")
            package.mkdir()
            for module in Path(str(BUILT_IN / "trainer")).glob("*.py"):
                shutil.copyfile(module, package / module.name)
            Path(scratch, "__main__.py").write_text("from smoke_trainer.main import main\n\nmain()\n")
            (file := Path(scratch, "arguments.json")).write_bytes(msgspec.json.encode(arguments))
            command, env = [self.python, scratch, task, str(file)], {**DEFAULTS, **self.env, **QUIET, **variables}
            return process.run(command, timeout, env=env, on_line=on_line, cancel=self.cancel)
