"""Packages with compiled GPU code, and the back end that each was built for."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from rocm_doctor.core.machine.snapshot import Backend, Extension, Package
from rocm_doctor.core.machine.torch_family import COMPANIONS
from rocm_doctor.core.versions import local_tag
from rocm_doctor.environment.host import Host
from rocm_doctor.probes.loader import read_elf
from rocm_doctor.probes.torch_build import parse_version_file

ADD_ONS = ("flash-attn", "flash-attn-3", "xformers", "vllm", "apex", "causal-conv1d", "mamba-ssm", "sageattention")
_MOST_LIBRARIES = 8
_SIGNS: dict[Backend, tuple[str, ...]] = {
    "rocm": ("libamdhip64", "libc10_hip", "libtorch_hip"),
    "cuda": ("libcudart", "libc10_cuda", "libtorch_cuda", "libcuda."),
}
_TAGS: dict[Backend, str] = {"rocm": "rocm", "cuda": "^cu[0-9]", "cpu": "^cpu$"}


def _linked_backend(host: Host, package: Package) -> tuple[Backend | None, str]:
    record = host.read(f"{package.location}/{package.info}/RECORD", 8 << 20) or ""
    libraries = [line.split(",")[0] for line in record.splitlines() if ".so," in line and ".libs/" not in line]
    libraries.sort(key=lambda path: path.count("/"))
    elves = {path: read_elf(host, f"{package.location}/{path}") for path in libraries[:_MOST_LIBRARIES]}
    for backend, signs in _SIGNS.items():
        for path, elf in elves.items():
            for needed in elf.needed if elf else ():
                if needed.startswith(signs):
                    return backend, f"{path}: DT_NEEDED {needed}"
    return None, ""


def _extension(host: Host, package: Package) -> Extension:
    file = f"{package.folder}/{package.name.replace('-', '_')}/version.py"
    stated = parse_version_file(host.read(file) or "").get("__version__") if package.name in COMPANIONS else None
    version = stated or package.version
    tagged = next((backend for backend, tag in _TAGS.items() if re.search(tag, local_tag(version))), None)
    if stated and tagged:  # PyPI's metadata drops the tag; version.py keeps it.
        return Extension(name=package.name, version=version, backend=tagged, evidence=f"{file}: {version}")
    linked, evidence = _linked_backend(host, package)
    return Extension(name=package.name, version=version, backend=linked or tagged, evidence=evidence or package.info)


def probe_extensions(host: Host, packages: Mapping[str, Package]) -> tuple[Extension, ...]:
    found = [_extension(host, packages[name]) for name in (*COMPANIONS, *ADD_ONS) if name in packages]
    if bnb := packages.get("bitsandbytes"):
        folder = f"{bnb.folder}/bitsandbytes"
        libraries = tuple(name for name in host.listdir(folder) if name.startswith("libbitsandbytes"))
        found.append(Extension(name=bnb.name, version=bnb.version, evidence=folder, libraries=libraries))
    return tuple(replace(extension, location=packages[extension.name].location) for extension in found)
