"""The start-up hook and the activation scripts, in real interpreters and shells."""

import os
import shutil
import subprocess

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from rocm_doctor.changes.actions.set_startup import SetStartup
from rocm_doctor.changes.transaction import transaction
from rocm_doctor.environment.environment import Environment
from rocm_doctor.in_target import startup_hook
from tests.support.stand_ins import tree

PATH, OVERRIDE = "LD_LIBRARY_PATH", "HSA_OVERRIDE_GFX_VERSION"


def give(env, kind="venv", **variables):
    with transaction(Environment(replace(Environment.find(env.folder).python, kind=kind)), "test") as change:
        change.apply([SetStartup(variables)])
    return env


def show(name):
    return f"import os; print(os.environ.get({name!r}))"


def test_h9_a_list_is_edited_and_not_frozen(environment, monkeypatch):
    monkeypatch.setenv(PATH, "/foreign/lib:/that-day")
    env = give(environment(), **{PATH: "/opt/rocm/lib:/that-day"})
    monkeypatch.setenv(PATH, "/today:/foreign/lib/")
    assert env.script(show(PATH)) == "/opt/rocm/lib:/today"
    assert env.shell(f'echo "${PATH}"; deactivate; echo "${PATH}"').stdout.split() == [
        "/opt/rocm/lib:/today",
        "/today:/foreign/lib/",
    ]


def test_the_loader_of_a_script_gets_the_path_and_the_script_its_input_and_arguments(environment, tmp_path):
    subprocess.run(["gcc", "-shared", "-x", "c", "-o", tmp_path / "libonly.so", os.devnull], check=True)
    env = give(environment(), **{PATH: ":".join(filter(None, [str(tmp_path), os.environ.get(PATH)]))})
    script = "import ctypes, sys; ctypes.CDLL('libonly.so'); print(sys.argv[1:], sys.flags.optimize, sys.prefix)"
    run = subprocess.run([env.python, "-O", "-", "a b", ""], input=script, capture_output=True, text=True)
    assert run.stdout == f"['a b', ''] 1 {env.folder}\n", run.stderr


def test_a_choice_in_any_mask_beats_a_fix_to_another(environment):
    env = give(environment(), HIP_VISIBLE_DEVICES="0,1")
    assert env.script(show("HIP_VISIBLE_DEVICES")) == "0,1"
    assert env.script(show("HIP_VISIBLE_DEVICES"), CUDA_VISIBLE_DEVICES="1") == "None"


def test_it_imports_nothing_and_stays_out_of_an_environment_that_inherits_it(environment):
    env, side, listing = environment(), environment(), "import sys; print(*sys.modules)"
    before = set(env.script(listing).split())
    assert set(give(env, **{OVERRIDE: "10.3.0"}).script(listing).split()) - before == {"_rocm_doctor_hook"}
    (side.site / "inherit.pth").write_text(f"import site; site.addsitedir({str(env.site)!r})\n")
    assert side.script(show(OVERRIDE)) == "None"


@pytest.mark.parametrize("shell", ["sh", "fish"])
@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.text(st.characters(codec="utf-8", exclude_characters="\0") | st.sampled_from("'\\$`\n"), max_size=12))
def test_any_value_survives_activation_and_deactivation(monkeypatch, shell, value):
    if not shutil.which(shell):
        pytest.skip(f"{shell} is not installed")
    fix = {"new": {"SET": value, "UNSET": None}, "found": {"SET": None, "UNSET": value + "old"}}
    monkeypatch.setattr(startup_hook, "SETTINGS", {"values": [fix]})
    monkeypatch.setenv("UNSET", value + "old")
    report = 'printf "%s|%s|" "$SET" "$UNSET"'
    script = f'{startup_hook.activation(shell)}\n{report}; eval "$_ROCM_DOCTOR_RESTORE"; {report}'
    assert subprocess.check_output([shell, "-c", script]).decode() == f"{value}|||{value}old|"


@pytest.mark.skipif(not shutil.which("fish"), reason="fish is not installed")
def test_fish_is_activated_too(environment):
    env = give(environment(), **{OVERRIDE: "10.3.0"})
    script = f'source $argv[1]; echo "${OVERRIDE}"; deactivate; echo "${OVERRIDE}"'
    assert subprocess.check_output(["fish", "-c", script, env.folder / "bin/activate.fish"]) == b"10.3.0\n\n"


def test_conda_gets_scripts_of_its_own_and_undo_takes_them_away(environment):
    env = environment()
    before = tree(env.folder)
    give(env, "conda", **{OVERRIDE: "10.3.0"})
    scripts = [env.folder / f"etc/conda/{event}.d/rocm-doctor.sh" for event in ("activate", "deactivate")]
    command = ["sh", "-uc", f'. "$1"; echo "${OVERRIDE}"; . "$2"; echo "${{{OVERRIDE}-none}}"', "sh", *scripts]
    assert subprocess.check_output(command, env=os.environ | {"CONDA_PREFIX": str(env.folder)}) == b"10.3.0\nnone\n"
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before
