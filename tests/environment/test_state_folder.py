from unittest import mock

import pytest

from rocm_doctor.system.state_folder import state_home


@pytest.mark.parametrize(
    ("variables", "folder"),
    [
        ({"XDG_STATE_HOME": "/state", "HOME": "/home/a"}, "/state"),
        ({"XDG_STATE_HOME": "relative", "HOME": "/home/a"}, "/home/a/.local/state"),
        ({"HOME": "/home/a"}, "/home/a/.local/state"),
        ({}, "/nonexistent"),
    ],
)
def test_the_state_folder_never_depends_on_the_working_folder(variables, folder):
    with mock.patch.dict("os.environ", variables, clear=True), mock.patch("pwd.getpwuid", side_effect=KeyError):
        assert str(state_home()) == f"{folder}/rocm-doctor"
