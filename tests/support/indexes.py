"""Fixtures for tests that install: local indexes of stand-in wheels, and environments made from them."""

import base64
import ensurepip
import functools
import http.server
import itertools
import os
import threading
import zipfile
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.stand_ins import ON_NO_INDEX, PYPI, TORCH_INDEX, Environment, write_index

LOGIN = "alice:s3cret-word"


@pytest.fixture(scope="session")
def world(tmp_path_factory):
    """Stand-ins for PyPI and for a vendor's index, the latter also as a wheelhouse, and the real pip."""
    root = tmp_path_factory.mktemp("indexes")
    for wheel in TORCH_INDEX:
        wheel.write(root / "wheelhouse")
    for wheel in PYPI + TORCH_INDEX + ON_NO_INDEX:
        wheel.write(root / "everything")
    (root / "empty").mkdir()
    with zipfile.ZipFile(next(Path(ensurepip.__file__).with_name("_bundled").glob("pip-*.whl"))) as archive:
        archive.extractall(root / "tools")
    return SimpleNamespace(
        root=root,
        pypi=write_index(root / "pypi", PYPI),
        rocm=write_index(root / "rocm", TORCH_INDEX),
        pip=root / "tools/pip",
        **{name: root / name for name in ("wheelhouse", "everything", "empty")},
    )


@pytest.fixture
def only_stand_in_indexes(monkeypatch, world, tmp_path):
    for name in list(os.environ):
        if name.startswith(("PIP_", "UV_", "HSA_")) or name.upper().endswith(("_PROXY", "_VISIBLE_DEVICES")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("PIP_INDEX_URL", world.pypi.as_uri())
    for name in ("PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):  # Over whatever /etc/pip.conf says.
        monkeypatch.setenv(name, world.empty.as_uri())
    for name in ("XDG_CONFIG_DIRS", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "PIP_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path / name.lower()))
    monkeypatch.setenv("UV_CACHE_DIR", str(world.root / "uv-cache"))
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("COLUMNS", "200")


@pytest.fixture
def environment(tmp_path, world, only_stand_in_indexes):
    """Makes a venv that holds exactly the given pins."""
    numbers = itertools.count()
    return lambda *pins: Environment.create(tmp_path / f"env {next(numbers)}", world, *pins)


class _Mirror(http.server.SimpleHTTPRequestHandler):
    """Wants a login, and answers 403 for what it lacks, as AMD's index does."""

    def send_head(self):
        if self.path.startswith("/down"):
            return self.send_error(503)
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(LOGIN.encode()).decode():
            return self.send_error(401)
        return super().send_head() if os.path.exists(self.translate_path(self.path)) else self.send_error(403)

    def log_message(self, *arguments):
        pass


@pytest.fixture(scope="session")
def mirror(world):
    """The URL, with its login, under which `world.root` is served."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(_Mirror, directory=world.root)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://{LOGIN}@127.0.0.1:{server.server_port}"
        server.shutdown()
