import pytest


@pytest.fixture(autouse=True)
def no_real_index(only_stand_in_indexes):
    pass
