"""Machines as folders: a sysfs, an /opt/rocm and a venv, for the probes to read."""

import subprocess
from pathlib import Path

from rocm_doctor.environment.host import Host
from rocm_doctor.probes import take_snapshot
from rocm_doctor.system.process import Outcome

SITE = "opt/venv/lib/python3.12/site-packages"
NODES = "sys/class/kfd/kfd/topology/nodes"


def write(root, files):
    for name, content in files.items():
        path = Path(root, name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())


def library(path, *linker_options, needs=(), source=""):
    """A real shared library."""
    path.parent.mkdir(parents=True, exist_ok=True)
    compile_ = ["gcc", "-shared", "-fPIC", "-nostdlib", "-x", "c", "-", "-x", "none", "-Wl,--no-as-needed"]
    command = [*compile_, f"-Wl,-soname,{path.name}", *needs, *linker_options, "-o", path]
    subprocess.run(command, input=source, text=True, check=True)
    return path


def distribution(name, version, site=SITE, extra=""):
    return {f"{site}/{name}-{version}.dist-info/METADATA": f"Name: {name}\nVersion: {version}\n{extra}\nAbout it.\n"}


def card(node=1, bus=3, function=0, target=110000, device=0x744C):
    pci = f"sys/bus/pci/devices/0000:{bus:02x}:00.0"
    return {
        f"{pci}/vendor": "0x1002\n",
        f"{pci}/device": f"{device:#x}\n",
        f"{pci}/class": "0x030000\n",
        f"{pci}/mem_info_vram_total": f"{24 << 30}\n",
        f"{pci}/mem_info_vram_used": "1000\n",
        f"{NODES}/{node}/properties": f"simd_count 192\nsimd_per_cu 2\ngfx_target_version {target}\n"
        f"device_id {device}\nlocation_id {bus << 8 | function}\ndomain 0\ndrm_render_minor {127 + node}\n"
        f"unique_id {0xABCDEF1234560000 + node}\n",
        f"{NODES}/{node}/mem_banks/0/properties": f"heap_type 1\nsize_in_bytes {24 << 30}\n",
        f"dev/dri/renderD{127 + node}": "",
    }


def stack(site=SITE):
    files = {
        f"{site}/torch/__init__.py": "raise SystemExit('a static check never imports torch')",
        f"{site}/torch/version.py": "__version__ = '2.13.0+rocm7.2'\ncuda: Optional[str] = None\nhip = '7.2.53211'\n",
        f"{site}/torch/lib/libamdhip64.so": "",
        f"{site}/torch/lib/libaotriton_v2.so.0.11.2": "",
        f"{site}/torch/lib/rocblas/library/TensileLibrary_lazy_gfx1100.dat": "",
        f"{site}/torch/lib/rocblas/library/gfx942/Kernels.so-000-gfx942-xnack-.hsaco": "",
    }
    versions = {"torch": "2.13.0+rocm7.2", "transformers": "5.27.1", "peft": "0.22.0", "trl": "1.20.0"}
    for name, version in (versions | {"datasets": "5.2.0", "accelerate": "1.16.0"}).items():
        files |= distribution(name, version, site)
    return files


HARDWARE = card() | {
    f"{NODES}/0/properties": "cpu_cores_count 16\nsimd_count 0\n",
    "sys/module/amdgpu/version": "6.16.13\n",
    "dev/kfd": "",
}
DESKTOP = HARDWARE | stack() | {
    "proc/sys/kernel/osrelease": "6.8.0-85-generic\n",
    "proc/meminfo": "MemTotal:       65536000 kB\n",
    "opt/venv/bin/python": "",
    "opt/venv/pyvenv.cfg": "home = /usr/bin\nversion = 3.12.3\n",
}  # fmt: skip
ANSWER = (
    '{"executable": "/opt/venv/bin/python", "version": "3.12.3", "prefix": "/opt/venv", "kind": "%s", '
    f'"paths": ["/{SITE}"], "site_packages": "/{SITE}", "torch_path": "/{SITE}/torch"}}'
)


class FolderHost(Host):
    """A live machine whose files are in a folder, and whose interpreter gives a fixed answer."""

    def __init__(self, root, env=None, kind="venv"):
        super().__init__({}, root)
        self.is_image, self.env, self.kind = False, env or {}, kind

    def run(self, command, timeout):
        return Outcome("ok", 0, ANSWER % self.kind)


def snapshot_of(root, files=None, **host):
    write(root, DESKTOP | (files or {}))
    return take_snapshot(FolderHost(root, **host), "/opt/venv")
