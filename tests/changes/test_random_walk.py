"""Seeded walks that interleave our commands with all that others do to an environment, on real pip and uv.

An odd seed makes layers: conda, perhaps a venv over it, the user site, and a checkout on PYTHONPATH.
WALK_SEEDS=100:400 runs those seeds in place of the usual few.
"""

import csv
import os
import random
import re
import shutil
import subprocess
import sys
import zipfile
from importlib.metadata import PathDistribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from rocm_doctor.machine.diagnosis import Request, examine
from tests.support.layers import checkout, conda, imported_from, sites, unpack, user_site, venv_over
from tests.support.stand_ins import (
    CUDA_TORCH,
    GOOD_STACK,
    OLD_STACK,
    ROCM_TORCH,
    SOURCE_BUILT,
    Environment,
    doctor,
    killed_at,
    tree,
    uv,
)

STEPS = 14
STARTS = [
    (*CUDA_TORCH, *OLD_STACK),
    (*CUDA_TORCH, *GOOD_STACK, "torchvision==0.28.0"),
    (*ROCM_TORCH, *OLD_STACK, "torchvision==0.28.0"),
    (*ROCM_TORCH, *OLD_STACK, "vllm==0.11.0"),
    (*ROCM_TORCH, "sympy==1.0"),
]
WISHES = [
    "torch==2.16.0", "transformers==5.27.1", "transformers==5.5.2", "transformers<5", "huggingface-hub==1.9.0",
    "datasets==5.2.0", "accelerate==1.16.0", "timm", "triton", "xgboost", "gradio==5.0", "vllm", "ipykernel",
]  # fmt: skip
FOR_THE_USER_SITE = [
    CUDA_TORCH, ("triton==3.7.1",), ("torchvision==0.28.0",), ("transformers==4.57.6", "huggingface-hub==0.36.2"),
    ("transformers==5.20.0",), ("peft==0.18.1",),
]  # fmt: skip
MODULES = ("torch", "triton", "torchvision", "transformers", "huggingface_hub", "peft", "trl", "datasets", "accelerate")
CONSENTS = ("transformers-too-old", "torch-cuda-build", "torchvision-mismatch", "package-missing", "triton-conflict")


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if "__pycache__" not in path.parts)
    return {path.read_bytes(): path for path in files if path.is_file() and not path.is_symlink()}


def misfits(record, world):
    """The files of a record's wheel that are not beside it as they were."""
    with zipfile.ZipFile(world.everything / f"{record.stem}-py3-none-any.whl") as wheel:
        files = {name: record.parent / name for name in wheel.namelist() if ".dist-info/" not in name}
        return [name for name, file in files.items() if not file.is_file() or file.read_bytes() != wheel.read(name)]


class Layers(Environment):
    def records(self):
        """Those in effect. pip may write over a package that it does not uninstall, which leaves two in one folder."""
        found = {}
        for site in sites(self):
            for record in sorted(site.glob("*.dist-info"), key=lambda record: len(misfits(record, self.world))):
                found.setdefault(record.name.partition("-")[0].replace("_", "-"), record)
        return found

    def versions(self):
        return {name: record.stem.partition("-")[2] for name, record in self.records().items()}


def disagreements(env):
    """Records whose code is not all there, two records of one name, and code that no record lists."""
    found = set()
    for layer, site in {"own": env.site, "user": user_site(env)}.items():
        listed, names = set(), []
        for record in site.glob("*.dist-info"):
            names.append(record.name.partition("-")[0])
            listed |= {row[0] for row in csv.reader((record / "RECORD").read_text().splitlines())}
            found |= {("record", layer, record.stem, name) for name in misfits(record, env.world)}
        found |= {("twice", layer, name) for name in names if names.count(name) > 1}
        code = {path for path, (_mode, data) in tree(site).items() if data is not None and "rocm" not in path[:6]}
        found |= {("unlisted", layer, path) for path in code - listed}
    return found


def unmet_requirements(env):
    records = env.records()
    needs = ((name, Requirement(text)) for name, at in records.items() for text in PathDistribution(at).requires or ())
    return {
        (holder, needed.name)
        for holder, needed in needs
        if not needed.marker and "triton" not in needed.name
        if needed.name not in records or records[needed.name].stem.partition("-")[2] not in needed.specifier
    }


def assert_that_the_snapshot_is_what_python_imports(env):
    case = examine(Request(python=str(env.folder), gpus=("gfx942",)))
    said = {copy.module: copy for copy in case.snapshot.packages if copy.state == "imported" and copy.module in MODULES}
    really = imported_from(env, *MODULES)
    assert {module: Path(copy.folder) for module, copy in said.items()} == really
    for module, folder in really.items():
        if stated := re.match("__version__ = '(.*)'", (folder / module / "__init__.py").read_text()):
            assert case.packages[said[module].name].version == stated[1]


def differences(old, new):
    return {name: new.get(name) for name in old.keys() | new.keys() if old.get(name) != new.get(name)}


class Walk:
    def __init__(self, seed, folder, world, monkeypatch):
        self.random, self.folder, self.world, self.monkeypatch = random.Random(seed), folder, world, monkeypatch
        self.layered, self.image, self.fork = seed % 2, folder / "image", folder / "fork"
        monkeypatch.setenv("PYTHONUSERBASE", str(folder / "user"))
        self.states = folder / "states"
        self.states.mkdir()
        self.other_state_folder()
        self.env, self.ours = Layers(folder / "env", world), set()  # The contents of the files that we made.
        self.recreate()

    def step(self):
        steps = {
            self.fix: 6, self.undo: 6, self.guard: 2, self.kill: 5, self.race: 1, self.prune: 0.3,
            self.install: 5, self.uninstall: 2, self.edit: 1, self.own_torch: 1,
            self.move: 1, self.recreate: 0.3, self.lose_state: 1, self.other_state_folder: 0.5,
        }  # fmt: skip
        steps |= {self.install_for_the_user: 4, self.toggle_checkout: 2} if self.layered else {}
        (step,) = self.random.choices(list(steps), list(steps.values()))
        print("\n>", step.__name__, self.env.versions())
        step()
        assert_that_the_snapshot_is_what_python_imports(self.env)
        if self.cut_short:
            assert self.without_consent("undo", "--keep-later").json["go_ahead"], "no way forward"

    @property
    def cut_short(self):
        return any(entry["state"] == "unfinished" for entry in self.env.run("history", "--json").json["entries"])

    # What others do.

    def by_the_user(self, work):
        before = disagreements(self.env)
        work()
        self.excused |= disagreements(self.env) - before
        self.once_unmet |= unmet_requirements(self.env)
        self.earlier.clear()

    def recreate(self):
        shutil.rmtree(self.env.folder, ignore_errors=True)
        shutil.rmtree(self.image, ignore_errors=True)
        pins = self.random.choice(STARTS + [(f"torch=={SOURCE_BUILT}", *GOOD_STACK)] * 2 * self.layered)
        if not self.layered:
            Environment.create(self.env.folder, self.world, *pins)
        elif self.random.random() < 0.5:
            conda(self.env.folder, self.world, *pins)
        else:
            venv_over(
                conda(self.image, self.world, *pins), self.env.folder, *self.random.choice([(), *FOR_THE_USER_SITE])
            )
        self.ours -= contents(self.env.folder).keys()
        self.excused, self.earlier = disagreements(self.env), {}
        self.once_unmet = unmet_requirements(self.env)
        assert self.env.run("history", "--json").json["entries"] == []

    def install(self):
        wish, tool = self.random.choice(WISHES), self.random.choice(["pip", "uv"])
        print(tool, "install", wish)
        guarded = tool == "pip" and self.env.run("guard", "--status", "--json").json["active"]
        torch = self.env.versions().get("torch")
        with_uv = ("pip", "install", "-p", self.env.python, "-i", self.world.pypi.as_uri(), "--link-mode", "copy", wish)
        self.by_the_user(lambda: self.env.pip("install", wish) if tool == "pip" else uv(*with_uv, check=False))
        assert not guarded or self.env.versions()["torch"] == torch, "the guard was said to hold"

    def install_for_the_user(self):
        print(pins := self.random.choice(FOR_THE_USER_SITE))
        wheels = [
            self.world.everything / f"{pin.replace('-', '_').replace('==', '-')}-py3-none-any.whl" for pin in pins
        ]
        options = ("-p", self.env.python, "--no-deps", "--link-mode", "copy", "--target", user_site(self.env))
        self.by_the_user(
            lambda: (uv("pip", "install", *options, *wheels), (user_site(self.env) / ".lock").unlink(True))
        )

    def toggle_checkout(self):
        checkout(self.fork, "transformers", self.random.choice(["4.40.0", "5.9.0"]))
        on = "PYTHONPATH" not in os.environ
        self.monkeypatch.setenv("PYTHONPATH", str(self.fork)) if on else self.monkeypatch.delenv("PYTHONPATH")
        self.earlier.clear()

    def spoil_records(self):
        """As conda does over pip, and a pip that is interrupted."""
        unpack(self.world, self.env.site, self.random.choice(["transformers==4.57.6", "datasets==5.2.0"]))
        if (module := self.env.site / self.random.choice(["peft", "trl"])).exists():
            module.rename(module.with_name(f"~{module.name[1:]}"))

    def uninstall(self):
        name = self.random.choice(sorted(self.env.versions()) or ["torch"])
        print(name)
        self.by_the_user(lambda: self.env.pip("uninstall", "--yes", name))

    def own_torch(self):
        self.by_the_user(lambda: self.env.add(f"torch=={SOURCE_BUILT}"))

    def edit(self):
        if modules := sorted(self.env.site.glob("[a-z]*/__init__.py")):
            file = self.random.choice(modules).with_name(self.random.choice(["__init__.py", "mine.py"]))
            print(file)
            file.unlink(missing_ok=True)  # It may be a link into uv's cache.
            self.by_the_user(lambda: file.write_text(f"# {self.random.random()}\n"))
            self.excused |= {found for found in disagreements(self.env) if str(file).endswith(found[-1])}

    def move(self):
        history = [entry["state"] for entry in self.env.run("history", "--json").json["entries"]]
        self.env = Layers(self.env.folder.rename(self.folder / f"env {self.random.random()}"), self.world)
        if set(history) - {"undone"} and self.env.folder.joinpath(".rocm-doctor.json").exists():
            assert [entry["state"] for entry in self.env.run("history", "--json").json["entries"]] == history

    def other_state_folder(self):
        self.monkeypatch.setenv("XDG_STATE_HOME", str(self.states / str(self.random.random())))

    def lose_state(self):
        patterns = ["*", "**/kept", "**/kept/*", "**/journal.json"]
        if found := sorted(self.states.glob(self.random.choice(patterns))):
            print(lost := self.random.choice(found))
            shutil.rmtree(lost) if lost.is_dir() else lost.write_bytes(lost.read_bytes()[:9])
            self.excused |= disagreements(self.env)  # Half a change may have lost its other half.
            self.once_unmet |= unmet_requirements(self.env)
            self.earlier.clear()

    # What we do.

    def tree(self):
        return tree(self.env.folder), tree(user_site(self.env))

    def contents(self):
        return contents(
            self.env.folder, user_site(self.env), *self.states.rglob("kept"), *self.states.rglob("displaced")
        )

    def by_us(self, work):
        before, not_ours = self.contents(), (tree(self.image), tree(self.fork))
        result = work()
        assert (tree(self.image), tree(self.fork)) == not_ours
        after = self.contents()
        self.ours |= after.keys() - before.keys()
        assert [before[data] for data in before.keys() - self.ours - after.keys()] == [], "the user's, and now lost"
        new = disagreements(self.env) - self.excused
        assert {found for found in new if found[0] != "unlisted" or not self.cut_short} == set()
        return result

    def without_consent(self, *words):
        before = self.tree()
        run = self.env.run(*words, "--json")
        assert self.tree() == before
        return run

    def command(self, *words):
        print(*words)
        run = self.by_us(lambda: doctor(*words, "--yes", "--json"))
        print(run.status, run.err)
        return run

    def words(self):
        on_it = ("--python", self.env.folder)
        return self.random.choice([self.env.fix_words(), self.env.fix_words(), ["undo", *on_it], ["guard", *on_it]])

    def fix(self):
        named = self.random.choice([(), (), CONSENTS, ("--only", self.random.choice(CONSENTS))])
        recovers, before, versions = self.cut_short, self.tree(), self.env.versions()
        unmet, there = (
            unmet_requirements(self.env),
            {*self.env.site.glob("*-info"), *user_site(self.env).glob("*-info")},
        )
        result = self.command(*self.env.fix_words(*named)).json
        self.once_unmet |= unmet_requirements(self.env)
        if recovers:
            return self.earlier.clear()
        if result.get("status") != "applied":
            assert self.tree() == before
            return None
        self.earlier[result["transaction"]] = before
        copies = (found["copy"] for plan in result["plans"] for found in plan["copies"])
        assert {record for record in there if not record.exists()} <= {Path(c["location"], c["info"]) for c in copies}
        assert named == CONSENTS or self.tree()[1] == before[1], "the user site was changed without consent"
        said = {change["name"]: change["new"] for plan in result["plans"] for change in plan["changes"]}
        inherited = Environment(self.image, self.world).versions()  # Those stay when a copy in front is removed.
        said = {name: new or inherited.get(name) for name, new in said.items()}
        assert differences(versions, self.env.versions()) == differences(versions, versions | said)
        assert result["report"] == self.without_consent("check", "--static", "--gpu", "gfx942").json
        assert named == CONSENTS or unmet_requirements(self.env) <= unmet, "a pin was broken without consent"
        return None

    def undo(self):
        entries = self.env.run("history", "--json").json["entries"]
        chosen = [self.random.choice(entries)["id"]] if entries and self.random.random() < 0.3 else []
        words = ["undo", "--python", self.env.folder, *chosen]
        before, versions = self.tree(), self.env.versions()
        mode = self.random.choice([(), (), ("--force",), ("--keep-later",)])
        preview = self.without_consent("undo", *chosen, *mode).json
        result = self.command(*words, *mode).json
        if offered := [(option,) for option in ("--force", "--keep-later") if option in result.get("error", "")]:
            assert self.tree() == before
            mode = self.random.choice(offered)
            preview, result = self.without_consent("undo", *chosen, *mode).json, self.command(*words, *mode).json
            assert result.get("undone"), "the way that we printed leads nowhere"
        if not result.get("undone"):
            assert self.tree() == before
            return
        plan, number = result["plan"], result["undone"]["id"]
        assert plan == preview["plan"]
        said = {change["name"]: change["new"] for change in plan["changes"]}
        assert differences(versions, self.env.versions()) == differences(versions, versions | said)
        assert plan["breaks"] or unmet_requirements(self.env) <= self.once_unmet, "it broke a package without a word"
        self.once_unmet |= unmet_requirements(self.env)
        if self.earlier and number == max(self.earlier):
            assert self.tree() == self.earlier.pop(number)
        else:
            self.earlier.clear()

    def guard(self):
        off = self.random.choice([(), (), ("--off",)])
        result = self.command("guard", "--python", self.env.folder, *off).json
        assert "error" in result or result["active"] == (not off)
        self.once_unmet |= unmet_requirements(self.env)
        self.earlier.clear()

    def kill(self):
        words, rename = self.words(), self.random.randrange(self.random.choice([8, 30, 70]))
        words += self.random.choice([[], ["--force"], ["--keep-later"]]) if words[0] == "undo" else []
        print(*words, "at", rename)
        if not self.by_us(lambda: killed_at(rename, *words, "--yes")):
            self.once_unmet |= unmet_requirements(self.env)
        self.earlier.clear()

    def race(self):
        def both():
            commands = [[sys.executable, "-m", "rocm_doctor", *map(str, self.words()), "--yes"] for _each in "ab"]
            print(commands)
            assert 3 not in [run.wait() for run in [subprocess.Popen(command) for command in commands]]

        self.by_us(both)
        self.once_unmet |= unmet_requirements(self.env)
        self.earlier.clear()

    def prune(self):
        before = tree(self.env.site)
        assert self.env.run("history", "--prune", "--yes").status == 0 and tree(self.env.site) == before
        self.earlier.clear()

    def finish(self):
        """Whatever has happened, the commands that we print lead to a sound stack."""
        if self.cut_short:
            assert self.command("undo", "--python", self.env.folder, "--keep-later").status == 0
        if self.layered:
            self.by_the_user(self.spoil_records)
            assert_that_the_snapshot_is_what_python_imports(self.env)
        for _round in range(3):
            findings = self.env.run("check", "--static", "--gpu", "gfx942", "--json").json["findings"]
            ids = {found["id"] for found in findings if found["severity"] == "error"}
            if not ids:
                return
            result = self.command(*self.env.fix_words(*ids)).json
            left = {fix["id"] for fix in (*result.get("withheld", ()), *result.get("failures", ()))}
            if self.image.exists() and "torchvision-mismatch" in left:  # An inherited one is not ours to remove.
                self.by_the_user(lambda: Environment(self.image, self.world).pip("uninstall", "--yes", "torchvision"))
        raise AssertionError(f"no way past {ids}")


@pytest.mark.sweep(quick=1)
@pytest.mark.parametrize("seed", range(*map(int, os.environ.get("WALK_SEEDS", "0:6").split(":"))))
def test_nothing_is_lost_and_all_that_we_say_is_true(seed, tmp_path, world, monkeypatch):
    walk = Walk(seed, Path(tmp_path), world, monkeypatch)
    for _step in range(STEPS):
        walk.step()
    walk.finish()
