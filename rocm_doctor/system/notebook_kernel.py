"""What the doctor knows of the notebook that started it."""

import contextlib
import os
from pathlib import Path
from typing import NamedTuple

from rocm_doctor.core.i18n import LANGUAGES
from rocm_doctor.system.state_folder import state_home


class Kernel(NamedTuple):
    pid: str
    python: str


def extension_kernel() -> Kernel | None:
    """Return the kernel that has loaded the extension, which tells the commands that it starts by a variable."""
    pid, _colon, python = os.environ.get("ROCM_DOCTOR_KERNEL", "").partition(":")
    return Kernel(pid, python) if python else None


def in_a_cell() -> bool:
    return "JPY_PARENT_PID" in os.environ or extension_kernel() is not None


def _language_file() -> Path:
    return state_home() / "notebook-language"


def remember_language(language: str) -> None:
    """Keep a language that was chosen under the extension, for later cells and later kernels."""
    if extension_kernel() and language != remembered_language():
        with contextlib.suppress(OSError):  # The command must still run, and those that it suggests name the language.
            _language_file().parent.mkdir(parents=True, exist_ok=True)
            _language_file().write_text(language)


def remembered_language() -> str | None:
    """Return the language that was last chosen under the extension. Elsewhere there is none."""
    with contextlib.suppress(OSError):
        if extension_kernel() and (language := _language_file().read_text(errors="replace").strip()) in LANGUAGES:
            return language
    return None
