"""A repair names its package, and only one that the tables know."""

import pytest

from rocm_doctor.logs.log_input import explain_text

from .messages import SITE, raised


@pytest.mark.parametrize(
    ("error", "said"),
    [
        ("ModuleNotFoundError: No module named 'peft'", "pip install peft."),
        ("ModuleNotFoundError: No module named 'sklearn'", "pip install scikit-learn."),
        ("ModuleNotFoundError: No module named 'yaml'", "Install the package that provides"),
        ("ModuleNotFoundError: No module named 'vllm'", "Install the package that provides"),  # PyPI's replaces torch.
        (f"ImportError: {SITE}/flash_attn_2_cuda.so: undefined symbol: _ZN3c104cuda9SetDeviceEi", "Remove flash-attn,"),
    ],
)
def test_the_repair(error, said):
    assert said in explain_text(raised(error), None).causes[0].repair
