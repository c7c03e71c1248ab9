"""What a smoke run tells its user interface while it works."""

import math

import msgspec

from rocm_doctor.core.findings import Finding
from rocm_doctor.core.i18n import N_, _

PHASES = {
    "download": N_("Downloading"),
    "data": N_("Reading the data"),
    "import": N_("Importing the libraries"),
    "gradients": N_("Checking gradients against the CPU"),
    "load": N_("Loading the model"),
    "before": N_("Evaluating before training"),
    "train": N_("Training"),
    "save": N_("Saving the adapter"),
    "after": N_("Evaluating after training"),
    "reload": N_("Reloading the adapter"),
}


class SmokeProgress(msgspec.Struct, frozen=True, kw_only=True):
    """The whole state of the run so far, so a display needs only the latest."""

    recipe: str
    phase: str  # A key of PHASES.
    detail: str = ""  # What is being downloaded, or the precision.
    done: int = 0  # Steps, or the bytes of a download.
    total: int | None = None
    losses: tuple[float, ...] = ()
    memory_bytes: int | None = None  # VRAM on a GPU, else RAM.
    seconds_left: float | None = None
    warnings: tuple[Finding, ...] = ()  # Each comes once, before training starts.
    download: "SmokeProgress | None" = None  # One that goes on meanwhile, for a later run.


def download_status(event: SmokeProgress) -> str:
    """Say how far a download has come, whether the run waits for it or goes on beside it."""
    download = event if event.phase == "download" else event.download
    if not (download and download.total):
        return ""
    share, seconds = math.floor(100 * download.done / download.total), download.seconds_left
    if seconds is None:
        return _("download {share}%").format(share=share)
    if seconds < 100:
        return _("download {share}%, {seconds:.0f} s left").format(share=share, seconds=seconds)
    return _("download {share}%, {minutes:.0f} min left").format(share=share, minutes=seconds / 60)
