"""Tests against ROCm's real user space and Triton, which scripts/near_rocm.sh installs."""

import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session", autouse=True)
def under_the_script():
    if not os.environ.get("NEAR_ROCM"):
        pytest.skip("run scripts/near_rocm.sh")


def installed(name):
    folder = ROOT / name
    assert (folder / "installed-from").exists(), f"{folder} is missing: run scripts/near_rocm.sh, which builds it"
    return folder


@pytest.fixture(scope="session")
def rocm_prefix():
    """HIP 6.3.3 and rocm-smi 7.0.2. Tests must not change this folder or those below."""
    return installed(".rocm/6.3")


@pytest.fixture(scope="session")
def other_rocm_prefix():
    """HIP 6.1.0 and a conda Python."""
    return installed(".rocm/6.1")


@pytest.fixture(scope="session")
def old_conda_prefix():
    """A conda Python with the libstdc++ of GCC 11."""
    return installed(".rocm/old-conda")


@pytest.fixture(scope="session")
def rocminfo():
    """The distribution's, which needs the `lib` of a ROCm on LD_LIBRARY_PATH."""
    return installed(".rocm/rocminfo") / "usr/bin/rocminfo"


@pytest.fixture(scope="session")
def triton_folder():
    """For the PYTHONPATH of `training_python`."""
    return installed(".triton")
