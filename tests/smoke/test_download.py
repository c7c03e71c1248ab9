"""The real huggingface_hub against a stand-in hub. ModelScope's library is a stand-in too."""

import socket
from pathlib import Path

import pytest

from rocm_doctor.core.errors import DoctorError, InputError
from rocm_doctor.core.findings import Require
from rocm_doctor.rows.sentences import FEELINGS
from rocm_doctor.smoke_run.plan import SmokeOptions, plan_smoke
from tests.smoke.hub import Hub
from tests.smoke.support import FIXTURES, finding_ids, gates_with, released_run, write_files
from tests.support.machines import diagnosis_of, machine, package

pytestmark = pytest.mark.slow
GEMMA = "google/gemma-4-E2B-it"
MODELSCOPE = """
import os

def snapshot_download(repository, repo_type, allow_patterns):
    return os.path.join(os.environ["MODELSCOPE_HOLDS"], repo_type, repository)
"""


@pytest.fixture(autouse=True)
def hub(monkeypatch):
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def refusing_address(monkeypatch):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        monkeypatch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{unheard.getsockname()[1]}")
        yield


@pytest.fixture
def checkpoint(tmp_path):
    return {file.name: file.read_bytes() for file in (released_run("04e2b47", tmp_path) / "model").iterdir()}


@pytest.fixture
def emotion():
    """Model-written rows in the layout of the public data set: Parquet, with the labels as numbers."""
    return (FIXTURES / "numbered.parquet").read_bytes()


def test_gemma4_emotion_downloads_once_and_then_uses_the_cache(smoke, hub, checkpoint, emotion, cpu_machine):
    hub.repositories = {
        GEMMA: checkpoint | {"model.gguf": b"unwanted"},
        "dair-ai/emotion": {"split/train-00000-of-00001.parquet": emotion, "unsplit/train.parquet": b"unwanted"},
    }
    events = []
    result = smoke(recipe="gemma4-emotion", download=True, steps=3, on_event=events.append)

    assert (result.model, result.model_type, result.data) == (GEMMA, "gemma4", "dair-ai/emotion")
    assert result.labels == tuple(FEELINGS) and result.download_seconds > 0
    assert result.outcome == "undecided" and "adapter-reloads" in gates_with("passed", result)
    assert sum(map(len, checkpoint.values())) in {event.total for event in events if event.phase == "download"}
    assert not [path for path in hub.paths if "unsplit" in path or "gguf" in path or "telemetry" in path]
    assert not plan_smoke(cpu_machine, SmokeOptions(recipe="gemma4-emotion")).runs[0].downloads


def test_without_consent_nothing_is_requested_and_the_command_is_given(smoke, hub):
    with pytest.raises(
        DoctorError, match=r"9\.5 GiB.*\n  rocm-doctor smoke --recipe gemma4-emotion --seed 3 --download$"
    ):
        smoke(recipe="gemma4-emotion", seed=3)
    assert not hub.paths


def test_bad_labels_stop_the_run_before_the_model_is_requested(smoke, hub):
    rows = "".join(f"row {number},{number % 9}\n" for number in range(90))
    hub.repositories = {"me/rows": {"train.csv": f"text,label\n{rows}".encode()}}
    recipe = f'version = 1\nrequirements = []\nmodel = "{GEMMA}"\n[data]\nid = "me/rows"\nlabels = ["no", "yes"]'
    Path("mine.toml").write_text(recipe)
    with pytest.raises(InputError, match="label 2 has no name"):
        smoke(recipe="mine.toml", download=True)
    assert not [path for path in hub.paths if "gemma" in path]


@pytest.mark.parametrize(
    ("refusal", "finding", "words"),
    [
        ((401, "RepoNotFound"), "unknown-model", "Did you mean google/gemma-4-E4B-it?"),
        ((401, ""), "hub-unauthorized", "token"),
        ((403, ""), "hub-forbidden", "403"),
        ((403, "GatedRepo"), "gated-model", "licence"),
    ],
)
def test_refusals_are_told_apart(smoke, hub, refusal, finding, words):
    hub.refusal = refusal
    result = smoke(recipe="gemma4-text", model="google/gemma4-E4B-it", download=True)
    assert (result.verdict, result.outcome, finding_ids(result)) == ("fail", "not-run", [finding])
    assert words in result.findings[0].message and result.next_command == f"rocm-doctor explain {finding}"


def test_a_silent_hub_is_given_up_and_modelscope_is_offered(smoke, hub):
    hub.refusal = None
    unreachable, missing = smoke(recipe="gemma4-text", download=True).findings
    assert (unreachable.id, unreachable.evidence[0]) == ("hub-unreachable", "no answer in 5 s")
    assert missing.fix.actions == (Require(("modelscope",)),)


def test_a_named_source_has_no_fallback(smoke, refusing_address):
    assert finding_ids(smoke(recipe="gemma4-text", download=True, source="huggingface")) == ["hub-unreachable"]


def test_an_unreachable_hub_gives_way_to_modelscope(
    smoke, checkpoint, emotion, refusing_address, warm_python, tmp_path, monkeypatch
):
    write_files(tmp_path / "library", {"modelscope/hub/snapshot_download.py": MODELSCOPE})
    write_files(tmp_path / "holds/model" / GEMMA, checkpoint)
    write_files(tmp_path / "holds/dataset/AI-ModelScope/emotion", {"data/train-00000-of-00001.parquet": emotion})
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "library"))
    monkeypatch.setenv("MODELSCOPE_HOLDS", str(tmp_path / "holds"))
    snapshot = machine(
        gpus=(),
        driver={"kfd": "missing"},
        add=[package("modelscope", "1.40.2")],
        python={"executable": str(warm_python)},
    )
    events = []

    result = smoke(
        recipe="gemma4-emotion", diagnosis=diagnosis_of(snapshot), download=True, steps=3, on_event=events.append
    )

    assert result.training.steps == 3
    assert list(dict.fromkeys(event.detail for event in events if event.phase == "download")) == [
        "dair-ai/emotion (Hugging Face)",
        "AI-ModelScope/emotion (ModelScope)",
        f"{GEMMA} (ModelScope)",
    ]


def test_transformers_offline_is_offline_for_modelscope_too(smoke, refusing_address, monkeypatch):
    monkeypatch.setenv("TRANSFORMERS_OFFLINE", "1")
    (finding,) = smoke(recipe="gemma4-text", download=True).findings
    assert "TRANSFORMERS_OFFLINE=1" in finding.evidence


def test_a_fault_of_the_library_is_not_blamed_on_the_network(smoke, tmp_path, monkeypatch):
    library = "constants = get_hf_file_metadata = hf_hub_url = snapshot_download = None\nHfApi = lambda needed: None"
    monkeypatch.setenv("PYTHONPATH", str(write_files(tmp_path / "library", {"huggingface_hub.py": library})))
    (finding,) = smoke(recipe="gemma4-text", download=True).findings
    assert finding.id == "smoke-crashed" and "TypeError" in finding.evidence[0]
