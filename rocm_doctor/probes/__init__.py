"""Probes read the machine through a Host, and make trials in its interpreter. They gather facts, and judge nothing."""

from collections.abc import Callable, Sequence
from datetime import datetime, timezone

from rocm_doctor import __version__
from rocm_doctor.core.machine.copies import in_effect
from rocm_doctor.core.machine.snapshot import Driver, Gpu, Snapshot, Tool
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.import_path import probe_packages
from rocm_doctor.environment.interpreter import probe_interpreter
from rocm_doctor.environment.variables import with_variables
from rocm_doctor.probes.compiled_extensions import probe_extensions
from rocm_doctor.probes.hardware import NVIDIA, pci_gpus, probe_driver, probe_gpus
from rocm_doctor.probes.owner import probe_owner
from rocm_doctor.probes.recorded_variables import probe_variables
from rocm_doctor.probes.rocm import TOOLS, probe_rocm, run_tool
from rocm_doctor.probes.system import is_wsl, probe_system
from rocm_doctor.probes.torch_build import probe_torch
from rocm_doctor.probes.workspace import probe_workspace


def _gpus_of_rocminfo(tools: Sequence[Tool]) -> tuple[Gpu, ...]:
    """List the GPUs that rocminfo saw, for WSL, which has no sysfs to ask."""
    seen = [gpu for tool in tools if tool.name == "rocminfo" for gpu in tool.reading.gpus]
    return tuple(Gpu(gfx=gpu.gfx, name=gpu.name, pool_bytes=gpu.vram_bytes) for gpu in seen)


def take_snapshot(
    host: Host, python: str | None, targets: Sequence[str | Gpu] = (), meanwhile: Callable[[], object] = lambda: None
) -> Snapshot:
    """Gather the static facts, without importing torch. `meanwhile` is work to do while the interpreter answers."""
    gpus = tuple(Gpu(gfx=target) if isinstance(target, str) else target for target in targets)
    hardware = not gpus and not host.is_image
    with host.threads(1 + len(TOOLS)) as pool:
        answer = pool.submit(probe_interpreter, host, python)
        vendors = pci_gpus(host) if hardware else {}
        gpus = probe_gpus(host, vendors) if hardware else gpus
        wsl = hardware and is_wsl(host)
        driver = probe_driver(host, gpus) if hardware else Driver()
        meanwhile()
        interpreter = answer.result()
        host = host.with_env(with_variables(host.env, interpreter.variables))  # What a script there would have.
        running = [pool.submit(run_tool, host, name) for name in TOOLS if hardware and (gpus or wsl)]
        packages = probe_packages(host, interpreter)
        effective = in_effect(packages)
        hidden = [package for package in packages if package.is_there and package is not effective[package.name]]
        system = probe_system(host, interpreter, nvidia_gpu=NVIDIA in vendors.values(), hardware=hardware)
        recorded, path = effective.get("torch"), interpreter.torch_path
        torch = (
            probe_torch(host, interpreter, path, recorded.version if recorded else "", system.glibc) if path else None
        )
        hidden_torches = tuple(
            probe_torch(host, interpreter, f"{copy.folder}/torch", copy.version, system.glibc)
            for copy in hidden
            if copy.name == "torch"
        )
        extensions = probe_extensions(host, effective)
        hidden_extensions = tuple(found for copy in hidden for found in probe_extensions(host, {copy.name: copy}))
        tools = tuple(filter(None, (tool.result() for tool in running)))
    return Snapshot(
        doctor=__version__,
        time=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        hardware="probed" if hardware else "declared" if gpus else "unknown",
        image=host.is_image,
        gpus=gpus or _gpus_of_rocminfo(tools),
        driver=driver,
        system=system,
        rocm=probe_rocm(host, tools),
        env=probe_variables(host),
        python=interpreter,
        packages=packages,
        torch=torch,
        extensions=extensions,
        hidden_torches=hidden_torches,
        hidden_extensions=hidden_extensions,
        workspace=probe_workspace(host, interpreter),
        owner=None if host.is_image else probe_owner(host, interpreter, packages),
    )
