"""What the first `uv run` would do about torch in a project that has no lock yet."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from packaging.utils import canonicalize_name

from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import NEED_TORCH, ROCM_SOURCE
from rocm_doctor.core.versions import applies, applying, parsed
from rocm_doctor.environment.host import Host
from rocm_doctor.environment.variables import UV_INDEXES


def needs_torch(document: dict[str, Any], packages: Sequence[Package], markers: Mapping[str, str]) -> bool:
    """Whether the project's dependencies lead to torch. The installed packages say what each of them requires."""
    project, uv = document.get("project", {}), document.get("tool", {}).get("uv", {})
    overrides = [needed for needed in parsed(uv.get("override-dependencies", ())) if needed.name == "torch"]
    if "torch" in uv.get("exclude-dependencies", ()) or (overrides and not any(applies(o, markers) for o in overrides)):
        return False
    installed = {package.name: package.requires for package in reversed(packages) if package.info}
    groups, default = document.get("dependency-groups", {}), uv.get("default-groups", ["dev"])
    texts = [*project.get("dependencies", ()), *uv.get("dev-dependencies", ())]
    texts += [text for name in (groups if default == "all" else default) for text in groups.get(name, ())]
    if "dependencies" in project.get("dynamic", ()):
        texts += installed.get(canonicalize_name(project["name"]), ())
    waiting = applying(texts, markers)
    seen = set()
    while waiting:
        needed = waiting.pop()
        if needed.name == "torch" or needed.name in NEED_TORCH:
            return True
        if needed not in seen:
            seen.add(needed)
            waiting += applying(installed.get(needed.name, ()), markers, needed.extras)
    return False


def configured_rocm_index(host: Host, folder: str) -> str:
    """Find a ROCm index that `uv run` is given outside pyproject.toml. Those under [pip] serve `uv pip` alone."""
    urls = [re.sub(r"^[\w.-]+=", "", url) for name in UV_INDEXES for url in host.env.get(name, "").split()]
    user = host.env.get("XDG_CONFIG_HOME") or f"{host.home}/.config"
    for file in (f"{folder}/uv.toml", f"{user}/uv/uv.toml", "/etc/uv/uv.toml"):
        settings = msgspec.toml.decode(host.read(file) or "", type=dict[str, Any])
        urls += [index["url"] for index in settings.get("index", ()) if not index.get("explicit")]
        urls += [*settings.get("extra-index-url", ()), settings.get("index-url", "")]
    return next(filter(ROCM_SOURCE.search, urls), "")
