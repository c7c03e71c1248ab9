"""Where the doctor keeps what outlives a command."""

from pathlib import Path

import platformdirs


def state_home() -> Path:
    return platformdirs.user_state_path("rocm-doctor")
