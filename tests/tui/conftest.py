import importlib

import pytest

from rocm_doctor.tui.app import TABS

# Before any test replaces a function that these modules import by name.
for tab in TABS:
    importlib.import_module(f"rocm_doctor.tui.{tab}_tab")


@pytest.fixture
def anyio_backend():
    return "asyncio"
