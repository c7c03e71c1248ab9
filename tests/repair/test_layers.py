"""`check` and `fix` where a package has several copies, or several records."""

import base64
import hashlib
import json
import os
import re
import shutil
from pathlib import Path

import pytest

from rocm_doctor.environment.environment import Environment
from tests.support.layers import checkout, conda, imported_from, unpack, user_site, venv_over
from tests.support.stand_ins import (
    CUDA_TORCH,
    GOOD_STACK,
    OLD_STACK,
    PYPI,
    ROCM,
    ROCM_TORCH,
    SOURCE_BUILT,
    Wheel,
    doctor,
    tree,
    write_index,
)

OWN_TORCH = (f"torch=={SOURCE_BUILT}", "triton-rocm==3.7.1")
OLD_LIBRARIES = ("transformers==4.57.6", "huggingface-hub==0.36.2")


@pytest.fixture(autouse=True)
def own_user_site(monkeypatch, tmp_path):
    monkeypatch.setenv("PYTHONUSERBASE", str(tmp_path / "user"))


@pytest.fixture
def image(tmp_path, world):
    return lambda *pins: conda(tmp_path / "conda", world, *pins)


def findings(env):
    report = env.run("check", "--static", "--gpu", "gfx942", "--json").json
    return {found["id"]: found for found in report["findings"] if found["severity"] != "info"}


def fates(run):
    copies = (found for plan in run.json["plans"] for found in plan["copies"])
    return {(found["copy"]["name"], found["copy"]["version"], found["fate"]) for found in copies}


def copies(env, name):
    return [(p.version, p.state, p.layer) for p in Environment.find(env.folder).packages() if p.name == name]


def test_the_images_torch_is_uncovered_in_a_venv_with_no_download(image, tmp_path, monkeypatch):
    base = image(*OWN_TORCH, *GOOD_STACK)
    env = venv_over(base, tmp_path / "env", *CUDA_TORCH)
    before = tree(base.folder), tree(env.folder)
    assert copies(env, "torch") == [("2.13.0", "imported", "own"), (SOURCE_BUILT, "hidden", "base")]
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    run = env.fix("--yes", "--json", "--torch-index", env.world.empty)
    assert run.status == 0 and not findings(env)
    assert fates(run) >= {
        ("torch", "2.13.0", "removed"),
        ("torch", SOURCE_BUILT, "used"),
        ("triton", "3.7.1", "removed"),
    }
    assert imported_from(env, "torch", "triton") == {"torch": base.site, "triton": base.site}
    undone = env.run("undo", "--yes", "--json").json
    assert {"name": "torch", "old": SOURCE_BUILT, "new": "2.13.0"} in undone["plan"]["changes"]
    assert (tree(base.folder), tree(env.folder)) == before


def test_the_user_site_is_cleared_only_with_consent_and_the_images_torch_stays(image, world):
    env = image(*OWN_TORCH, *GOOD_STACK)
    user = unpack(world, user_site(env), *CUDA_TORCH)
    before = tree(env.site), tree(user)
    run = env.fix("--yes")
    assert run.status == 1 and SOURCE_BUILT in run.out and (tree(env.site), tree(user)) == before
    assert env.fix("--yes", "torch-cuda-build").status == 0
    assert imported_from(env, "torch", "triton") == {"torch": env.site, "triton": env.site}
    assert tree(env.site) == before[0]
    assert env.run("undo", "--yes").status == 0
    assert (tree(env.site), tree(user)) == before


def test_a_hidden_rocm_torch_that_will_not_do_is_named_and_goes_only_with_consent(image, world):
    env = image("torch==2.4.1+rocm6.1", *GOOD_STACK)
    unpack(world, user_site(env), *CUDA_TORCH)
    run = env.fix("--yes")
    assert run.status == 1 and "removes the hidden torch 2.4.1+rocm6.1" in " ".join(run.out.split())
    assert env.versions()["torch"] == "2.4.1+rocm6.1"
    run = env.fix("--yes", "--json", "torch-cuda-build")
    assert fates(run) == {
        ("torch", "2.13.0", "removed"), ("torch", "2.4.1+rocm6.1", "removed"), ("triton", "3.7.1", "removed"),
    }  # fmt: skip
    assert env.versions()["torch"] == ROCM
    assert imported_from(env, "torch", "triton") == {"torch": env.site, "triton": env.site}
    undone = env.run("undo", "--yes", "--json").json
    assert {"name": "torch", "old": ROCM, "new": "2.13.0"} in undone["plan"]["changes"]


def test_an_inherited_torch_that_stays_hidden_is_named(image, tmp_path):
    env = venv_over(image("torch==2.4.1+rocm6.1", *GOOD_STACK), tmp_path / "env", *CUDA_TORCH)
    assert "behind the new one: torch 2.4.1+rocm6.1" in env.fix("--yes").out
    assert env.versions()["torch"] == ROCM


def test_a_cuda_torch_in_each_layer_gives_way_to_one_rocm_torch(image, tmp_path):
    env = venv_over(image(*CUDA_TORCH, *GOOD_STACK), tmp_path / "env", *CUDA_TORCH)
    assert env.fix("--yes").status == 0
    assert imported_from(env, "torch", "triton") == {"torch": env.site, "triton": env.site}


def test_a_cuda_triton_that_hides_torchs_is_reported_and_cleared(image, world):
    env = image(*ROCM_TORCH, *GOOD_STACK)
    unpack(world, user_site(env), "triton==3.7.1")
    assert list(findings(env)) == ["triton-conflict"]
    assert env.fix("--yes", "triton-conflict").status == 0
    assert imported_from(env, "triton") == {"triton": env.site} and not findings(env)


def test_a_library_is_uncovered_with_what_it_needs_and_a_pin_that_breaks_needs_consent(image, tmp_path):
    base = image(*ROCM_TORCH, *GOOD_STACK)
    env = venv_over(base, tmp_path / "env", *OLD_LIBRARIES, "vllm==0.11.0")
    run = env.fix("--yes")
    assert run.status == 1 and "vllm 0.11.0 requires transformers<5" in run.out
    assert env.fix("--yes", "transformers-too-old").status == 0
    assert env.versions() == {"vllm": "0.11.0"}
    assert set(imported_from(env, "transformers", "huggingface_hub").values()) == {base.site}


def test_the_right_torchvision_is_uncovered(image, tmp_path):
    base = image(*ROCM_TORCH, *GOOD_STACK, "torchvision==0.28.0+rocm7.2")
    env = venv_over(base, tmp_path / "env", "torchvision==0.28.0")
    assert env.fix("--yes", "--torch-index", env.world.empty).status == 0
    assert imported_from(env, "torchvision") == {"torchvision": base.site}


def test_hidden_code_that_only_bears_the_name_is_not_uncovered(environment, tmp_path):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    (env.site / "mine.pth").write_text(f"{checkout(tmp_path / 'mine', 'transformers', '9.0')}\n")
    assert env.fix("--yes").status == 0
    assert imported_from(env, "transformers") == {"transformers": env.site}


def test_an_override_that_works_is_no_finding(image, tmp_path):
    assert not findings(venv_over(image(*ROCM_TORCH, *OLD_STACK), tmp_path / "env", *GOOD_STACK))


@pytest.mark.usefixtures("one_trial")
def test_an_uncovering_is_repeated_on_a_fresh_copy_without_an_index(image, tmp_path):
    base = image(*OWN_TORCH, *GOOD_STACK)
    first, second = (venv_over(base, tmp_path / name, *CUDA_TORCH) for name in "ab")
    first.fix("--yes")
    assert first.run("history", "--export", tmp_path / "repair.json").status == 0
    second.run("heal", "--from", tmp_path / "repair.json", "--yes", "--device", "cpu")
    assert imported_from(second, "torch", "triton") == {"torch": base.site, "triton": base.site}


@pytest.mark.parametrize("stack", [OLD_STACK, GOOD_STACK], ids=["old", "good"])
def test_a_checkout_on_pythonpath_is_what_counts(environment, tmp_path, monkeypatch, stack):
    env, fork = environment(*ROCM_TORCH, *stack), checkout(tmp_path / "fork", "transformers", "4.40.0")
    monkeypatch.setenv("PYTHONPATH", f"{fork}:{tmp_path / 'other'}")
    before = tree(env.folder), tree(fork)
    assert "4.40.0" in findings(env)["transformers-too-old"]["message"]
    run = env.fix("--yes")
    assert run.status == 1 and str(fork) in run.out and (tree(env.folder), tree(fork)) == before

    assert env.fix("--yes", "transformers-too-old").status == 0
    show = "import os, transformers; print(transformers.__version__, os.environ['PYTHONPATH'])"
    assert env.script(show) == f"5.20.0 {tmp_path / 'other'}"
    assert env.run("undo", "--yes").status == 0
    assert (tree(env.folder), tree(fork)) == before and env.script(show).startswith("4.40.0")


def test_a_copy_that_cannot_be_cleared_is_left_to_the_user(environment, tmp_path):
    env, fork = environment(*ROCM_TORCH, *OLD_STACK), checkout(tmp_path / "fork", "transformers", "4.40.0")
    (env.site / "first.pth").write_text(f"import sys; sys.path.insert(0, {str(fork)!r})\n")
    run = env.fix("--yes", "--json", "transformers-too-old")
    assert (run.status, run.json["applied"]) == (1, [])
    assert str(fork) in run.json["withheld"][0]["obstacles"][0]["message"]


def test_a_repair_that_python_does_not_import_is_rolled_back(environment, tmp_path):
    """The wheel itself brings a file that puts another copy first."""
    env, fork = environment(*ROCM_TORCH, *OLD_STACK), checkout(tmp_path / "fork", "transformers", "5.6.0")
    files = {"transformers/__init__.py": "", "first.pth": f"import sys; sys.path.insert(0, {str(fork)!r})\n"}
    before = tree(env.folder)
    index = write_index(tmp_path / "index", [Wheel("transformers", "5.6.0", files=files)])
    run = env.fix("--yes", "--json", "--index-url", index)
    assert run.json["status"] == "rolled-back" and str(fork) in run.json["failures"][0]["reason"]
    assert tree(env.folder) == before


FINDER = """import sys, importlib.machinery as m
class Finder:
    def find_spec(name, path=None, target=None):
        return m.PathFinder.find_spec(name, [%r]) if name == "transformers" else None
sys.meta_path.append(Finder)
"""


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("how", ["egg-link", "pth", "finder"])
def test_an_editable_fork_is_read_from_its_code_and_goes_out_of_use_only_with_consent(environment, tmp_path, how):
    env = environment(*ROCM_TORCH, *(pin for pin in GOOD_STACK if "transformers" not in pin))
    source = checkout(tmp_path / "fork/lib", "transformers", "4.57.0")
    metadata = "Metadata-Version: 2.1\nName: transformers\nVersion: 5.20.0\n"  # Before a `git checkout`.
    (source / "transformers.egg-info").mkdir()
    (source / "transformers.egg-info/PKG-INFO").write_text(metadata)
    files = {"transformers.egg-link": f"{source}\n../", "easy-install.pth": f"{source}\n"}
    if how != "egg-link":
        info = "transformers-5.20.0.dist-info"
        files = {"fork.pth": f"{source}\n" if how == "pth" else "import finder\n", "finder.py": FINDER % str(source)}
        origin = {"url": source.parent.as_uri(), "dir_info": {"editable": True}}
        files |= {f"{info}/METADATA": metadata, f"{info}/direct_url.json": json.dumps(origin)}
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in files)
        (env.site / info).mkdir()
    for path, text in files.items():
        (env.site / path).write_text(text)
    (copy,) = (found for found in Environment.find(env.folder).packages() if found.name == "transformers")
    assert (copy.version, copy.editable, copy.folder) == ("4.57.0", True, str(source))

    fork, run = tree(source), env.fix("--yes")
    assert run.status == 1 and "code of your own" in run.out
    assert imported_from(env, "transformers") == {"transformers": source}
    assert env.fix("--yes", "transformers-too-old").status == 0
    assert imported_from(env, "transformers") == {"transformers": env.site} and tree(source) == fork


def test_a_leftover_folder_never_hides_an_editable_package(image, tmp_path):
    base = image(*ROCM_TORCH, *(pin for pin in GOOD_STACK if "transformers" not in pin))
    source, info = checkout(tmp_path / "fork", "transformers", "5.21.0"), base.site / "transformers-5.21.0.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: transformers\nVersion: 5.21.0\n")
    (info / "direct_url.json").write_text(json.dumps({"url": source.as_uri(), "dir_info": {"editable": True}}))
    (base.site / "finder.py").write_text(FINDER % str(source))
    (base.site / "fork.pth").write_text("import finder\n")
    env = venv_over(base, tmp_path / "env", "transformers==4.57.6")
    (env.site / "transformers/stray.orig").write_text("mine")
    assert env.fix("--yes").status == 0
    assert imported_from(env, "transformers") == {"transformers": source}

    (env.site / "transformers").mkdir()
    assert findings(env)["package-shadowed"]["severity"] == "error"
    assert env.fix("--yes", "package-shadowed").status == 0
    assert imported_from(env, "transformers") == {"transformers": source}


def test_an_edited_file_is_named_before_it_is_replaced_and_outlives_a_prune(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    file, record = env.site / "transformers/__init__.py", env.site / "transformers-4.57.6.dist-info/RECORD"
    record.write_text(
        record.read_text().replace("transformers/__init__.py,,", listed("transformers", file.read_text()))
    )
    assert "were edited" not in env.fix("--dry-run").out
    file.write_text(mine := file.read_text() + "MINE = 1\n")
    assert str(file) in env.fix("--yes").out
    said = env.run("history", "--prune", "--yes").out
    assert Path(re.search("is kept: (.*)", said)[1]).read_text() == mine
    assert env.run("history", "--json").json["entries"] == []


def test_a_record_without_code_in_front_of_a_good_copy_is_removed(image, tmp_path):
    env = venv_over(image(*ROCM_TORCH, *GOOD_STACK), tmp_path / "env", "transformers==4.57.6")
    shutil.rmtree(env.site / "transformers")
    assert "4.57.6" in findings(env)["package-shadowed"]["message"]
    assert env.fix("--yes").status == 0
    assert env.script("import importlib.metadata as m; print(m.version('transformers'))") == "5.20.0"


def test_condas_own_folder_leaves_pythonpath_and_its_torch_stays(image, tmp_path, monkeypatch):
    base = image(*ROCM_TORCH, *OLD_STACK)
    env = venv_over(base, tmp_path / "env")
    monkeypatch.setenv("PYTHONPATH", str(base.site))
    assert "PYTHONPATH" in env.fix("--yes").out
    assert env.fix("--yes", "transformers-too-old").status == 0
    assert imported_from(env, "torch", "transformers") == {"torch": base.site, "transformers": env.site}


def test_a_folder_that_also_brings_torch_stays_on_pythonpath(environment, world, tmp_path, monkeypatch):
    env, folder = environment(), unpack(world, tmp_path / "target", *ROCM_TORCH, *OLD_STACK)
    monkeypatch.setenv("PYTHONPATH", str(folder))
    run = env.fix("--yes", "transformers-too-old")
    assert run.status == 1 and "is left to you" in run.out and "PYTHONPATH" in run.out
    assert imported_from(env, "torch") == {"torch": folder}


def listed(module, code):
    digest = base64.urlsafe_b64encode(hashlib.sha256(code.encode()).digest()).decode().rstrip("=")
    return f"{module}/__init__.py,sha256={digest},{len(code)}"


def install_with_hashes(site, version, code, installer):
    (record := site / f"tokenizers-{version}.dist-info").mkdir()
    (site / "tokenizers").mkdir(exist_ok=True)
    (site / "tokenizers/__init__.py").write_text(code)
    (record / "METADATA").write_text(f"Name: tokenizers\nVersion: {version}\n")
    (record / "RECORD").write_text(listed("tokenizers", code))
    (record / "INSTALLER").write_text(installer)


@pytest.mark.parametrize(("stale", "true"), [("1.0.1", "0.22.2"), ("0.22.2", "1.0.1")])
def test_of_two_records_the_hashes_choose_and_only_the_other_is_removed(environment, stale, true):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    install_with_hashes(env.site, stale, "BUILD = 1", "pip")
    install_with_hashes(env.site, true, "BUILD = 2", "conda")
    before = tree(env.folder)
    assert copies(env, "tokenizers") == [(true, "imported", "own"), (stale, "stale", "own")]
    assert env.fix("--yes").status == 0
    gone = before.keys() - tree(env.folder).keys()
    assert gone and all(f"tokenizers-{stale}.dist-info" in path for path in gone)
    assert env.run("undo", "--yes", "--json").json["plan"]["changes"] == []
    assert tree(env.folder) == before


def test_what_is_left_of_an_overwritten_package_goes_with_its_record(environment, world):
    env, clean = environment(*ROCM_TORCH, *GOOD_STACK), environment("datasets==5.2.0")
    unpack(world, env.site, "datasets==5.2.0")
    assert env.fix("--yes").status == 0
    assert tree(env.site / "datasets").keys() == tree(clean.site / "datasets").keys()
    assert env.versions()["datasets"] == "5.2.0"


def test_of_two_records_that_fit_alike_neither_is_condemned(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    for version in ("0.22.2", "1.0.1"):
        install_with_hashes(env.site, version, "BUILD = 1", "pip")
    assert findings(env)["package-shadowed"]["fix"]["level"] == "consent"


@pytest.mark.parametrize("leftover", ["renamed", "emptied"])
def test_a_record_without_its_code_is_a_missing_package(environment, leftover):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    (env.site / "transformers").rename(env.site / "~ransformers")
    if leftover == "emptied":
        (env.site / "transformers/__pycache__").mkdir(parents=True)
    assert "files are gone" in findings(env)["package-missing"]["evidence"][-1]
    assert env.fix("--yes").status == 0
    assert imported_from(env, "transformers") == {"transformers": env.site}
    assert len(list(env.site.glob("transformers-*"))) == 1


def test_code_that_was_copied_over_a_package_gives_the_version(environment):
    env = environment(*ROCM_TORCH, *GOOD_STACK)
    checkout(env.site, "transformers", "4.40.0")
    assert "4.40.0" in findings(env)["transformers-too-old"]["message"]


def test_code_without_a_record_is_replaced_only_with_consent_and_nothing_else_moves(environment):
    env = environment(*ROCM_TORCH, *OLD_STACK)
    shutil.rmtree(env.site / "transformers-4.57.6.dist-info")
    before = tree(env.folder)
    assert env.fix("--yes").status == 1 and tree(env.folder) == before
    assert env.fix("--yes", "transformers-too-old").status == 0
    assert not (env.site / "transformers/v4.57.6").exists() and env.versions()["torch"] == ROCM
    assert env.run("undo", "--yes").status == 0 and tree(env.folder) == before


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("own_hook", [False, True])
def test_a_guard_on_conda_holds_in_a_venv_over_it_until_that_has_its_own_torch(image, tmp_path, monkeypatch, own_hook):
    base = image(*ROCM_TORCH, *GOOD_STACK)
    assert base.run("guard", "--yes").status == 0
    env = venv_over(base, tmp_path / "env")
    if own_hook:
        monkeypatch.setenv("HSA_OVERRIDE_GFX_VERSION", "10.3.0")
        assert env.fix("--yes", "--json").json["status"] == "applied"
    assert env.pip("install", "torch==2.16.0").returncode == 1 and env.versions() == {}
    assert "holds here too" in env.run("guard", "--status").out
    assert env.pip("install", "xgboost").returncode == 0
    assert env.add("torch==2.13.0").pip("install", "torch==2.16.0").returncode == 0


def test_a_repair_without_the_rights_asks_no_index_and_offers_a_side_environment(environment, monkeypatch):
    env, access = environment(*ROCM_TORCH, *OLD_STACK), os.access

    def read_only(path, mode, **options):
        return not (mode & os.W_OK and str(path).startswith(str(env.folder))) and access(path, mode, **options)

    monkeypatch.setattr("os.access", read_only)
    run = env.fix("--yes", "transformers-too-old", "--index-url", env.world.empty)
    assert run.status == 1 and "You may not write" in run.out and "Resolving" not in run.err
    assert "rocm-doctor install '~/train-env' --inherit-torch" in run.out.replace(" ~/train-env ", " '~/train-env' ")


@pytest.mark.parametrize("fault", ["absent", "damaged"])
def test_a_fix_that_cannot_be_made_does_not_stop_the_others(environment, tmp_path, fault):
    env = environment(*CUDA_TORCH, *(pin for pin in OLD_STACK if "trl" not in pin))
    index = write_index(tmp_path / "index", [wheel for wheel in PYPI if wheel.name != "trl" or fault == "damaged"])
    if fault == "damaged":  # It resolves, and fails when it is installed.
        Wheel("trl", "1.20.0", files={"trl-1.20.0.data/unknown/x": ""}).write(index / "trl")
    run = doctor(*env.fix_words("--yes", "--json", "--index-url", index))
    assert (run.status, run.json["status"]) == (1, "applied")
    assert [failure["id"] for failure in run.json["failures"]] == ["package-missing"]
    assert env.versions()["torch"] == ROCM and env.versions()["transformers"].startswith("5.")
