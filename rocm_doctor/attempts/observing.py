"""Put the observer into every Python that a command starts, and gather what it sends."""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from rocm_doctor.attempts.instruments import Instruments
from rocm_doctor.attempts.variant import AS_WRITTEN, Variant
from rocm_doctor.core.runs.job_record import JobEvents, JobRecord
from rocm_doctor.environment.tasks import COPY, Listener, copy_code
from rocm_doctor.in_target.observer import VARIABLE

# It must not hide the environment's own sitecustomize, nor break a Python that is too old for the observer.
_SITECUSTOMIZE = f"""\
import os, sys

here = os.path.dirname(__file__)
try:
    from {COPY}.in_target.observer.observer_entry import start

    start()
except Exception:
    pass
sys.path[:] = [entry for entry in sys.path if entry != here]
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError:
    sys.modules["sitecustomize"] = this
"""


@dataclass(frozen=True)
class Observation:
    scratch: Path
    record: JobRecord
    listener: Listener
    channel: Mapping[str, str]

    def variables(self, instruments: Instruments, variant: Variant = AS_WRITTEN, **more: Any) -> dict[str, str]:
        settings = {"instruments": instruments, "overrides": variant.settings, "seed": variant.seed, **more}
        path = os.pathsep.join(filter(None, [str(self.scratch / "code"), os.environ.get("PYTHONPATH")]))
        return {**self.channel, "PYTHONPATH": path, VARIABLE: msgspec.json.encode(settings).decode()}


@contextlib.contextmanager
def observing(parent: str | None = None) -> Iterator[Observation]:
    """Make the scratch folder, in `parent` or else the temporary folder. Events that get lost count as `unseen`."""

    def note_loss(reason: str) -> None:
        if reason not in record.all("unseen"):
            record.add(0, "unseen", reason)

    # The name is short because jobs make sockets under it, whose paths have a limit.
    with tempfile.TemporaryDirectory(prefix="rd-", dir=parent, ignore_cleanup_errors=True) as folder:
        scratch, record = Path(folder).resolve(), JobRecord()
        copy_code(scratch / "code")
        (scratch / "code/sitecustomize.py").write_text(_SITECUSTOMIZE)
        listener = Listener(scratch / "side-channel", JobEvents, lambda event: record.add(*event), note_loss)
        with listener.listening() as channel:
            yield Observation(scratch, record, listener, channel)
