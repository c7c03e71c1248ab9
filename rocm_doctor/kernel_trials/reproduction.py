"""A script that shows a fault with nothing of ours installed, for a report upstream."""

import re
from pathlib import Path

from rocm_doctor.core.machine.snapshot import Snapshot, Trial
from rocm_doctor.in_target import kernels
from rocm_doctor.probes.trial_plan import TrialRequest
from rocm_doctor.system.state_folder import state_home
from rocm_doctor.system.user_files import write_numbered

_OWN_LINES = re.compile(r'\A""".*?"""\n|^from (__future__|\.bench) import [^\n]*\n', re.DOTALL | re.MULTILINE)


def reproduction(request: TrialRequest, trial: Trial, snapshot: Snapshot) -> str:
    module, _dot, function = request.operation.partition(".")
    bench, operations = (
        _OWN_LINES.sub("", Path(kernels.__file__).with_name(f"{name}.py").read_text(encoding="utf-8"))
        for name in ("bench", module)
    )
    seen = {
        "result": trial.result,
        "error": trial.error,
        "torch": snapshot.torch and snapshot.torch.version,
        "gpus": [gpu.gfx for gpu in snapshot.gpus],
        "linux": snapshot.system.kernel,
    }
    device = request.device.partition(",")[0]
    return f'''"""Compares one operation with float64, and exits with 1 if they differ. The call is at the end."""

from __future__ import annotations

SEEN = {seen!r}
{bench}{operations}

if __name__ == "__main__":
    verdict = {function}(Bench({request.subject or "fp32"!r}, {device!r}), **{request.shape!r})
    print("torch", torch.__version__, verdict)
    raise SystemExit(verdict.get("result", "ok") != "ok")
'''


def save_reproduction(request: TrialRequest, trial: Trial, snapshot: Snapshot) -> Path:
    text = reproduction(request, trial, snapshot)
    return write_numbered(state_home() / "reproductions", request.id.replace(":", ""), ".py", text)
