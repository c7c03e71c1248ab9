"""Where the doctor keeps what outlives a command."""

import os
from pathlib import Path


def state_home() -> Path:
    """Return our folder in XDG's state folder. A user without a home, as in many containers, cannot write there."""
    folders = (os.environ.get("XDG_STATE_HOME", ""), os.path.expanduser("~/.local/state"))
    return Path(next(filter(os.path.isabs, folders), "/nonexistent"), "rocm-doctor")
