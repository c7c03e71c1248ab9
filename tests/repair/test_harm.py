"""Environments that others change, move, share and re-create. These tests use the command line alone."""

import json
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.stand_ins import (
    CUDA_TORCH,
    GOOD_STACK,
    OLD_STACK,
    PYPI,
    ROCM,
    ROCM_TORCH,
    SOURCE_BUILT,
    Environment,
    Wheel,
    doctor,
    killed_without,
    transformers,
    tree,
    uv,
    write_index,
)

OVERRIDE = "HSA_OVERRIDE_GFX_VERSION"
NO_DATASETS = ("sympy==1.0", "peft==0.22.0", "accelerate==1.15.0", "transformers==5.20.0", "huggingface-hub==1.9.0")


def state():
    return Path(os.environ["XDG_STATE_HOME"])


def moved(run):
    return {change["name"]: change["new"] for plan in run.json["plans"] for change in plan["changes"]}


def install(env, tmp_path, *wheels):
    uv(
        "pip",
        "install",
        "--python",
        env.python,
        "--no-deps",
        "--link-mode",
        "copy",
        *(w.write(tmp_path) for w in wheels),
    )
    return env


def module(name, version, code, *requires):
    return Wheel(name, version, requires, {f"{name}/__init__.py": code})


def index_with(tmp_path, *wheels):
    """PyPI's stand-in, with these in place of its own wheels of the same names."""
    names = {wheel.name for wheel in wheels}
    return write_index(tmp_path / "index", [*(wheel for wheel in PYPI if wheel.name not in names), *wheels])


def live_fix(env, *words):
    return doctor(*(word for word in env.fix_words(*words) if word != "--static"))


def importable(environment, tmp_path):
    """All but datasets, with the names that the live probes ask for."""
    wheels = [
        module("transformers", "5.20.0", "AutoModelForCausalLM = Trainer = 1"),
        module("trl", "1.20.0", "SFTTrainer = 1"),
    ]
    return install(environment(*ROCM_TORCH, *NO_DATASETS), tmp_path, *wheels)


def cut_short(env):
    """Kill `fix` as soon as torch is gone."""
    assert killed_without([env.site / "torch", *env.site.glob("torch-*.dist-info")], *env.fix_words("--yes"))
    assert "torch" not in env.versions()
    return env


def test_h1_a_minor_package_steps_back_before_a_library_is_ancient(environment, tmp_path):
    index = index_with(
        tmp_path,
        *(Wheel("fsspec", version) for version in ("2026.4.0", "2026.12.0")),
        Wheel("datasets", "2.14.4", ("fsspec",)),
        *(Wheel("datasets", f"5.0.{patch}", ("fsspec<=2026.4.0",)) for patch in range(8)),
        Wheel("trl", "0.11.4", ("datasets",)),
        Wheel("trl", "1.20.0", ("datasets>=4",)),
    )
    env = environment(*ROCM_TORCH, *NO_DATASETS)
    install(env, tmp_path, Wheel("fsspec", "2026.12.0"), Wheel("huggingface-hub", "1.9.1", ("fsspec",)))
    run = env.fix("--dry-run", "--json", "--index-url", index)
    assert moved(run) == {"datasets": "5.0.7", "trl": "1.20.0", "fsspec": "2026.4.0"}

    install(env, tmp_path, Wheel("s3fs", "2026.12.0", ("fsspec==2026.12.0",)))
    (withheld,) = env.fix("--dry-run", "--json", "--index-url", index).json["withheld"]
    assert "s3fs" in withheld["obstacles"][0]["message"], "the one consent, and not an ancient stack"


def test_h1_what_cannot_be_imported_is_not_called_fixed(environment, tmp_path):
    env = importable(environment, tmp_path)
    before = tree(env.folder)
    index = index_with(tmp_path, module("datasets", "5.2.0", "raise AttributeError('PyExtensionType')"))
    run = live_fix(env, "--yes", "--index-url", index, "--ignore", "import-failed")
    assert run.status == 1 and "PyExtensionType" in run.out and "Fixed" not in run.out
    assert tree(env.folder) == before
    assert "✓ Fixed package-missing" in live_fix(env, "--yes").out


def test_h1_static_says_that_nothing_was_tried(environment):
    run = environment(*ROCM_TORCH, *OLD_STACK).fix("--yes")
    assert run.status == 0 and "installed, not tried" in run.out and "✓" not in run.out


def test_h1_a_bystander_that_stops_importing_rolls_the_fix_back(environment, tmp_path):
    env = importable(environment, tmp_path).add("datasets==5.2.0")
    check = "import huggingface_hub as hub; assert hub.__version__ < '2', 'no HfFolder'"
    install(env, tmp_path, module("webui", "4.0", check, "huggingface-hub"))
    install(
        env, tmp_path, module("transformers", "5.27.1", "AutoModelForCausalLM = Trainer = 1", "huggingface-hub>=2.4")
    )
    before = tree(env.folder)
    run = live_fix(env, "--yes")
    assert "`import webui` worked before" in run.out and tree(env.folder) == before


def test_h1_the_extra_of_an_installed_package_brings_what_it_needs(environment, tmp_path):
    fsspec = Wheel("fsspec", "1.0", ("aiohttp; extra == 'http'",))
    index = index_with(tmp_path, fsspec, Wheel("aiohttp", "3.0"), Wheel("datasets", "5.2.0", ("fsspec[http]",)))
    env = install(environment(*ROCM_TORCH, *NO_DATASETS), tmp_path, fsspec)
    assert "aiohttp" in moved(env.fix("--dry-run", "--json", "--index-url", index))


def test_h2_a_torch_installed_after_a_kill_is_never_lost(environment):
    env = cut_short(environment(*CUDA_TORCH, *GOOD_STACK)).add(f"torch=={SOURCE_BUILT}")
    mine = tree(env.folder)
    env.run("guard")
    doctor("install", env.folder, "--dry-run", "--gpu", "gfx942")
    for run in (env.fix("--yes"), env.run("undo", "--yes")):
        assert run.status == 1 and "--keep-later" in run.err and tree(env.folder) == mine
    assert env.run("undo", "--yes", "--keep-later").status == 0
    assert env.versions()["torch"] == SOURCE_BUILT and SOURCE_BUILT in (env.site / "torch/version.py").read_text()
    assert env.fix("--yes").status == 0


def test_h2_without_consent_nothing_is_recovered(environment):
    env = cut_short(environment(*CUDA_TORCH, *GOOD_STACK))
    half = tree(env.folder)
    for run in (env.run("guard"), env.fix(), env.run("undo"), doctor("install", env.folder, "--dry-run")):
        assert run.status == 1 and tree(env.folder) == half
    assert env.fix("--yes", "--json").json["recovered"] and env.versions()["torch"] == ROCM


def test_h3_force_never_leaves_no_torch(environment):
    env = environment(*CUDA_TORCH, *GOOD_STACK)
    env.fix("--yes")
    fixed = tree(env.folder)
    shutil.rmtree(next(state().rglob("kept")))
    run = env.run("undo", "--yes", "--force")
    assert run.status == 1 and "is undone" not in run.out and tree(env.folder) == fixed


def test_h3_force_after_an_upgrade_leaves_code_and_records_in_agreement(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    env.fix("--yes")
    assert env.pip("install", "--upgrade", "transformers").returncode == 0
    run = env.run("undo", "--yes", "--force", "--json")
    assert tree(env.folder) == before
    assert list(Path(run.json["displaced"]).rglob("transformers-5.27.1.dist-info"))


def test_h4_undo_keeps_what_a_later_installation_needs(environment, tmp_path):
    rich = Wheel("rich", "14.0", ("pygments",))
    newer = transformers("5.20.0", ">=1.5,<2", "2.6")
    index = index_with(tmp_path, newer._replace(requires=(*newer.requires, "rich")), rich, Wheel("pygments", "2.0"))
    env = environment(*ROCM_TORCH, *OLD_STACK)
    env.fix("--yes", "--index-url", index)
    install(env, tmp_path, Wheel("ipython", "9.0", ("pygments>=2",)))
    preview = env.run("undo").out
    assert "5.20.0 → 4.57.6" in preview and "pygments 2.0 stays as it is: ipython 9.0 requires pygments>=2" in preview
    assert env.run("undo", "--yes").status == 0
    assert "rich" not in env.versions() and env.pip("check").returncode == 0


def test_h4_undo_says_what_would_break(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK, "torchvision==0.28.0")
    env.fix("--yes")
    install(env, tmp_path, Wheel("diffusers", "1.0", ("huggingface-hub>=1",)))
    later = tree(env.folder)
    assert "diffusers 1.0 requires huggingface-hub>=1" in env.run("undo", "--yes").err and tree(env.folder) == later
    assert env.run("undo", "--yes", "--keep-later").status == 0
    versions = env.versions()
    assert (versions["transformers"], versions["torchvision"]) == ("5.20.0", "0.28.0")


def test_h4_folders_that_a_later_installation_shares_are_no_conflict(environment, tmp_path):
    def with_data(name, version):
        files = (f"{name}/__init__.py", f"{name}-{version}.data/data/share/jupyter/{name}", f"space/{name}/a.py")
        return Wheel(name, version, files=dict.fromkeys(files, ""))

    env = environment(*ROCM_TORCH, *OLD_STACK)
    env.fix("--yes", "--index-url", index_with(tmp_path, with_data("transformers", "5.6.0")))
    install(env, tmp_path, with_data("kernel", "1.0"))
    assert env.run("undo", "--yes").status == 0
    assert os.listdir(env.folder / "share/jupyter") == os.listdir(env.site / "space") == ["kernel"]


def test_h4_bytecode_that_cannot_be_deleted_stops_nothing(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    env.fix("--yes")
    (env.site / "transformers/__pycache__").mkdir()
    (env.site / "transformers/__pycache__/roots.pyc").touch()
    unlink = os.unlink

    def as_another_user(path, **options):
        if str(path).endswith("roots.pyc"):
            raise PermissionError(13, "Permission denied", path)
        unlink(path, **options)

    monkeypatch.setattr(os, "unlink", as_another_user)
    run = env.run("undo", "--yes")
    assert run.status == 0 and "another user's files" in run.out
    assert env.script("import transformers; print(transformers.__version__)") == "4.57.6"


def test_h4_undo_works_on_a_full_disk(environment, monkeypatch):
    def used():
        return sum(path.stat().st_size for path in state().rglob("*") if path.is_file())

    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    env.fix("--yes")
    capacity, write_bytes = used(), Path.write_bytes

    def write_if_there_is_room(path, data):
        if used() + len(data) > capacity:
            raise OSError(28, "No space left on device")
        return write_bytes(path, data)

    monkeypatch.setattr(Path, "write_bytes", write_if_there_is_room)
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


def uv_install(env, *words):
    return [find_uv_bin(), "pip", "install", "--python", str(env.python), "-i", env.world.pypi.as_uri(), *words]


def test_h5_the_status_and_check_notice_a_breach(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    assert "NOT held: uv, in this shell" in env.run("guard", "--yes").out
    subprocess.run(uv_install(env, "torch==2.16.0"), check=True, capture_output=True)
    status = env.run("guard", "--status")
    assert status.status == 1 and "guard is on" not in status.out and "2.16.0" in status.out
    assert "guard-breached" in env.run("check", "--static").out
    assert env.fix("--yes").status == 0 and env.run("guard", "--status", "--json").json["active"]


def test_h5_it_holds_uv_in_a_kernel_that_nobody_activated(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    env.run("guard", "--yes")
    cell = f"import subprocess; print(subprocess.run({uv_install(env, 'torch==2.16.0')}).returncode)"
    assert env.script(cell) == "1" and env.versions()["torch"] == ROCM


def test_h5_no_setting_of_pip_hides_it_and_no_second_triton_gets_in(environment, monkeypatch, tmp_path):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    env.run("guard", "--yes")
    guarded = env.versions()
    (env.folder / "pip.conf").write_text("[global]\nretries = 1\n")
    (tmp_path / "own.txt").write_text("peft\n")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "own.txt"))
    assert [env.pip("install", wanted).returncode for wanted in ("torch==2.16.0", "triton")] == [1, 1]
    assert env.versions() == guarded
    assert env.pip("install", "torch==2.16.0", "--target", tmp_path / "elsewhere").returncode == 0


@pytest.mark.slow
def test_h5_the_status_is_that_of_a_trial(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK).with_pip()
    assert "held in a trial: pip" in env.run("guard", "--yes").out
    next(env.site.glob("*.pth")).unlink()
    run = env.run("guard", "--status")
    assert run.status == 1 and "NOT held: pip" in run.out
    assert env.run("guard", "--yes", "--json").json["active"]


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize(
    ("wanted", "way"),
    [("timm", "torchvision==0.28.0+rocm7.2 --index-url"), ("triton", "--no-deps"), ("torch==2.16.0", "install DIR")],
)
def test_h5_explain_knows_its_refusals(environment, tmp_path, wanted, way):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    env.run("guard", "--yes")
    for refusal in (env.pip("install", wanted), env.shell(shlex.join(uv_install(env, wanted)))):
        (tmp_path / "log").write_text(refusal.stdout + refusal.stderr)
        causes = env.run("explain", tmp_path / "log", "--json").json["causes"]
        assert [cause["id"] for cause in causes] == ["guard-refused"] and way in causes[0]["repair"], refusal


def test_h5_it_names_no_version_that_exists_nowhere(environment):
    constraints = environment(f"torch=={SOURCE_BUILT}").run("guard", "--yes", "--json").json["constraints"]
    assert [text for text in constraints if "==" in text] == [f"torch=={SOURCE_BUILT}"]


def test_h5_it_moves_with_the_environment(environment, tmp_path):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    env.run("guard", "--yes")
    env = Environment(env.folder.rename(tmp_path / "moved"), env.world)
    assert [env.pip("install", wanted).returncode for wanted in ("gradio", "torch==2.16.0")] == [0, 1]
    env.run("guard", "--off", "--yes")
    assert env.pip("install", "torch==2.16.0").returncode == 0


def test_h6_a_recreated_environment_has_no_history(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    env.fix("--yes")
    shutil.rmtree(env.folder)
    fresh = tree(Environment.create(env.folder, env.world, *ROCM_TORCH, *GOOD_STACK).folder)
    assert env.run("history", "--json").json["entries"] == []
    assert env.run("undo", "--yes", "--force").status == 0 and tree(env.folder) == fresh


def test_h6_a_moved_environment_keeps_its_undo_and_a_copy_does_not_take_it(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    env.fix("--yes")
    copy = Environment(shutil.copytree(env.folder, tmp_path / "copy", symlinks=True), env.world)
    assert copy.run("history", "--json").json["entries"] == []
    shutil.rmtree(copy.folder)
    env = Environment(env.folder.rename(tmp_path / "moved"), env.world)
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


def test_h6_two_state_folders_share_the_lock_and_the_history(environment, tmp_path, monkeypatch):
    env = environment(*CUDA_TORCH, *OLD_STACK)
    before = tree(env.folder)
    command = [sys.executable, "-m", "rocm_doctor", *map(str, env.fix_words("--yes", "--json"))]
    racing = [
        subprocess.Popen(command, env=os.environ | {"XDG_STATE_HOME": str(tmp_path / name)}, stdout=subprocess.PIPE)
        for name in "abc"
    ]
    assert [json.loads(run.communicate()[0]).get("status") for run in racing].count("applied") == 1
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


def test_h6_nothing_is_written_beside_a_linked_site_packages(environment, tmp_path):
    env, outside = environment(*ROCM_TORCH, *OLD_STACK), tmp_path / "data"
    (outside / "a/b").mkdir(parents=True)
    (outside / "bin").mkdir()
    (outside / "bin/transformers").write_text("mine")
    env.site.symlink_to(env.site.rename(outside / "a/b/site"))
    before = tree(env.folder), tree(outside)
    assert env.fix("--yes").status == 0
    assert (outside / "bin/transformers").read_text() == "mine"
    assert env.run("undo", "--yes").status == 0 and (tree(env.folder), tree(outside)) == before


def test_h6_a_link_that_leads_outside_is_not_followed(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    (tmp_path / "shared").mkdir()
    (env.folder / "share").symlink_to(tmp_path / "shared")
    wheel = Wheel("transformers", "5.6.0", files={"transformers-5.6.0.data/data/share/x": ""})
    assert "outside the environment" in env.fix("--yes", "--index-url", index_with(tmp_path, wheel)).err
    assert not os.listdir(tmp_path / "shared")


@pytest.mark.parametrize("requires", ["transformers<5\n", "lib[old]\n"])
def test_h7_the_pins_of_an_egg_and_of_an_extra_are_seen(environment, tmp_path, requires):
    env = install(
        environment(*ROCM_TORCH, *OLD_STACK), tmp_path, Wheel("lib", "1", ("transformers<5; extra == 'old'",))
    )
    (egg := env.site / "app-1.0-py3.11.egg-info").mkdir()
    (egg / "PKG-INFO").write_text("Metadata-Version: 1.1\nName: app\nVersion: 1.0\n")
    (egg / "requires.txt").write_text(f"{requires}\n[docs]\nhuggingface-hub<1\n")
    (withheld,) = env.fix("--yes", "--json").json["withheld"]
    assert ["transformers<5" in obstacle["message"] for obstacle in withheld["obstacles"]] == [True]


@pytest.mark.parametrize(
    "text",
    [
        "--constraint inner.txt",
        "-cinner.txt",
        "transformers==5.5.2 \\\n  --hash=sha256:00",
        "transformers>=5,\\\n<5.10",
        "transformers<${CAP} ; python_version > '3'\ntransformers<5 ; python_version < '3'",
    ],
)
@pytest.mark.parametrize("variable", ["PIP_CONSTRAINT", "UV_CONSTRAINT"])
def test_h7_constraints_in_any_spelling_are_obeyed(environment, monkeypatch, tmp_path, text, variable):
    (tmp_path / "inner.txt").write_text("transformers<5.10", encoding="utf-16")
    (tmp_path / "outer.txt").write_text(text)
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setenv(variable, str(tmp_path / "outer.txt"))
    monkeypatch.setenv("CAP", "5.10")
    assert moved(env.fix("--dry-run", "--json"))["transformers"] == "5.5.2"


def test_h7_a_constraint_on_torch_is_broken_only_with_consent(environment, monkeypatch, tmp_path):
    (tmp_path / "own.txt").write_text("torch==2.16.0")
    monkeypatch.setenv("PIP_CONSTRAINT", str(tmp_path / "own.txt"))
    env = environment(*CUDA_TORCH, *GOOD_STACK)
    assert "hold torch==2.16.0" in env.fix("--yes").out and env.versions()["torch"] == "2.13.0"


def test_h7_the_command_of_a_safe_fix_is_no_consent(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    (finding,) = (f for f in env.run("check", "--static", "--json").json["findings"] if f["id"].startswith("transf"))
    assert finding["fix"]["level"] == "safe"
    env.add("vllm==0.11.0")  # Its pin now stands in the way.
    doctor(*shlex.split(finding["fix"]["commands"][0])[1:], "--yes", "--static")
    assert env.versions()["transformers"] == "4.57.6"


@pytest.mark.parametrize(
    "setting", ['target = "{}"', "no-deps = true", "no-strip-extras = true", 'resolution = "lowest"']
)
def test_h8_only_the_index_settings_of_uv_count(environment, tmp_path, monkeypatch, setting):
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("PIP_CONFIG_FILE", os.devnull)
    env = environment(*ROCM_TORCH, *OLD_STACK)
    (config := Path(os.environ["XDG_CONFIG_HOME"], "uv/uv.toml")).parent.mkdir(parents=True)
    index = os.path.relpath(env.world.pypi, config.parent)
    config.write_text(f'[[index]]\nurl = "{index}"\ndefault = true\n[pip]\n{setting.format(tmp_path / "target")}')
    assert moved(env.fix("--yes", "--json")) == {"transformers": "5.20.0", "huggingface-hub": "1.9.0"}
    assert env.versions()["transformers"] == "5.20.0" and not (tmp_path / "target").exists()


def test_h8_an_index_named_for_uv_beats_pip_conf(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.delenv("PIP_INDEX_URL")
    monkeypatch.setenv("UV_DEFAULT_INDEX", env.world.pypi.as_uri())
    (env.folder / "pip.conf").write_text(f"[global]\nindex-url = {env.world.empty.as_uri()}\n")
    assert env.fix("--yes").status == 0


def test_h8_a_python_that_prints_at_start(environment, monkeypatch, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setenv("UV_CACHE_DIR", str(tmp_path / "cache"))  # uv remembers what an interpreter once answered.
    (env.site / "banner.pth").write_text("import sys; sys.stdout.write('Welcome!')\n")
    assert env.fix("--yes").status == 0
    assert env.shell("transformers").stderr.strip() == os.uname().machine


def test_h8_a_user_without_a_home(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    for name in ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_CACHE_HOME", "UV_CACHE_DIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("HOME", os.devnull)  # Nothing can be made there, even by root.
    assert env.fix("--yes").status == env.run("undo", "--yes").status == 0
    assert env.versions()["transformers"] == "4.57.6"


def test_h9_every_command_and_every_python_has_the_variable(environment, monkeypatch):
    env, show = environment(*ROCM_TORCH, *GOOD_STACK), f"import os; print(os.environ.get('{OVERRIDE}'))"
    monkeypatch.setenv(OVERRIDE, "10.3.0")
    env.fix("--yes")
    assert env.run("check", "--static", "--gpu", "gfx942").status == 0
    assert env.script(show) == "None"
    assert env.script(show, **{OVERRIDE: "9.4.2"}) == "9.4.2", "another value is the user's choice"
    assert env.script(show, ROCM_DOCTOR_HOOK="off") == "10.3.0"


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("damaged", [1, 2])
def test_h10_a_damaged_journal_costs_only_its_own_change(environment, damaged):
    env = environment(*ROCM_TORCH, *OLD_STACK, "torchvision==0.28.0")
    for name in ("transformers-too-old", "torchvision-mismatch"):
        env.fix("--yes", name)
    journal = next(state().rglob(f"{damaged}/journal.json"))
    journal.write_text(journal.read_text()[:50])
    assert env.run("undo", "--yes", damaged).status == 2
    assert env.run("undo", "--yes", 3 - damaged).status == env.fix("--yes").status == 0
    assert env.run("guard", "--yes").status == 0
    assert env.run("history", "--json").json["entries"][damaged - 1]["state"] == "damaged"
    assert env.run("history", "--prune", "--yes", "--json").json["entries"] == []


TOKEN = "Zx81kQp0Lm3Vt7Yb"
SECRET_URLS = [
    f"https://dl.example/{TOKEN}/simple",
    f"https://dl.example/simple?k={TOKEN}",
    f"https://me:{TOKEN * 40}@dl.example/simple",
]


@pytest.mark.parametrize("form", ["requirements", "constraints", "pyproject", "dockerfile"])
@pytest.mark.parametrize("url", SECRET_URLS, ids=["path", "query", "password"])
def test_h11_no_secret_is_exported(url, form):
    words = ("pin", "--python", sys.executable, "--offline", "--gpu", "gfx942", "--torch-index", url)
    for run in (doctor(*words, "--format", form), doctor(*words)):
        assert run.status == 0 and TOKEN not in run.out + run.err


@pytest.mark.parametrize(
    "secret", ["WANDB_API_KEY={}", "sk-proj-{0}_{0}", "Authorization: Bearer {}", "'api_key': '{}'", SECRET_URLS[2]]
)
def test_h11_no_secret_is_quoted(tmp_path, secret):
    (tmp_path / "log").write_text(f"{secret.format(TOKEN)} RuntimeError: No HIP GPUs are available")
    run = doctor("explain", "--log-only", "--json", tmp_path / "log")
    assert "No HIP GPUs" in run.json["causes"][0]["line"] and TOKEN not in run.out


def test_h11_the_command_to_go_ahead_can_be_run(environment, mirror, monkeypatch):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    monkeypatch.setenv("MY_MIRROR", f"{mirror}/pypi")
    command = env.fix("--json", "--index-url", f"{mirror}/pypi").json["go_ahead"]
    assert "s3cret" not in command
    subprocess.run(["sh", "-c", command.replace("rocm-doctor", f"{sys.executable} -m rocm_doctor", 1)], check=True)
    assert env.versions()["transformers"] == "5.20.0"


def test_keep_later_never_uses_up_an_undo_that_takes_nothing_back(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    before = tree(env.folder)
    env.fix("--yes")
    install(env, tmp_path, Wheel("app", "1.0", ("transformers>=5",)))
    assert "--keep-later" not in env.run("undo", "--yes").err
    assert env.run("undo", "--yes", "--keep-later").status == 1
    env.pip("uninstall", "--yes", "app")
    (env.folder / ".lock").unlink()
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


def test_undo_names_a_package_that_was_uninstalled_since(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    env.fix("--yes")
    env.pip("uninstall", "--yes", "transformers")
    assert "transformers (uninstalled)" in env.run("undo", "--yes").err
    run = env.run("undo", "--yes", "--keep-later")
    assert "it is no longer installed" in run.out and "✓" not in run.out


def test_undoing_the_guard_offers_to_lift_it_and_tells_the_shell(environment, monkeypatch):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    monkeypatch.setenv("UV_CONSTRAINT", Path(env.run("guard", "--yes", "--json").json["file"]).as_uri())
    assert "unset UV_CONSTRAINT" in env.run("undo", "--yes").out
    env.run("guard", "--yes")
    with (env.folder / "bin/activate").open("a") as script:
        script.write("export HF_HOME=/data\n")
    assert "guard --off" in env.run("undo", "--yes").err


def test_no_old_file_stays_among_those_installed_after_a_kill(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    assert killed_without(env.site.glob("transformers-*.dist-info"), *env.fix_words("--yes"))
    assert "transformers" not in env.versions() and (env.site / "transformers/v4.57.6").exists()
    env.pip("install", "--no-deps", "transformers==5.5.2")
    assert env.run("undo", "--yes", "--force").status == 0
    assert [path.name for path in env.site.glob("transformers/v*")] == [f"v{env.versions()['transformers']}"]


@pytest.mark.parametrize("file", ["uv.toml", "pyproject.toml"])
def test_the_constraints_of_the_working_folder_are_obeyed_and_named(environment, monkeypatch, tmp_path, file):
    env, table = environment(*ROCM_TORCH, *OLD_STACK), "[tool.uv]\n" * (file == "pyproject.toml")
    (tmp_path / "project/notebooks").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project/notebooks")
    (tmp_path / "project" / file).write_text(f'{table}constraint-dependencies = ["transformers<5.10"]')
    assert moved(env.fix("--dry-run", "--json"))["transformers"] == "5.5.2"
    (tmp_path / "project" / file).write_text(f'{table}constraint-dependencies = ["transformers<5"]')
    assert "Your constraints for pip or uv hold: transformers<5" in env.fix("--dry-run").err


@pytest.mark.slow
def test_a_plan_names_the_torch_that_it_installs_or_what_can_go_without_one(environment, world):
    env = environment(*CUDA_TORCH, *OLD_STACK)
    assert f"Install torch {ROCM} from {world.wheelhouse.as_uri()}" in " ".join(env.fix("--dry-run").out.split())
    run = env.fix("--yes", "--json", "--torch-index", world.empty)
    assert (run.status, [failure["id"] for failure in run.json["failures"]]) == (1, ["torch-cuda-build"])
    assert env.versions()["transformers"] == "5.20.0"
