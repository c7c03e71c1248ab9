"""What the code assumes of uv, pip, the indexes and the hubs. docs/dependencies.md names the sources."""

import errno
import os
import sys
from types import SimpleNamespace

import pytest

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.environment.installers import read_installer_settings
from rocm_doctor.recipes.trainer import fetch
from rocm_doctor.wheels.choice.leftovers import is_sdk_of
from rocm_doctor.wheels.choice.listed_builds import is_nightly
from rocm_doctor.wheels.exports import Export, exported
from rocm_doctor.wheels.pinning import Pin
from rocm_doctor.wheels.resolving.index_pages import IndexPages
from rocm_doctor.wheels.resolving.mirrors import Mirrors, uv_variables
from tests.support.stand_ins import uv
from tests.support.vendors import TOKEN


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Writes the files, and reads the settings from a project's folder under these variables."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("HOME", str(tmp_path))

    def read(files, **variables):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        folders = {"XDG_CONFIG_DIRS": str(tmp_path / "system"), "XDG_CONFIG_HOME": str(tmp_path / "user")}
        return read_installer_settings(tmp_path, folders | variables)

    return read


@pytest.fixture
def given_to_uv(settings, tmp_path):
    return lambda files, **variables: uv_variables(settings(files, **variables), Mirrors(), tmp_path)


@pytest.mark.parametrize(("section", "left"), [("global", None), ("install", "c.txt")])
def test_an_empty_value_of_pip_clears_only_its_own_section(settings, section, left):
    files = {"user/pip/pip.conf": "[global]\nconstraint = c.txt", "pip.conf": f"[{section}]\nconstraint ="}
    assert settings(files).pip.get("constraint") == left


def test_other_spellings_of_pips_options_keep_their_rank(given_to_uv, tmp_path):
    files = {"pip.conf": "[global]\ntimeout = 15\n--pypi-url = https://mirror.invalid/"}
    given = given_to_uv(files, PIP_DEFAULT_TIMEOUT="180")
    assert (given["UV_HTTP_TIMEOUT"], given["UV_DEFAULT_INDEX"]) == ("180", "https://mirror.invalid/")
    assert given_to_uv({}, PIP_NO_INDEX="y")["UV_DEFAULT_INDEX"] == tmp_path.as_uri()


def test_the_timeout_that_uv_advises_to_raise_wins_over_pips(given_to_uv):
    assert given_to_uv({}, PIP_TIMEOUT="15", UV_HTTP_TIMEOUT="600")["UV_HTTP_TIMEOUT"] == "600"


def test_paths_reach_uv_whole(given_to_uv, tmp_path):
    given = given_to_uv({"project/wheels/a": ""}, PIP_CERT="~/ca.pem", PIP_CLIENT_CERT="me.pem", UV_FIND_LINKS="wheels")
    assert given["SSL_CERT_FILE"] == str(tmp_path / "ca.pem")
    assert given["SSL_CLIENT_CERT"] == str(tmp_path / "project/me.pem")
    assert (tmp_path / "project/wheels").as_uri() in given["UV_FIND_LINKS"].split(",")
    given = given_to_uv({}, PIP_CERT=str(tmp_path))
    assert (given.get("SSL_CERT_FILE"), given["SSL_CERT_DIR"]) == (None, str(tmp_path))


@pytest.mark.parametrize(
    ("files", "variables", "obeyed"),
    [
        ({"system/uv/uv.toml": 'cache-dir = "/named"'}, {}, True),
        ({"system/uv/uv.toml": 'cache-dir = "/named"'}, {"UV_NO_SYSTEM_CONFIG": "1"}, False),
        ({"user/uv/uv.toml": 'cache-dir = "/named"'}, {"UV_NO_CONFIG": "t"}, False),
        ({"uv.toml": 'cache-dir = "/named"', "project/pyproject.toml": "[tool.ruff]"}, {}, True),
        ({"uv.toml": 'cache-dir = "/named"', "project/pyproject.toml": "[tool.uv]"}, {}, False),
        ({"uv.toml": 'cache-dir = "/named"', "project/uv.toml": ""}, {}, False),
    ],
)
def test_we_read_the_files_that_uv_reads(settings, files, variables, obeyed):
    ours = settings(files, **variables)
    uvs = uv("cache", "dir", env={"HOME": os.environ["HOME"], **ours.variables}).stdout.strip()
    assert (ours.uv.get("cache-dir") == "/named", uvs == "/named") == (obeyed, obeyed)


@pytest.mark.parametrize("offline", ["true", "false"])
def test_no_page_is_read_when_uv_is_set_offline(given_to_uv, vendors, offline):
    pages = IndexPages(given_to_uv({"user/uv/uv.toml": f"offline = {offline}"}))
    assert bool(pages.wheels(TorchIndex(f"{vendors.url}/whl/rocm7.2"), "torch")) == (offline == "false")


def test_constraints_behind_a_login_are_read_as_pip_reads_them(settings, world, mirror):
    (world.root / "behind-login.txt").write_text("peft<1")
    assert list(map(str, settings({}, PIP_CONSTRAINT=f"{mirror}/behind-login.txt").constraints())) == ["peft<1"]
    with pytest.raises(InputError, match="Forbidden") as refused:
        settings({}, PIP_CONSTRAINT=f"{mirror}/absent.txt").constraints()
    assert "s3cret" not in str(refused.value)


def test_an_exported_project_locks_when_its_secret_index_answers_403(vendors, world, tmp_path):
    pin = Pin(
        torch="2.13.0+rocm7.2",
        index_url=f"{vendors.url}/****/whl/rocm7.2",
        python_version=f"3.{sys.version_info.minor}",
        requirements=("torch==2.13.0+rocm7.2", "triton-rocm==3.7.1", "huggingface-hub==2.8.0"),
        resolved=True,
        reasons=(),
    )
    (tmp_path / "pyproject.toml").write_text(exported(pin, Export("pyproject")))
    indexes = {"UV_DEFAULT_INDEX": world.pypi.as_uri(), "UV_INDEX": f"rocm={vendors.url}/{TOKEN}/whl/rocm7.2"}
    uv("lock", "--python", sys.executable, cwd=tmp_path, env=os.environ | indexes)
    assert 'version = "2.13.0+rocm7.2"' in (tmp_path / "uv.lock").read_text()


@pytest.mark.parametrize(
    ("sdk", "torch", "nightly"),
    [
        ("7.14.1", "2.14.0+rocm7.14", False),
        ("10.1.0", "2.13.0+rocm10.1.0", False),
        ("10.1.0a20260811", "2.13.0+rocm10.1.0a20260811", True),
        ("10.1.0a20260811+bkc.20260813", "2.13.0+rocm10.1.0a20260811.bkc.20260813", True),
        ("10.1.0.dev0+efed3c", "2.13.0+devrocm10.1.0.dev0.efed3c", True),
    ],
)
def test_each_kind_of_tag_names_its_sdk(sdk, torch, nightly):
    assert is_sdk_of(sdk, torch) and not is_sdk_of("10.2.0", torch)
    assert is_nightly(torch) == nightly


def _error(name, cause=None, module="modelscope_hub.errors", **fields):
    error = type(name, (Exception,), {"__module__": module, **fields})()
    error.__cause__ = cause
    return error


def _from_modelscope(name, status):
    return _error("HTTPError", _error(name, status_code=status), "requests.exceptions", response=None)


def _from_huggingface(sent):
    headers = {"X-Error-Message": "Invalid username or password."}
    response = SimpleNamespace(status_code=401, headers=headers, request=SimpleNamespace(headers=sent))
    return _error("RepositoryNotFoundError", module="huggingface_hub.errors", response=response)


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        (_from_modelscope("NotExistError", 404), "not-found"),
        (_from_modelscope("NotExistError", 400), "not-found"),
        (_from_modelscope("AuthenticationError", 401), "unauthorized"),
        (_from_modelscope("PermissionDeniedError", 403), "forbidden"),
        (_error("FileDownloadError", failed_files={"a": OSError(errno.ENOSPC, "full")}), "disk-full"),
        (_error("FileDownloadError", failed_files={"a": ConnectionError()}), "unreachable"),
        (_from_huggingface({}), "not-found"),
        (_from_huggingface({"Authorization": "Bearer expired"}), "unauthorized"),
    ],
)
def test_errors_in_the_shapes_of_the_hubs_libraries_are_told_apart(error, kind):
    assert fetch._explain(error).failure["kind"] == kind


def test_a_file_in_the_shared_store_counts_once_as_downloaded(tmp_path, monkeypatch):
    (tmp_path / "stored").write_bytes(bytes(5000))
    (repository := tmp_path / "models--a--b").mkdir()
    (repository / "blob").symlink_to("../stored")
    (repository / "model.safetensors").symlink_to("blob")
    (repository / "next.incomplete").write_bytes(bytes(70))
    sent = []
    monkeypatch.setattr(fetch.channel, "keep_sending", lambda measure: sent.append(measure()))
    fetch._report_growth(repository)
    assert sent == [{"downloaded": 5070}]
