"""Mirrors that refuse, stall or are a portal, and the settings of pip and uv that say how to reach one."""

import os
import socket

import pytest

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.environment.environment import Environment
from rocm_doctor.environment.installers import read_installer_settings
from rocm_doctor.wheels.resolving.index_faults import IndexFault
from rocm_doctor.wheels.resolving.index_pages import IndexPages
from rocm_doctor.wheels.resolving.mirrors import Mirrors, uv_variables
from rocm_doctor.wheels.resolving.uv import Project, Uv
from tests.support.faulty_mirrors import private_authority, serving
from tests.support.indexes import LOGIN
from tests.support.stand_ins import CUDA_TORCH, GOOD_STACK, OLD_STACK, ROCM, ROCM_TORCH, Wheel, tree, uv, write_index
from tests.support.vendors import TOKEN

FAULTS = {
    "401": "refused the login (HTTP 401",
    "403": "refused access (HTTP 403",
    "407": "The proxy did not let",
    "429": "refuses so many requests (HTTP 429",
    "502": "could not be reached (HTTP 502",
    "portal": "login portal",
    "redirect": "login portal",
    "text": "login portal",
    "silent": "timed out",
}
EACH_FAULT = [how if how == "401" else pytest.param(how, marks=pytest.mark.slow) for how in FAULTS]


@pytest.fixture
def faulty(world, monkeypatch, request, no_real_index):
    if "silent" in request.node.name:
        monkeypatch.setenv("PIP_TIMEOUT", "1")
    with serving(world.root) as server:
        yield server


@pytest.fixture
def nobody_listens():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{reserved.getsockname()[1]}/simple"


def said(run):
    return " ".join((run.out + run.err).split())


def assert_named(run, url, how):
    text = said(run)
    assert run.status == 1 and FAULTS[how] in text and url in text, text
    assert not [word for word in ("No set of versions", "No torch was found", "expired", TOKEN) if word in text], text


def with_secrets(server, how, index):
    return f"{server.url.replace('//', '//me:expired@')}/{how}/{index}/{TOKEN}/"


@pytest.mark.parametrize("how", EACH_FAULT)
def test_a_faulty_mirror_of_pypi_is_named(environment, faulty, monkeypatch, how):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    monkeypatch.setenv("PIP_INDEX_URL", with_secrets(faulty, how, "pypi"))
    assert_named(env.fix("--yes"), f"{faulty.url}/{how}/pypi", how)
    assert tree(env.folder) == before


@pytest.mark.parametrize("how", EACH_FAULT)
def test_a_faulty_torch_index_is_named(environment, faulty, how):
    run = environment(*CUDA_TORCH, *GOOD_STACK).fix("--yes", "--torch-index", with_secrets(faulty, how, "rocm"))
    assert_named(run, f"{faulty.url}/{how}/rocm", how)


@pytest.mark.slow
@pytest.mark.parametrize("how", ["403", "portal"])
def test_pin_and_install_name_either_index(environment, faulty, world, tmp_path, how):
    env, url = environment(), f"{faulty.url}/{how}/simple"
    for options in (["--index-url", url, "--torch-index", world.wheelhouse], ["--torch-index", url]):
        assert_named(env.run("pin", "--gpu", "gfx942", *options), url, how)
        assert_named(env.run("install", tmp_path / "new", "--gpu", "gfx942", "--yes", *options), url, how)
    assert_named(env.run("pin", "--gpu", "gfx942", "--torch", "2.99", "--torch-index", url), url, how)
    assert not (tmp_path / "new").exists()


@pytest.mark.slow
def test_the_portals_page_is_forgotten_after_signing_in(environment, faulty):
    env, index = environment(*ROCM_TORCH, *OLD_STACK), ("--index-url", f"{faulty.url}/hotel/pypi")
    faulty.aliases["hotel"] = "portal"
    assert env.fix("--yes", *index).status == 1
    faulty.aliases.clear()
    assert env.fix("--yes", *index).status == 0


@pytest.mark.parametrize("lacks_with", [403, 404])
def test_a_mirror_that_lacks_a_package_is_told_as_that(environment, faulty, mirror, world, lacks_with):
    write_index(world.root / f"thin-{lacks_with}", [Wheel("pip", "1.0")])
    url = f"{mirror if lacks_with == 403 else faulty.url + '/sound'}/thin-{lacks_with}"
    text = said(environment(*ROCM_TORCH, *OLD_STACK).fix("--yes", "--index-url", url))
    assert f"/thin-{lacks_with} does not have transformers>=5.5.2" in text and "s3cret" not in text


def test_a_silent_index_is_not_waited_for_again(environment, faulty):
    with Uv(Environment.find(environment().folder), Mirrors(index_url=f"{faulty.url}/silent/pypi")) as resolver:
        for name in ("sympy", "pip"):
            with pytest.raises(IndexFault, match="timed out"):
                resolver.resolve(Project([name]))
    assert list(faulty.requests) == ["/pypi/sympy/"]


@pytest.mark.parametrize(
    ("setting", "how"),
    [
        ("PIP_EXTRA_INDEX_URL", None),
        *(
            pytest.param(*case, marks=pytest.mark.slow)
            for case in [
                ("PIP_EXTRA_INDEX_URL", "401"),
                ("PIP_EXTRA_INDEX_URL", "portal"),
                ("PIP_FIND_LINKS", "401"),
                ("UV_INDEX", "503"),
            ]
        ),
    ],
)
def test_a_dead_extra_index_is_passed_over_and_named(environment, faulty, nobody_listens, monkeypatch, setting, how):
    env, url = environment(*ROCM_TORCH, *OLD_STACK), f"{faulty.url}/{how}/private" if how else nobody_listens
    monkeypatch.setenv(setting, url)
    run = env.fix("--yes")
    assert (run.status, env.versions()["transformers"]) == (0, "5.20.0"), said(run)
    assert url in said(run) and "passed over" in said(run)


def test_an_extra_index_that_answers_403_for_what_it_lacks_is_sound(environment, mirror, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{mirror}/rocm")
    run = env.fix("--dry-run")
    assert "5.20.0" in run.out and "passed over" not in said(run)


@pytest.mark.parametrize("how", ["401", "503"])
@pytest.mark.parametrize("installed", [{"corp-data": ("1.0", [])}, {"corp-app": ("1.0", ["corp-data"])}])
def test_no_public_namesake_replaces_a_private_package(environment, faulty, monkeypatch, tmp_path, how, installed):
    public = write_index(tmp_path / "public", [Wheel("corp-data", "99.0")])
    env = environment()
    monkeypatch.setenv("PIP_EXTRA_INDEX_URL", f"{faulty.url}/{how}/private")
    with (
        Uv(Environment.find(env.folder), Mirrors(index_url=str(public))) as resolver,
        pytest.raises(DoctorError, match=f"HTTP {how}.* corp-data may be private"),
    ):
        resolver.resolve(Project(["corp-data>=2"], installed=installed))


def torches_at(url, tmp_path):
    settings = read_installer_settings(tmp_path, os.environ)
    pages = IndexPages(uv_variables(settings, Mirrors(), tmp_path), settings.logins())
    return {wheel.version for wheel in pages.wheels(TorchIndex(url), "torch")}


def test_a_page_is_waited_for_and_retried_as_pip_is_set_to(faulty, monkeypatch, tmp_path):
    monkeypatch.delenv("UV_HTTP_RETRIES")
    monkeypatch.setenv("PIP_RETRIES", "0")
    assert not torches_at(f"{faulty.url}/flaky/rocm", tmp_path)
    faulty.requests.clear()
    monkeypatch.setenv("PIP_RETRIES", "1")
    assert ROCM in torches_at(f"{faulty.url}/flaky/rocm", tmp_path)

    waits, connect = [], socket.create_connection
    monkeypatch.setattr(socket, "create_connection", lambda at, wait, **more: waits.append(wait) or connect(at, wait))
    monkeypatch.setenv("PIP_TIMEOUT", "179.5")
    assert ROCM in torches_at(f"{faulty.url}/sound/rocm", tmp_path) and waits == [180]


@pytest.mark.parametrize("kept_in", ["netrc", "variables", "uv auth", "another index"])
def test_a_page_is_read_with_the_login_that_uv_has(faulty, monkeypatch, tmp_path, kept_in):
    url, (user, password) = f"{faulty.url}/login/rocm", LOGIN.split(":")
    assert not torches_at(url, tmp_path)
    if kept_in == "netrc":
        (tmp_path / "netrc").write_text(f"machine 127.0.0.1 login {user} password {password}\n")
        monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    elif kept_in == "variables":
        for name, value in {"": f"our-own={url}", "_OUR_OWN_USERNAME": user, "_OUR_OWN_PASSWORD": password}.items():
            monkeypatch.setenv(f"UV_INDEX{name}", value)
    elif kept_in == "uv auth":
        uv("auth", "login", url, "--username", user, "--password", password)
    else:
        monkeypatch.setenv("PIP_INDEX_URL", f"{faulty.url.replace('//', f'//{LOGIN}@')}/login/pypi")
    assert ROCM in torches_at(url, tmp_path)


@pytest.mark.parametrize("setting", ["pip", "uv.toml"])
def test_a_page_is_read_through_the_proxy(faulty, nobody_listens, monkeypatch, tmp_path, setting):
    url = nobody_listens + "/rocm"
    (tmp_path / "uv.toml").write_text(f'http-proxy = "{faulty.url}"')
    monkeypatch.setenv(*(("PIP_PROXY", faulty.url) if setting == "pip" else ("UV_CONFIG_FILE", f"{tmp_path}/uv.toml")))
    assert ROCM in torches_at(url, tmp_path)
    monkeypatch.setenv("NO_PROXY", "127.0.0.0/8")
    assert not torches_at(url, tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("trust", ["PIP_CERT", "PIP_TRUSTED_HOST"])
def test_a_certificate_is_named_and_pips_settings_mend_it(environment, world, monkeypatch, tmp_path, trust):
    env = environment(*CUDA_TORCH, *GOOD_STACK)
    with serving(world.root, private_authority(tmp_path)) as server:
        words = ("--dry-run", "--json", "--torch-index", f"{server.url}/sound/rocm")
        assert f"certificate was not accepted when connecting to {server.url}" in env.fix(*words).out
        monkeypatch.setenv(trust, str(tmp_path / "ca.pem") if trust == "PIP_CERT" else "127.0.0.1")
        monkeypatch.setenv("PIP_CLIENT_CERT", str(tmp_path / "client.pem"))
        assert env.fix(*words).json["plans"][0]["download_bytes"], "only our own reader learns the size"
