"""A smoke run that needs ModelScope offers to install its library, from the mirror that was named."""

import pytest

from rocm_doctor.cli import output
from tests.support.stand_ins import GOOD_STACK, PYPI, Wheel, tree, write_index

REFUSING = "def snapshot_download(repository, **options):\n    raise ConnectionError('the stand-in was asked')\n"
MODELSCOPE = Wheel("modelscope", "1.40.2", files={"modelscope/hub/snapshot_download.py": REFUSING})


@pytest.mark.parametrize("agrees", [True, False])
def test_modelscope_is_installed_only_with_consent_and_can_be_undone(environment, tmp_path, monkeypatch, agrees):
    env = environment("torch==2.13.0+cpu", *GOOD_STACK)
    before = tree(env.folder)
    monkeypatch.setattr(output, "interactive", lambda: True)
    monkeypatch.setattr(output, "confirm", lambda question: agrees)
    index = write_index(tmp_path / "mirror", [*PYPI, MODELSCOPE])

    run = env.run(
        "heal", "--static", "--index-url", index, "--recipe", "gemma4-text", "--model", "someone/small",
        "--source", "modelscope", "--download", "--json",
    )  # fmt: skip

    (finding,) = run.json["smoke"]["findings"]
    assert finding["id"] == ("hub-unreachable" if agrees else "package-missing")
    assert ("modelscope" in env.versions()) == agrees
    assert env.run("undo", "--yes").status == 0
    assert tree(env.folder) == before
