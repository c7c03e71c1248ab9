"""D6: the cache and the offline switch, against huggingface_hub itself."""

import subprocess

import pytest

from rocm_doctor.core.machine.hub_settings import hub_cache, hub_is_offline


@pytest.mark.slow
@pytest.mark.parametrize(
    "variables",
    [
        {"TRANSFORMERS_OFFLINE": "1"},
        {"XDG_CACHE_HOME": "/x", "HF_HUB_OFFLINE": "0", "TRANSFORMERS_OFFLINE": "1"},
        {"HF_HOME": "~/$DISK/hf", "DISK": "big", "HF_HUB_OFFLINE": "yes"},
        {"HF_HOME": "/h", "HUGGINGFACE_HUB_CACHE": "~/old"},
        {"HF_HUB_CACHE": "${DISK}/new/$UNSET", "DISK": "/big", "HUGGINGFACE_HUB_CACHE": "/old"},
    ],
)
def test_the_doctor_agrees_with_the_library(variables, training_python):
    code = "from huggingface_hub import constants as c; print(c.HF_HUB_CACHE, c.HF_HUB_OFFLINE)"
    said = subprocess.check_output([training_python, "-c", code], env=variables | {"HOME": "/home/me"}, text=True)
    assert said == f"{hub_cache(variables, '/home/me')} {hub_is_offline(variables)}\n"
