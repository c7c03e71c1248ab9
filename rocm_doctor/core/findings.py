"""What rules say: findings, and fixes as values. docs/formats.md describes their JSON."""

from collections.abc import Iterable
from typing import Literal

import msgspec

from rocm_doctor.core.versions import name_of

Severity = Literal["error", "warning", "info"]
SEVERITIES: tuple[Severity, ...] = ("error", "warning", "info")
Level = Literal["safe", "consent", "manual"]
Layer = Literal["gpu", "driver", "rocm", "torch", "libraries", "model", "system"]
LAYERS: tuple[Layer, ...] = ("gpu", "driver", "rocm", "torch", "libraries", "model", "system")


class Require(msgspec.Struct, frozen=True, tag_field="action", tag="require"):
    """Meet these requirements from the ordinary index, leaving the torch family alone."""

    requirements: tuple[str, ...]
    reinstall: bool = False


class Remove(msgspec.Struct, frozen=True, tag_field="action", tag="remove"):
    packages: tuple[str, ...]


class InstallFromTorchIndex(msgspec.Struct, frozen=True, tag_field="action", tag="install-from-torch-index"):
    """Install, or reinstall, exact members of the torch family beside the torch that is there."""

    requirements: tuple[str, ...]
    index_url: str
    flat: bool = False
    removal_will_do: bool = False  # Nothing requires them, so they may go if the index cannot supply them.


class ReplaceTorch(msgspec.Struct, frozen=True, tag_field="action", tag="replace-torch"):
    """Install the build that `pin` chooses, with the companions that are installed now."""


class SetVariable(msgspec.Struct, frozen=True, tag_field="action", tag="set-variable"):
    """Set a variable for every Python of the environment; None unsets it."""

    name: str
    value: str | None


class UseCopy(msgspec.Struct, frozen=True, tag_field="action", tag="use-copy"):
    """Put a copy that is already installed into effect: what hides it goes, as do stale records beside it."""

    name: str
    path: str  # Of its record.


class KeepInProject(msgspec.Struct, frozen=True, tag_field="action", tag="keep-in-project"):
    """Write the installed packages into the project that owns the environment, and lock again."""


FixAction = Require | Remove | InstallFromTorchIndex | ReplaceTorch | SetVariable | UseCopy | KeepInProject


def _names_in(action: FixAction) -> Iterable[str]:
    if isinstance(action, Require | InstallFromTorchIndex):
        return map(name_of, action.requirements)
    if isinstance(action, Remove):
        return action.packages
    if isinstance(action, KeepInProject):
        return ()
    return [action.name if isinstance(action, SetVariable | UseCopy) else "torch"]


class Edit(msgspec.Struct, frozen=True):
    """New text for the characters from `start` up to `end` of a user's file, or of one of its cells."""

    file: str
    cell: int | None
    start: int
    end: int
    text: str
    setting: str = ""  # The one that it is meant to change, if it is meant for one.


class NewSetting(msgspec.Struct, frozen=True):
    """What a rule that has only seen a run wants changed. `files/setting_edits.py` finds its place."""

    names: tuple[str, ...]  # Its spellings. The first is the one that is added.
    value: bool | int | float | str | None = None  # None drops it.
    seen: bool | int | float | str | None = None  # The value that the run had, if that is known.
    beside: tuple[str, ...] = ()  # Where it is not stated, it is added beside one of these,
    on_its_line: bool = False  # but only on the line that the finding names.


class Fix(msgspec.Struct, frozen=True):
    """A repair: `commands` for the user to copy, and `actions` for the executor, of which a manual fix has none.

    `edits` are for `fix FILE`, which makes all of them or none.
    """

    level: Level
    summary: str
    commands: tuple[str, ...] = ()
    actions: tuple[FixAction, ...] = ()
    edits: tuple[Edit, ...] = ()
    settings: tuple[NewSetting, ...] = ()
    diff: tuple[str, ...] = ()  # Of the edits that were made from `settings`.

    @property
    def changes(self) -> tuple[str, ...]:
        """The names of the packages and variables that its actions are about."""
        return tuple(name for action in self.actions for name in _names_in(action))

    @property
    def replaces_torch(self) -> bool:
        """Whether Python imports another torch afterwards."""
        return ReplaceTorch() in self.actions or any(isinstance(a, UseCopy) and a.name == "torch" for a in self.actions)

    def words(self, id: str) -> tuple[str, ...]:
        """The command that applies it. Naming an id is consent, which a safe fix must not carry."""
        return ("fix", "--only", id) if self.level == "safe" else ("fix", id)


class Location(msgspec.Struct, frozen=True):
    """A place in a user's file. Cells of every type are counted, from 1, and lines within the cell."""

    file: str
    line: int
    cell: int | None = None


class Finding(msgspec.Struct, frozen=True):
    id: str
    severity: Severity
    message: str
    evidence: tuple[str, ...] = ()
    fix: Fix | None = None
    layer: Layer = "libraries"
    location: Location | None = None
    subject: tuple[str, ...] = ()  # The packages, variables or files that it is about. Empty: the machine as a whole.

    def is_same_fault(self, other: "Finding") -> bool:
        shared = set(self.subject).intersection(other.subject)
        return self.id == other.id and bool(shared or not (self.subject and other.subject))


class Skipped(msgspec.Struct, frozen=True):
    id: str
    reason: str
    layer: Layer = "libraries"


class ReportedGpu(msgspec.Struct, frozen=True):
    gfx: str | None
    name: str
    memory_bytes: int | None
    in_use: bool


class LayerSummary(msgspec.Struct, frozen=True):
    id: Layer
    status: Literal["ok", "warning", "error", "skipped"]
    summary: str


class Needs(msgspec.Struct, frozen=True):
    vram_bytes: int
    ram_bytes: int


class Fit(msgspec.Struct, frozen=True):
    """The estimated needs of a LoRA run."""

    model: str
    vram_bytes: int
    ram_bytes: int
    disk_bytes: int
    largest_that_fits: str | None  # With all of its weights on the GPU, as in the figures above.
    partly_in_ram: Needs | None = None  # Set when it fits only with its per-layer embeddings and towers in RAM.


class Report(msgspec.Struct, frozen=True, kw_only=True):
    schema: int = 1
    python: str
    python_version: str
    python_origin: str
    tables_date: str
    static: bool
    gpus: tuple[ReportedGpu, ...]
    layers: tuple[LayerSummary, ...]
    findings: tuple[Finding, ...]  # Errors first, then from the GPU upwards.
    passed: tuple[str, ...]
    skipped: tuple[Skipped, ...]
    precisions: tuple[str, ...]  # Fit for training, best first.
    fit: Fit | None = None
    files: tuple[str, ...] = ()  # Those of the user's that were read.
    tables_age_days: int | None = None  # On the day that the machine was examined.

    @property
    def errors(self) -> tuple[Finding, ...]:
        return tuple(finding for finding in self.findings if finding.severity == "error")

    @property
    def problems(self) -> tuple[Finding, ...]:
        """List what calls for a repair. The absence of a GPU does not: packages are mended and tested without one."""
        return tuple(finding for finding in self.findings if finding.severity != "info" and finding.id != "no-amd-gpu")
