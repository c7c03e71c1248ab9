"""The probes, `fix` and `explain` against ROCm's real libraries and tools. The real loader is the judge."""

import os
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

import pytest

from rocm_doctor.core.findings import ReplaceTorch
from rocm_doctor.environment.host import Host
from rocm_doctor.probes import take_snapshot
from rocm_doctor.probes.rocm import run_tool
from tests.support.machines import diagnosis_of, machine
from tests.support.stand_ins import doctor
from tests.support.trees import distribution, library, write

HIP = "libamdhip64.so.6"
BUILDS = {"6.3": ("2.8.0+rocm6.3", "6.3.42134"), "6.1": ("2.6.0+rocm6.1", "6.1.40091")}
LOADER_FINDINGS = {"rocm-lib-missing", "rocm-libs-mixed", "glibcxx-too-old"}
RUNPATH, RPATH = "-Wl,--enable-new-dtags,-rpath,", "-Wl,--disable-new-dtags,-rpath,"
SOURCE = """
int hipRuntimeGetVersion(int *);
int version(void) { int number = 0; hipRuntimeGetVersion(&number); return number; }
"""
IMPORT = "import ctypes; lib = ctypes.CDLL(__path__[0] + '/lib/libtorch_hip.so')"
REPORT = """
import torch
(path,) = {line.split(None, 5)[5].strip() for line in open("/proc/self/maps") if "libamdhip64" in line}
print(torch.lib.version(), path)
"""

needs_no_driver = pytest.mark.skipif(os.path.exists("/sys/module/amdgpu"), reason="This machine has the driver.")


def run(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=60)


def causes(text, *options):
    with tempfile.NamedTemporaryFile("w", suffix=".log") as log:
        print(text, file=log, flush=True)
        return doctor("explain", "--json", *options, log.name).json["causes"]


def explained(text):
    return [cause["id"] for cause in causes(text, "--log-only")]


@pytest.fixture(autouse=True)
def no_inherited_rocm(monkeypatch):
    for name in ("LD_LIBRARY_PATH", "LD_PRELOAD", "ROCM_PATH", "ROCM_HOME", "PYTHONPATH"):
        monkeypatch.delenv(name, raising=False)


class Stack:
    """An interpreter and a stand-in torch, whose one library calls the real HIP runtime."""

    def __init__(self, folder, prefixes, patch):
        self.prefixes, self.patch = prefixes, patch
        venv.create(folder, symlinks=True)
        self.python, self.site = folder / "bin/python", next(folder.glob("lib/*/site-packages"))

    def filled(self, text):
        return text.format(own=self.prefixes["6.3"] / "lib", other=self.prefixes["6.1"] / "lib")

    def build(self, *options, release="6.3", source=SOURCE):
        version, hip = BUILDS[release]
        files = {"torch/__init__.py": IMPORT, "torch/version.py": f"__version__ = {version!r}\nhip = {hip!r}\n"}
        write(self.site, files | distribution("torch", version, "."))
        runtime = self.prefixes[release] / "lib" / HIP
        path = self.site / "torch/lib/libtorch_hip.so"
        return library(path, *map(self.filled, options), needs=[runtime], source=source)

    def export(self, **variables):
        for name, value in variables.items():
            self.patch.setenv(name, self.filled(str(value)))

    def use_conda(self, prefix):
        self.python = prefix / "bin/python"
        self.export(PYTHONPATH=self.site)

    def load(self):
        """The release and the file of the HIP runtime that answers, or two Nones."""
        words = run(self.python, "-c", REPORT).stdout.strip().split(" ", 1)
        if words == [""]:
            return None, None
        number = int(words[0])
        return f"{number // 10_000_000}.{number // 100_000 % 100}", Path(words[1])

    def error(self):
        return run(self.python, "-c", "import torch").stderr

    def diagnose(self):
        """The file that the probe expects to be loaded, and the findings by id."""
        snapshot = take_snapshot(Host(dict(os.environ)), str(self.python), ["gfx942"])
        path = next(item.path for item in snapshot.torch.libraries if item.name == HIP)
        findings = {item.id: item for item in diagnosis_of(snapshot).report.findings if item.id in LOADER_FINDINGS}
        return path and Path(path).resolve(), findings

    def fix(self, finding):
        return doctor("fix", "--static", "--gpu", "gfx942", "--python", self.python, "--only", finding, "--yes")


@pytest.fixture
def stack(tmp_path, rocm_prefix, other_rocm_prefix, monkeypatch):
    return Stack(tmp_path / "venv", {"6.3": rocm_prefix, "6.1": other_rocm_prefix}, monkeypatch)


@pytest.mark.parametrize(
    ("options", "variables", "release"),
    [
        ([], {}, None),
        ([], {"LD_LIBRARY_PATH": "{own}"}, "6.3"),
        ([], {"LD_LIBRARY_PATH": "{other}:{own}"}, "6.1"),
        ([], {"LD_LIBRARY_PATH": "/absent;{own}/"}, "6.3"),
        ([], {"LD_PRELOAD": f"{{own}}/{HIP}"}, "6.3"),
        ([RUNPATH + "{own}"], {}, "6.3"),
        ([RUNPATH + "{own}"], {"LD_LIBRARY_PATH": "{other}"}, "6.1"),
        ([RPATH + "{own}"], {"LD_LIBRARY_PATH": "{other}"}, "6.3"),
        ([RPATH + "{own}"], {"LD_PRELOAD": "{other}/libamdhip64.so"}, "6.1"),
        ([RPATH + "{own}"], {"LD_PRELOAD": HIP, "LD_LIBRARY_PATH": "{other}"}, "6.1"),
        ([RPATH + "{own}"], {"LD_PRELOAD": f"/absent/{HIP}"}, "6.3"),
    ],
)
def test_the_probe_names_the_library_that_the_loader_takes(stack, options, variables, release):
    stack.build(*options)
    stack.export(**variables)
    path, findings = stack.diagnose()
    assert stack.load() == (release, path)
    assert list(findings) == {None: ["rocm-lib-missing"], "6.1": ["rocm-libs-mixed"], "6.3": []}[release]


def test_origin_is_the_folder_of_the_link_and_not_of_its_target(stack, tmp_path):
    """As uv's --link-mode symlink leaves a package."""
    path = stack.build(RUNPATH + "$ORIGIN/../../rocm/lib")
    path.symlink_to(path.rename(tmp_path / path.name))
    (stack.site / "rocm").symlink_to(stack.prefixes["6.3"])
    path, findings = stack.diagnose()
    assert (stack.load(), findings) == (("6.3", path), {})


@pytest.mark.parametrize(("options", "release"), [([], "6.1"), ([RUNPATH + "$ORIGIN"], None)])
def test_condas_python_lends_its_rpath_to_a_library_without_a_runpath(stack, options, release):
    stack.build(*options, release="6.1")
    stack.use_conda(stack.prefixes["6.1"])
    path, findings = stack.diagnose()
    assert stack.load() == (release, path)
    assert list(findings) == ([] if release else ["rocm-lib-missing"])


@pytest.mark.parametrize(
    ("options", "variables", "finding", "before"),
    [
        ([], {}, "rocm-lib-missing", None),
        ([], {"LD_LIBRARY_PATH": "{other}"}, "rocm-libs-mixed", "6.1"),
        ([RUNPATH + "{own}"], {"LD_LIBRARY_PATH": "/absent;{other}"}, "rocm-libs-mixed", "6.1"),
        ([RPATH + "{own}"], {"LD_PRELOAD": f"{{other}}/{HIP}"}, "rocm-libs-mixed", "6.1"),
        ([RPATH + "{own}"], {"LD_PRELOAD": HIP, "LD_LIBRARY_PATH": "{other}"}, "rocm-libs-mixed", "6.1"),
    ],
)
def test_fix_makes_the_right_runtime_load_and_undo_takes_that_back(stack, options, variables, finding, before):
    stack.build(*options)
    stack.export(ROCM_PATH=stack.prefixes["6.3"], **variables)
    fixed = stack.fix(finding)
    assert stack.load()[0] == "6.3", fixed.out
    assert stack.diagnose()[1] == {}
    doctor("undo", "--python", stack.python, "--yes")
    assert stack.load()[0] == before


def test_fix_does_not_take_away_the_only_runtime_unasked(stack):
    stack.build()
    stack.export(LD_LIBRARY_PATH="{other}")
    assert list(stack.diagnose()[1]) == ["rocm-libs-mixed"]
    stack.fix("rocm-libs-mixed")
    assert stack.load()[0] == "6.1"


def test_no_variable_is_offered_against_an_rpath(stack):
    stack.build(RPATH + "{other}")
    stack.export(ROCM_PATH=stack.prefixes["6.3"], LD_LIBRARY_PATH="{own}")
    assert stack.load()[0] == "6.1"
    stack.export(LD_LIBRARY_PATH="")
    assert stack.diagnose()[1]["rocm-libs-mixed"].fix.actions == (ReplaceTorch(),)


def test_condas_old_libstdcxx_is_reported_and_does_stop_the_import(stack, old_conda_prefix):
    stack.build("-lstdc++")
    stack.export(LD_LIBRARY_PATH="{own}")
    assert stack.load()[0] == "6.3"
    stack.use_conda(old_conda_prefix)
    findings, error = stack.diagnose()[1], stack.error()
    assert list(findings) == ["glibcxx-too-old"]
    assert "3.4.33" in findings["glibcxx-too-old"].message and "CXXABI_1.3.15" in error
    assert explained(error)[0] == "glibcxx-too-old"


def test_explain_knows_the_loaders_words_for_a_missing_library(stack):
    path = stack.build()
    assert explained(stack.error())[0] == "rocm-lib-missing"
    assert explained(run("ldd", path).stdout)[0] == "rocm-lib-missing"


def test_explain_knows_the_loaders_words_for_a_missing_dependency_of_hip(stack):
    path = stack.build(RUNPATH + "$ORIGIN")
    shutil.copy(stack.prefixes["6.3"] / "lib" / HIP, path.parent)
    assert "libamd_comgr" in stack.error()
    assert explained(stack.error())[0] == "rocm-lib-missing"


def test_explain_knows_the_loaders_words_for_an_older_release(stack):
    stack.build(RUNPATH + "{own}", source="int hipGetFuncBySymbol(); void *added_in_6_2 = hipGetFuncBySymbol;")
    assert stack.error() == ""
    stack.export(LD_LIBRARY_PATH="{other}")
    assert explained(stack.error())[0] == "rocm-libs-mixed"


@pytest.fixture
def tools(rocm_prefix, rocminfo, monkeypatch):
    folders = [rocm_prefix / "bin", rocminfo.parent, Path(sys.executable).parent, os.environ["PATH"]]
    monkeypatch.setenv("PATH", ":".join(map(str, folders)))
    return {"LD_LIBRARY_PATH": str(rocm_prefix / "lib")}


@needs_no_driver
@pytest.mark.parametrize(
    ("name", "has_libraries", "words", "cause"),
    [
        ("rocm-smi", True, "Driver not initialized", "amdgpu-not-loaded"),  # And it exits with 0.
        ("rocminfo", True, "ROCk module is NOT loaded", "amdgpu-not-loaded"),
        ("rocminfo", False, "libhsa-runtime64.so.1: cannot open", "rocm-lib-missing"),
    ],
)
def test_a_failing_tool_is_quoted_and_explained(tools, name, has_libraries, words, cause):
    variables = tools if has_libraries else {}
    tool = run_tool(Host(os.environ | variables), name)
    assert not tool.reading.gpus and words in tool.reading.error and "\x1b" not in tool.reading.error
    (finding,) = diagnosis_of(machine(rocm={"tools": (tool,)})).report.problems
    assert finding.id == "rocm-tool-failed" and words in finding.evidence[0]
    said = run(name, **variables)
    assert explained(said.stdout + said.stderr)[0] == cause


@needs_no_driver
@pytest.mark.parametrize("release", BUILDS)
def test_hips_own_log_of_a_start_without_a_driver_is_explained(stack, release):
    code = "import ctypes, sys; hip = ctypes.CDLL(sys.argv[1]); hip.hipGetDeviceCount(ctypes.byref(ctypes.c_int()))"
    log = run(sys.executable, "-c", f"{code}; hip.hipInit(0)", stack.prefixes[release] / "lib" / HIP, AMD_LOG_LEVEL="4")
    assert "amdgpu-not-loaded" in explained(log.stderr)
    first = causes(log.stderr, "--python", stack.python)[0]
    assert first["id"] in ("no-amd-gpu", "amdgpu-not-loaded") and first["finding"]
