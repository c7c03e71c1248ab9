"""The guard under the real pip and uv, and the settings passed on to uv."""

import os
import shlex

import pytest
from uv import find_uv_bin

from rocm_doctor.core.errors import InputError
from rocm_doctor.environment.installers import read_installer_settings
from rocm_doctor.wheels.resolving.mirrors import Mirrors, uv_variables
from tests.support.stand_ins import CUDA_TORCH, GOOD_STACK, MULTI_ARCH, ROCM, ROCM_TORCH, needs_multi_arch, tree


def test_the_guard_holds_against_pip_and_uv(environment, world):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    assert env.run("guard").status == 1
    assert env.run("guard", "--yes").status == 0
    guarded = env.versions()
    assert env.pip("install", "--upgrade", "torch").returncode == 0
    assert env.pip("install", "torch==2.16.0").returncode == 1
    assert env.pip("install", "torchvision").returncode == 1
    with_uv = f"{shlex.quote(find_uv_bin())} pip install --default-index {world.pypi.as_uri()}"
    for words in ("torch==2.16.0", "torchvision"):
        assert "No solution found" in env.shell(f"{with_uv} {words}").stderr
    assert env.versions() == guarded

    assert env.pip("install", "timm", "--find-links", world.wheelhouse).returncode == 0
    assert env.versions()["torchvision"] == "0.28.0+rocm7.2"


def test_off_and_undo_both_lift_it(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    before = tree(env.folder)
    for lift in (["undo", "--yes"], ["guard", "--off", "--yes"]):
        assert env.run("guard", "--yes", "--json").json["changed"]
        assert not env.run("guard", "--json").json["changed"]
        assert env.run(*lift).status == 0
        assert tree(env.folder) == before
    env.pip("install", "--upgrade", "torch")
    assert env.versions()["torch"] == "2.16.0", "this is what the guard prevents"


def test_it_keeps_the_constraints_and_settings_that_were_there(environment, tmp_path):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    (tmp_path / "own.txt").write_text("peft<0.20\n")
    (env.folder / "pip.conf").write_text(settings := f"[global]\n# mine\nconstraint = {tmp_path / 'own.txt'}\n")
    env.run("guard", "--yes")
    assert env.pip("install", "peft>=0.22").returncode == 1
    assert (env.folder / "pip.conf").read_text() == settings


@needs_multi_arch
def test_it_follows_a_torch_that_fix_replaces(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    env.run("guard", "--yes")
    assert env.fix("--yes", "gfx-not-in-build", gpu="gfx1031").status == 0
    constraints = env.run("guard", "--status", "--json").json["constraints"]
    assert {f"torch=={MULTI_ARCH}", "torchvision==0.28.0+rocm10.0.0"} <= set(constraints)
    env.run("undo", "--yes")
    assert f"torch=={ROCM}" in env.run("guard", "--status", "--json").json["constraints"]


def test_a_wrong_torch_is_not_guarded(environment):
    assert "no working torch" in environment(*CUDA_TORCH).run("guard", "--yes", "--gpu", "gfx942").err


def test_pip_settings_reach_uv(tmp_path, monkeypatch):
    for name in ("PIP_INDEX_URL", "PIP_EXTRA_INDEX_URL", "PIP_FIND_LINKS"):
        monkeypatch.delenv(name)
    user = tmp_path / "xdg_config_home/pip/pip.conf"
    user.parent.mkdir(parents=True)
    user.write_text(
        "\ufeff[global]\r\nindex-url = https://user.invalid/simple\r\ntrusted_host = user.invalid\r\n"
        "extra-index-url =\r\n  https://a.invalid/%2B\r\n  https://b.invalid/\r\nproxy = http://proxy.invalid:3128\r\n"
        f"[install]\r\nfind-links = {tmp_path} {tmp_path}/absent\r\ncert = /user.pem\r\n"
    )
    (tmp_path / "pip.conf").write_text("[global]\nindex-url = https://site.invalid/simple\n")
    monkeypatch.setenv("PIP_CERT", "/variable.pem")
    monkeypatch.setenv("UV_TORCH_BACKEND", "cpu")
    env = uv_variables(read_installer_settings(tmp_path, os.environ), Mirrors(), tmp_path)
    assert env["UV_DEFAULT_INDEX"] == "https://site.invalid/simple"
    assert env["UV_INDEX"] == "https://a.invalid/%2B https://b.invalid/"
    assert (env["UV_FIND_LINKS"], env["UV_INSECURE_HOST"]) == (tmp_path.as_uri(), "user.invalid")
    assert (env["SSL_CERT_FILE"], env["HTTPS_PROXY"]) == ("/variable.pem", "http://proxy.invalid:3128")
    assert "UV_TORCH_BACKEND" not in env
    option = Mirrors(index_url="https://option.invalid/")
    assert (
        uv_variables(read_installer_settings(tmp_path, os.environ), option, tmp_path)["UV_DEFAULT_INDEX"]
        == option.index_url
    )

    user.write_text("index-url = no section\n")
    with pytest.raises(InputError, match=r"pip\.conf"):
        read_installer_settings(tmp_path, os.environ)
