"""Real training runs on a stand-in GPU, with and without each saving."""

import os
import subprocess
from pathlib import Path

import pytest

from rocm_doctor.recipes.trainer import protocol
from tests.support import stand_in_gpu

pytestmark = pytest.mark.slow


def test_the_savings_happen_and_change_no_result(training_python, tmp_path):
    trainer = Path(protocol.__file__).parent
    variables = os.environ | stand_in_gpu.variables(tmp_path, trainer)
    script = Path(__file__).with_name("saving_runs.py")
    subprocess.run([training_python, script], env=variables, cwd=tmp_path, check=True)
