"""A broken download goes on where it ended. The library is the real huggingface_hub, and the hub a stand-in."""

import os
import random
import threading
from collections import deque
from pathlib import Path

import pytest

from rocm_doctor.cli.progress_bar import status
from rocm_doctor.core.errors import Cancelled
from rocm_doctor.core.text import MIB
from rocm_doctor.environment.tasks import TaskRunner
from rocm_doctor.smoke_run.download import fetch, seconds_left
from rocm_doctor.smoke_run.plan import MODEL_FILES, Download
from rocm_doctor.smoke_run.progress import SmokeProgress
from rocm_doctor.smoke_run.trainer_task import Trainer
from tests.smoke.hub import Hub
from tests.support.machines import diagnosis_of, machine

CHUNK = 10 * MIB  # The library writes this much at a time.


@pytest.fixture
def hub(monkeypatch):
    small = dict.fromkeys(("config.json", "tokenizer_config.json", "tokenizer.json"), b"{}")
    with Hub() as server:
        server.repositories["me/model"] = small | {"model.safetensors": random.Random(0).randbytes(CHUNK + MIB)}
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        yield server
        server.shutdown()


@pytest.fixture
def download(hub, training_python):
    """Downloads the model and checks it, unless it is killed once `until` bytes have come."""

    def run(until=None):
        cancel = threading.Event()
        trainer = Trainer(
            TaskRunner(str(training_python), os.environ, cancel),
            lambda event: until and event.done >= until and cancel.set(),
        )
        wanted = Download("model", "me/model", "me/model", MODEL_FILES)
        folder, _source = fetch(wanted, "huggingface", diagnosis_of(machine()).case, "recipe", trainer)
        assert {file.name: file.read_bytes() for file in folder.iterdir()} == hub.repositories["me/model"]

    return run


@pytest.mark.slow
@pytest.mark.parametrize(
    ("plain", "damaged", "offsets"),
    [(False, False, [0, CHUNK]), (True, False, [0, CHUNK]), (True, True, [0, CHUNK, 0])],
)
def test_a_killed_download_is_resumed_and_checked(hub, download, tmp_path, plain, damaged, offsets):
    hub.plain, hub.breaks = plain, [lambda connection: connection.recv(1)]
    with pytest.raises(Cancelled):
        download(until=CHUNK)
    (part,) = Path(tmp_path, "hf").rglob("*.incomplete")
    if damaged:
        part.write_bytes(bytes(CHUNK))
    part.with_suffix(".0123abcd.incomplete").write_bytes(b"left by the library")
    download()
    assert hub.offsets == offsets and not list(part.parent.glob("*.incomplete"))


@pytest.mark.slow
def test_a_dropped_connection_is_resumed(hub, download):
    hub.breaks = [lambda connection: None]
    download()
    download()
    assert hub.offsets == [0, CHUNK]


def test_the_status_shows_the_training_and_the_download():
    download = SmokeProgress(recipe="r", phase="download", done=MIB, total=4 * MIB, seconds_left=240)
    training = SmokeProgress(recipe="r", phase="train", done=1, total=9, losses=(2.0,), download=download)
    assert status(training) == "1/9  loss 2.00  download 25%, 4 min left"
    assert status(download).endswith("MiB  download 25%, 4 min left")


def test_the_time_left_does_not_count_what_was_there_before():
    assert seconds_left(deque([(5.0, 900), (7.0, 920)]), 1000) == 8
    assert seconds_left(deque([(5.0, 900), (7.0, 900)]), 1000) is None
