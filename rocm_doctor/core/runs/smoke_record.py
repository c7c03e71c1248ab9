"""The record of one smoke run. Saved runs hold it, so a new field needs a default."""

from typing import Literal

import msgspec

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.machine.snapshot import Cure
from rocm_doctor.core.runs.row_account import RowAccount
from rocm_doctor.recipes.trainer import protocol

VERSION = 1
Expected = Literal["amd-gpu", "any-gpu", "cpu"]


class Observed(msgspec.Struct, kw_only=True):
    """What the smoke job has reported, under the names that it sends. None: it did not get that far."""

    phase: str = "import"
    versions: dict[str, str] = {}
    hardware: protocol.Hardware | None = None
    agreement: protocol.Agreement | None = None
    asking: protocol.Asking | None = None
    too_long: dict[str, int] = {}  # The rows of each class that the recipe's `shortest` leaves out.
    planned_use: protocol.Use | None = None  # All that would be trained on and tested, if time allowed.
    training_use: protocol.Use | None = None
    test_use: protocol.Use | None = None
    loaded: protocol.Loaded | None = None
    before: protocol.Evaluation | None = None
    settings: protocol.Settings | None = None
    too_large: protocol.Settings | None = None
    evaluation_batch: int | None = None  # Set only when memory forced it down.
    step: protocol.Step | None = None
    losses: list[float] = []
    savings: protocol.Savings | None = None
    trained: protocol.Trained | None = None
    after: protocol.Evaluation | None = None
    reloaded: protocol.Reloaded | None = None
    memory: protocol.Memory | None = None
    failure: protocol.Failure | None = None


class Record(msgspec.Struct, kw_only=True):
    version: int = VERSION
    recipe: str
    model_id: str
    data: str | None  # None: the built-in sentences.
    train_rows: int
    truths: list[str]  # The labels of the held-out rows.
    expected: Expected
    gpu_mask: str | None
    min_steps: int
    budget: float
    job: protocol.Job
    observed: Observed = msgspec.field(default_factory=Observed)
    findings: list[Finding] = []
    seconds: float = 0.0
    download_seconds: float = 0.0
    cures: tuple[Cure, ...] = ()  # Those that were in effect.
    account: RowAccount | None = None  # As it stood before the run.
    estimated_vram_bytes: int | None = None  # For the settings that it ended with.
    scored_only: bool = False  # The adapter was trained by another script, or on another stack.
