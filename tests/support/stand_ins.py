"""Tiny wheels with the names, versions and requirements of the real stack, and environments made of them."""

import compileall
import contextlib
import functools
import io
import json
import os
import re
import shutil
import subprocess
import sys
import venv
import zipfile
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest
from uv import find_uv_bin

from rocm_doctor.cli import main

ROCM = "2.13.0+rocm7.2"  # Not the best in the tables, which the stand-in index lacks.
MULTI_ARCH = "2.13.0+rocm10.0.0"
SOURCE_BUILT = "2.10.0+git8514f05"
needs_multi_arch = pytest.mark.skipif(
    sys.version_info < (3, 11), reason="The tables know no such wheel for Python 3.10, so gfx1031 gets an override."
)


class Wheel(NamedTuple):
    name: str
    version: str
    requires: tuple[str, ...] = ()
    files: dict[str, str] | None = None
    script: bool = False
    tag: str = "py3-none-any"

    def write(self, folder):
        module = self.name.replace("-", "_")
        info = f"{module}-{self.version}.dist-info"
        extras = sorted(set(re.findall(r"extra == '([\w-]+)'", " ".join(self.requires))))
        header = [f"Name: {self.name}", f"Version: {self.version}", *(f"Provides-Extra: {extra}" for extra in extras)]
        header += [f"Requires-Dist: {text}" for text in self.requires]
        files = self.files or {
            f"{module}/__init__.py": f"__version__ = {self.version!r}\n",
            f"{module}/v{self.version}": "",
        }
        files = files | {
            f"{info}/METADATA": "\n".join(["Metadata-Version: 2.1", *header, ""]),
            f"{info}/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {self.tag}\n",
        }
        if self.script:
            files[f"{info}/entry_points.txt"] = "[console_scripts]\n" + f"{self.name} = platform:machine\n"
        files[f"{info}/RECORD"] = "".join(f"{path},,\n" for path in [*files, f"{info}/RECORD"])
        folder.mkdir(parents=True, exist_ok=True)
        wheel = folder / f"{module}-{self.version}-{self.tag}.whl"
        with zipfile.ZipFile(wheel, "w") as archive:
            for path, text in files.items():
                archive.writestr(path, text)
        return wheel


def torch(version, *requires, cuda=None, hip=None, targets=("gfx942", "gfx1030", "gfx1100")):
    built = f"{version}+cu130" if cuda else version  # PyPI's metadata drops the tag.
    files = {"torch/__init__.py": "", "torch/version.py": f"__version__ = {built!r}\ncuda = {cuda!r}\nhip = {hip!r}\n"}
    if hip and targets:
        files["torch/lib/libamdhip64.so"] = ""
        files |= {f"torch/lib/rocblas/library/TensileLibrary_lazy_{gfx}.dat": "" for gfx in targets}
    return Wheel("torch", version, ("sympy", *requires), files)


def companion(name, version, for_torch, tag=""):
    files = {f"{name}/__init__.py": "", f"{name}/version.py": f"__version__ = {version + tag!r}\n"}
    return Wheel(name, version, (f"torch=={for_torch}",), files)


def triton(name, version):
    return Wheel(name, version, files={"triton/__init__.py": f"NAME = {name!r}\n", f"triton/{name}.txt": ""})


def transformers(version, hub, torch_floor):
    return Wheel(
        "transformers", version, (f"huggingface-hub{hub}", f"torch>={torch_floor}; extra == 'torch'"), script=True
    )


PYPI = [
    torch("2.13.0", "triton==3.7.1", "nvidia-cublas==13.1", "nvidia-nccl-cu13", cuda="13.0"),
    torch("2.16.0", "triton==3.7.1", "nvidia-cublas==13.1", cuda="13.0"),
    companion("torchvision", "0.28.0", "2.13.0", "+cu130"),
    companion("torchvision", "0.30.0", "2.16.0", "+cu130"),
    triton("triton", "3.7.1"),
    Wheel("nvidia-cublas", "13.1", files={"nvidia/cublas/lib.so": ""}),
    Wheel("nvidia-nccl-cu13", "2.28", files={"nvidia/nccl/lib.so": ""}),
    transformers("4.57.6", "<1", "2.2"),
    transformers("5.5.2", ">=1.5,<2", "2.4"),
    transformers("5.20.0", ">=1.5,<2", "2.6"),
    transformers("5.27.1", ">=2.4,<3", "2.6"),
    *(Wheel("huggingface-hub", version) for version in ("0.36.2", "1.9.0", "2.8.0")),
    Wheel("datasets", "3.0.0", ("huggingface-hub<1",)),
    Wheel("datasets", "5.0.1", ("huggingface-hub<2",)),
    Wheel("datasets", "5.2.0", ("huggingface-hub<3",)),
    Wheel("peft", "0.18.1", ("torch>=1.13", "transformers")),
    Wheel("peft", "0.22.0", ("torch>=1.13", "transformers")),
    Wheel("trl", "1.20.0", ("transformers>=4.56", "datasets", "accelerate")),
    Wheel("accelerate", "1.15.0", ("torch>=2.0",)),
    Wheel("accelerate", "1.16.0", ("torch>=2.6",)),
    Wheel("vllm", "0.11.0", ("torch", "transformers<5")),
    Wheel("gradio", "5.0", ("gradio-client",)),
    Wheel("gradio", "5.50.0"),
    Wheel("gradio-client", "1.0", ("huggingface-hub<1",)),
    Wheel("gradio-client", "2.0", ("huggingface-hub",)),
    Wheel("xgboost", "3.0", ("nvidia-nccl-cu13",)),
    Wheel("timm", "1.0", ("torchvision",)),
    Wheel("llamafactory", "0.9.5", ("peft<=0.18.1", "transformers<=5.6", "torchvision", "torchaudio")),
    Wheel("bitsandbytes", "0.50.2", ("torch",)),
    *(Wheel(name, "1.0") for name in ("sympy", "pip", "ipykernel")),
]
_SPLIT = ("gfx1031", "gfx1032", "gfx1200")
TORCH_INDEX = [
    torch(ROCM, "triton-rocm==3.7.1", hip="7.2.53211"),
    companion("torchvision", "0.28.0+rocm7.2", "2.13.0"),
    companion("torchaudio", "2.11.0+rocm7.2", "2.13.0"),
    triton("triton-rocm", "3.7.1"),
    torch(
        MULTI_ARCH,
        "rocm[libraries]==10.0.0",
        *(f"amd-torch-device-{gfx}=={MULTI_ARCH}; extra == 'device-{gfx}'" for gfx in _SPLIT),
        f"amd-torch-device-gfx12-0=={MULTI_ARCH}; extra == 'device-gfx1200'",
        hip="7.15.26333",
        targets=(),
    ),
    Wheel("rocm", "10.0.0", ("rocm-sdk-core", *(f"rocm-sdk-device-{gfx}; extra == 'device-{gfx}'" for gfx in _SPLIT))),
    Wheel("amd-torch-device-gfx12-0", MULTI_ARCH),
    Wheel("rocm-sdk-core", "10.0.0", files={"_rocm_sdk_core/lib/libamdhip64.so.7": ""}),
    *(
        wheel
        for gfx in _SPLIT
        for wheel in (
            Wheel(
                f"amd-torch-device-{gfx}", MULTI_ARCH, (f"rocm[device-{gfx}]",), {f"torch/.kpack/torch_{gfx}.kpack": ""}
            ),
            Wheel(f"rocm-sdk-device-{gfx}", "10.0.0", (), {f"_rocm_sdk_libraries/.kpack/blas_lib_{gfx}.kpack": ""}),
        )
    ),
]
ON_NO_INDEX = [
    torch(SOURCE_BUILT, "triton==3.6.0+gitabc", hip="7.2.53211"),
    torch("2.13.0+cpu"),
    torch("2.4.1+rocm6.1", hip="6.1.40091"),
    Wheel("transformers", "4.57.0+mine", ("huggingface-hub<1",)),
    Wheel("in-house", "1.0", ("sympy>=9", "absent-package", "huggingface-hub!=2.8.0", "sympy; extra == 'odd_'")),
]
_STACK = ("sympy==1.0", "peft==0.22.0", "trl==1.20.0", "accelerate==1.15.0", "datasets==5.0.1")
OLD_STACK = (*_STACK, "transformers==4.57.6", "huggingface-hub==0.36.2")
GOOD_STACK = (*_STACK, "transformers==5.20.0", "huggingface-hub==1.9.0")
CUDA_TORCH = ("torch==2.13.0", "triton==3.7.1", "nvidia-cublas==13.1", "nvidia-nccl-cu13==2.28")
ROCM_TORCH = (f"torch=={ROCM}", "triton-rocm==3.7.1")


def write_index(folder, wheels):
    """A PEP 503 index."""
    for wheel in wheels:
        file = wheel.write(folder / wheel.name)
        with (file.parent / "index.html").open("a") as page:
            page.write(f'<a href="{file.name.replace("+", "%2B")}">{file.name}</a>\n')
    return folder


def uv(*words, check=True, **options):
    return subprocess.run([find_uv_bin(), *map(str, words)], check=check, capture_output=True, text=True, **options)


_KILLED = """
import itertools, os, signal, sys
is_due, moves = compile(sys.argv.pop(1), "", "eval"), itertools.count()
def kill(event, arguments):
    if event == "os.rename" and eval(is_due):
        os.kill(os.getpid(), signal.SIGKILL)
sys.addaudithook(kill)
from rocm_doctor.cli import main
main()
"""


def _killed(condition, words):
    run = subprocess.run([sys.executable, "-B", "-c", _KILLED, condition, *map(str, words)], capture_output=True)
    assert run.returncode != 3, run.stderr.decode()
    return run.returncode < 0


def killed_at(rename, *words):
    """Run the command line in a child, and kill it before its rename of that number. False if it finished first."""
    return _killed(f"next(moves) == {rename}", words)


def killed_without(paths, *words):
    """Run the command line in a child, and kill it before its first rename that finds all these paths gone."""
    return _killed(f"not any(map(os.path.exists, {list(map(str, paths))}))", words)


def tree(folder):
    """Every path with its mode and bytes, bytecode caches aside."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            os.readlink(path) if path.is_symlink() else None if path.is_dir() else path.read_bytes(),
        )
        for path in folder.rglob("*")
        if "__pycache__" not in path.parts
    }


class Run(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def doctor(*words):
    """The command line, in this process."""
    out, err = io.StringIO(), io.StringIO()
    with (
        mock.patch.object(sys, "argv", ["rocm-doctor", *map(str, words)]),
        mock.patch("signal.signal"),
        contextlib.redirect_stdout(out),
        contextlib.redirect_stderr(err),
    ):
        try:
            main()
        except SystemExit as stop:
            assert stop.code != 3, err.getvalue()
            return Run(stop.code, out.getvalue(), err.getvalue())


@functools.cache
def compiled(folder):
    """Give the folder its bytecode. Without it, each child that runs from there compiles all that it imports."""
    compileall.compile_dir(folder, quiet=2)
    return folder


class Environment:
    def __init__(self, folder, world):
        self.folder, self.world, self.python = Path(folder), world, Path(folder, "bin/python")
        self.site = self.folder / f"lib/python{sys.version_info[0]}.{sys.version_info[1]}/site-packages"

    @classmethod
    def create(cls, folder, world, *pins):
        venv.create(folder, symlinks=True)
        return cls(folder, world).add(*pins)

    def add(self, *pins):
        if pins:
            wheels = [
                self.world.everything / f"{pin.replace('-', '_').replace('==', '-')}-py3-none-any.whl" for pin in pins
            ]
            uv("pip", "install", "--python", self.python, "--no-deps", "--link-mode", "copy", *wheels)
            (self.folder / ".lock").unlink(missing_ok=True)
        return self

    def versions(self):
        stems = (path.name.removesuffix(".dist-info").split("-") for path in self.site.glob("*.dist-info"))
        return {name.replace("_", "-"): version for name, version in stems}

    def fix_words(self, *words, gpu="gfx942"):
        torch_index = () if "--torch-index" in words else ("--torch-index", self.world.wheelhouse)
        return ["fix", "--static", "--gpu", gpu, "--python", self.folder, *torch_index, *words]

    def fix(self, *words, **options):
        return doctor(*self.fix_words(*words, **options))

    def run(self, command, *words):
        return doctor(command, "--python", self.folder, *words)

    def pip(self, *words):
        command = [self.python, compiled(self.world.pip), *map(str, words), "--disable-pip-version-check"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    def with_pip(self):
        """The real pip, as a package of the environment."""
        for source in compiled(self.world.pip).parent.iterdir():
            shutil.copytree(source, self.site / source.name, copy_function=os.link)
        return self

    def script(self, code, **variables):
        """What a Python that nobody activated prints."""
        return subprocess.check_output([self.python, "-c", code], env=os.environ | variables, text=True).strip()

    def shell(self, script):
        command = ["sh", "-c", f'. "$1/bin/activate" && {script}', "sh", self.folder]
        return subprocess.run(command, capture_output=True, text=True, check=False)
