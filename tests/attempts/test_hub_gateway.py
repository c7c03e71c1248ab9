"""The gateway, between the real hub clients and a mock hub."""

import contextlib
import http.client
import os
import socket
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import pytest

from rocm_doctor import in_target
from rocm_doctor.attempts.containment.hub_gateway import gateway_variables, serving
from rocm_doctor.attempts.containment.hub_rules import MOST_BODY_BYTES
from rocm_doctor.in_target.observer.withholding.hub_routes import UNREACHABLE_HEADER, through_gateway
from tests.support.hubs import FILES, mock_server

ROUTES = """\
from in_target.observer.withholding import hub_routes, uploads
from in_target.startup_hook import Patcher
routes = hub_routes.start()
Patcher(routes, lambda module: routes[module.__name__](module)).install()
"""
WITHHOLDING = "Patcher(uploads.WITHHELD, uploads.withhold).install()\n"
RAISES = """\
def raises(kind, call, *args, **kwargs):
    try:
        call(*args, **kwargs)
    except Exception as error:
        assert type(error).__name__ == kind, repr(error)
    else:
        raise AssertionError(call)
"""


class Gateway:
    def __init__(self, port, env, unmet):
        self.port, self.env, self.unmet = port, env, unmet

    def ask(self, method, url, body=None, **headers):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port)) as connection:
            connection.request(method, through_gateway(url, ""), body, headers)
            response = connection.getresponse()
            return response.status, response.headers, response.read()


@contextlib.contextmanager
def gateway_for(**env):
    with socket.create_server(("127.0.0.1", 0)) as listener, serving(listener, env) as unmet:
        yield Gateway(listener.getsockname()[1], env, unmet)


@pytest.fixture
def hub():
    with mock_server() as cdn, mock_server(cdn) as server:
        yield server


@pytest.fixture
def dead_address():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{unused.getsockname()[1]}"


@pytest.fixture
def job(training_python, tmp_path):
    """Run Python code with the gateway's variables, after `start`."""
    (tmp_path / "in_target").symlink_to(Path(in_target.__file__).parent)

    def run(gateway, code, start=ROUTES):
        own = {"PATH": os.environ["PATH"], "HOME": str(tmp_path / "home"), "PYTHONDONTWRITEBYTECODE": "1"}
        env = {**own, **gateway.env, **gateway_variables(gateway.env, gateway.port)}
        done = subprocess.run(
            [training_python, "-c", f"{start}{RAISES}{code}"], cwd=tmp_path, capture_output=True, text=True,
            env={name: value for name, value in env.items() if value is not None}, stdin=subprocess.DEVNULL,
        )  # fmt: skip
        assert done.returncode == 0, done.stderr

    return run


@pytest.mark.parametrize("start", [ROUTES, ""], ids=["observed", "by the variables alone"])
def test_downloads_work_and_no_write_reaches_the_hub(hub, job, tmp_path, start):
    code = """
import huggingface_hub as hf
hf.snapshot_download("org/tiny")
assert len(hf.list_repo_files("org/tiny")) == 4
assert hf.get_paths_info("org/tiny", ["config.json"])[0].size == 22
with hf.HfFileSystem().open("org/tiny/model.safetensors", block_size=16) as file:
    file.seek(258)
    assert file.read(2) == bytes([2, 3])
raises("RemoteEntryNotFoundError", hf.hf_hub_download, "org/tiny", "absent.json")
raises("RepositoryNotFoundError", hf.model_info, "nobody/tiny")
raises("HfHubHTTPError", hf.upload_file, path_or_fileobj=b"x", path_in_repo="x", repo_id="org/tiny")
raises("HfHubHTTPError", hf.delete_file, "config.json", "org/tiny")
raises("HfHubHTTPError", hf.delete_repo, "org/tiny")
raises("HfHubHTTPError", hf.create_tag, "org/tiny", tag="v1", revision="paths-info")
raises("HfHubHTTPError", hf.update_repo_settings, "org/tiny", private=False)
hf.ModelCard("---\\nlicense: mit\\n---\\nprivate words").validate()
"""
    with gateway_for(HF_ENDPOINT=hub.url, HF_TOKEN="hf_secret") as gateway:
        job(gateway, code, start)
    cache = tmp_path / "home/.cache"
    assert {file.name: file.read_bytes() for file in cache.glob("**/snapshots/*/*")} == FILES
    assert not [file for file in cache.rglob("*") if file.is_file() and b"127.0.0.1" in file.read_bytes()]
    posted = {path for method, path, _headers in hub.asked if method not in ("GET", "HEAD")}
    assert posted and all(path.startswith("/api/models/org/tiny/paths-info/") for path in posted)
    assert hub.cdn.asked and not any("authorization" in headers for *_request, headers in hub.cdn.asked)
    assert any(headers.get("authorization") == "Bearer hf_secret" for *_request, headers in hub.asked)
    assert [note.split()[0] for note in gateway.unmet] == ["POST", "POST", "DELETE", "POST", "PUT"]


@pytest.mark.slow
def test_a_data_set_is_streamed_and_loaded(hub, job):
    code = """
import datasets
datasets.config.USE_PARQUET_EXPORT = False  # Its host is named after the hub's.
for streaming in (True, False):
    rows = datasets.load_dataset("org/rows", split="train", streaming=streaming)
    assert [row["text"] for row in rows] == ["one", "two"]
"""
    with gateway_for(HF_ENDPOINT=hub.url) as gateway:
        job(gateway, code)
    assert gateway.unmet == []


def test_a_script_chooses_its_own_mirror_and_the_users_proxy_is_asked_for_it(hub, job):
    code = f"""
import os
assert "https_proxy" not in os.environ
os.environ.setdefault("HF_ENDPOINT", "https://hf-mirror.com")
os.environ.update(https_proxy="{hub.cdn.url}", HF_HUB_DISABLE_XET="0")
import huggingface_hub as hf
from huggingface_hub.utils._runtime import is_xet_available
assert not is_xet_available()
raises("ConnectError", hf.model_info, "org/tiny")
"""
    with gateway_for(https_proxy=hub.url.replace("//", "//me:hunter2@")) as gateway:
        job(gateway, code)
    assert {request[:2] for request in hub.asked} == {("CONNECT", "hf-mirror.com:443")} and not hub.cdn.asked
    assert "GET https://hf-mirror.com/api/models/org/tiny: could not be reached (ProxyError)" in gateway.unmet


def test_without_a_hub_the_cache_serves_and_withheld_calls_succeed(hub, dead_address, job):
    online = """
import huggingface_hub as hf
hf.snapshot_download("org/tiny")
assert hf.whoami("hf_secret")["name"] == "me"
raises("HfHubHTTPError", hf.login, "hf_wrong")
raises("LocalTokenNotFoundError", hf.whoami)
"""
    offline = """
import sys, huggingface_hub as hf
from huggingface_hub.cli.hf import main
assert open(hf.hf_hub_download("org/tiny", "config.json")).read()
folder = hf.snapshot_download("org/tiny")
raises("ConnectError", hf.model_info, "org/tiny")
hf.notebook_login()
name = hf.whoami()["name"] + "/tuned"
hf.login("hf_secret")
assert hf.create_repo(name).repo_id == name
hf.HfApi().upload_folder(repo_id=name, folder_path=folder, run_as_future=True).result()
hf.ModelCard("---\\nlicense: mit\\n---\\n").push_to_hub(name)
for words in ("auth login --token hf_secret", "auth whoami", f"upload me/new {folder} . --revision v2"):
    sys.argv = ["hf", *words.split()]
    try:
        main()
    except SystemExit as end:
        assert not end.code, words
"""
    for endpoint, code in ((hub.url, online), (dead_address, offline)):
        with gateway_for(HF_ENDPOINT=endpoint) as gateway:
            job(gateway, code, ROUTES + WITHHOLDING)
    assert gateway.unmet and all("could not be reached" in note for note in gateway.unmet)


def test_only_the_hubs_are_asked_and_only_to_read(hub):
    paths_info = f"{hub.url}/api/models/org/tiny/paths-info/main"
    with gateway_for(HF_ENDPOINT=hub.url) as gateway:
        assert gateway.ask("GET", f"{hub.cdn.url}/blobs/config.json?token=hunter2")[0] == 403
        assert gateway.ask("POST", paths_info, **{"content-length": str(MOST_BODY_BYTES + 1)})[0] == 403
        assert gateway.ask("POST", f"{hub.url}/api/models/../repos/paths-info")[0] == 403
        assert gateway.ask("GET", f"{hub.url}/api/models/org/tiny/xet-write-token/main")[0] == 403
        assert gateway.ask("HEAD", f"{hub.url}/api/telemetry/trl")[0] == 200
        assert hub.asked == []
        assert gateway.ask("GET", f"{hub.url}/redirect?{Path(__file__).as_uri()}")[0] == 403
    assert not hub.cdn.asked and len(gateway.unmet) == 5 and "hunter2" not in str(gateway.unmet)


def test_a_failure_is_passed_on_as_one(hub, dead_address):
    with gateway_for(HF_ENDPOINT=hub.url) as gateway:
        with pytest.raises(http.client.IncompleteRead):
            gateway.ask("GET", f"{hub.url}/cut")
        status, headers, _body = gateway.ask("GET", f"{hub.url}/redirect?{dead_address}/file?sign=hunter2")
    assert (status, [headers[UNREACHABLE_HEADER]]) == (502, gateway.unmet)
    assert gateway.unmet == [f"GET {dead_address}/file: could not be reached (ConnectError)"]


def test_the_users_proxy_carries_the_download(hub, dead_address):
    with gateway_for(HF_ENDPOINT=dead_address, http_proxy=hub.url) as gateway:
        assert gateway.ask("GET", f"{dead_address}/org/tiny/resolve/main/train.jsonl")[2] == FILES["train.jsonl"]
    assert [urlsplit(target).port for _method, target, _headers in hub.asked] == [
        urlsplit(dead_address).port,
        hub.cdn.server_port,
    ]
