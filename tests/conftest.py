import os
from pathlib import Path

import pytest
from hypothesis import settings

from rocm_doctor.core.i18n import set_language

pytest_plugins = ["tests.support.indexes"]

settings.register_profile("seeded", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def isolated(monkeypatch, tmp_path_factory):
    """English messages, and a state folder that is not the developer's."""
    monkeypatch.setenv("LANGUAGE", "en")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
    set_language("en")


@pytest.fixture(scope="session")
def training_python():
    """An interpreter with torch and the newest training stack. Tests must not change it."""
    python = Path(os.environ.get("TRAINING_PYTHON") or Path(__file__).parent.parent / ".venv-train/bin/python")
    assert python.exists(), f"{python} is missing: run scripts/test.sh, which builds it"
    return python
