"""Find out where the guard holds, by asking pip and uv for a torch that it must refuse.

That torch is a file that is no wheel, so nothing is installed either way. An installer that complains of the file, and
not of a conflict with the installed torch's version, has got past the guard.
"""

import os
import sys
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.changes.actions.activation_scripts import activation_script
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.variables import UV_CONSTRAINT
from rocm_doctor.system import process
from rocm_doctor.wheels.resolving.uv import uv_program

TRIAL_SECONDS = 60
_TORCH = "torch==9999"
_PIP_SETTINGS = {"PIP_BREAK_SYSTEM_PACKAGES": "1", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}


class GuardTrial(msgspec.Struct, frozen=True):
    id: Literal["pip", "uv-from-python", "uv-activated", "uv-in-this-shell"]
    how: str
    held: bool


def try_guard(environment: Environment) -> tuple[GuardTrial, ...]:
    with tempfile.TemporaryDirectory(prefix="rocm-doctor-") as scratch:
        Path(scratch, "torch-9999-py3-none-any.whl").write_bytes(b"no wheel")
        Path(scratch, "wanted.txt").write_text(_TORCH)
        source = ["--no-index", "--find-links", scratch]

        def refused(command: Sequence[str], variables: Mapping[str, str], sign: str) -> bool:
            outcome = process.run([*command, *source], TRIAL_SECONDS, env=variables, cwd=scratch)
            said = outcome.stdout + outcome.stderr
            return outcome.state == "failed" and sign in " ".join(said.split())

        def uv_refused(variables: Mapping[str, str], *before: str) -> bool:
            command = [
                uv_program(),
                "pip",
                "compile",
                "wanted.txt",
                "--no-config",
                "--no-cache",
                "--python",
                sys.executable,
            ]
            kept = {name: value for name, value in variables.items() if name[:3] != "UV_" or name == UV_CONSTRAINT}
            return refused([*before, *command], kept, f"{_TORCH} and torch==")

        trials = []
        if any(package.name == "pip" for package in environment.records()):
            command = [environment.python.executable, "-B", "-m", "pip", "install", "--no-cache-dir", _TORCH]
            held = refused(command, os.environ | _PIP_SETTINGS, "ResolutionImpossible")
            trials.append(GuardTrial("pip", _("pip, in any shell or notebook"), held))
        how = _("uv, started from this Python or its notebooks")
        trials.append(GuardTrial("uv-from-python", how, uv_refused(environment.variables)))
        if script := activation_script(environment):
            fresh = {name: value for name, value in os.environ.items() if name != UV_CONSTRAINT}
            activating = ("sh", "-c", '. "$0" && exec "$@"', str(script))
            held = script.exists() and uv_refused(fresh | {"CONDA_PREFIX": str(environment.prefix)}, *activating)
            trials.append(GuardTrial("uv-activated", _("uv, in a shell that is activated from now on"), held))
        trials.append(GuardTrial("uv-in-this-shell", _("uv, in this shell as it is"), uv_refused(os.environ)))
    return tuple(trials)
