"""Where packages come from: the doctor's own options, over the index settings of uv and of pip."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.environment.installers import InstallerSettings, is_on, local_path

# uv's other variables change what is resolved or how it is installed.
_UV_VARIABLES_KEPT = re.compile(
    r"UV_(INDEX.*|DEFAULT_INDEX|EXTRA_INDEX_URL|FIND_LINKS|CACHE_DIR|NO_CACHE|OFFLINE|HTTP_.*|CONCURRENT_.*"
    r"|NATIVE_TLS|TLS_CA_STORE|SYSTEM_CERTS|INSECURE_HOST|KEYRING_PROVIDER|CREDENTIALS_DIR)"
)


class Mirrors(msgspec.Struct, frozen=True):
    """The options --index-url, --torch-index and --wheels."""

    index_url: str | None = None
    torch_index: str | None = None
    wheels: Path | None = None  # Everything comes from this folder, and no index is asked.

    @property
    def options(self) -> list[str]:
        given = {"--index-url": self.index_url, "--torch-index": self.torch_index}
        return [word for option, value in given.items() if value for word in (option, value)]

    def torch_indexes(self, vendor: TorchIndex) -> tuple[TorchIndex, ...]:
        """The forms to try in turn: a mirror's URL does not tell whether it is flat."""
        if self.wheels:
            return (TorchIndex(self.wheels.absolute().as_uri(), flat=True),)
        if not self.torch_index:
            return (vendor,)
        url = _option_url("--torch-index", self.torch_index)
        if folder := local_path(url):
            return (TorchIndex(url, flat=any(folder.glob("*.whl"))),)
        return TorchIndex(url), TorchIndex(url, flat=True)


def _as_url(location: str) -> str | None:
    """Turn a location into a URL, or into None for a missing path, which pip ignores and uv fails on."""
    path = local_path(location)
    return location if path is None else path.as_uri() if path.exists() else None


def _option_url(option: str, location: str) -> str:
    if not (url := _as_url(location)):
        raise InputError(_("{option} {value} is neither a URL nor a folder.").format(option=option, value=location))
    return url


def _urls(pip: Mapping[str, str], key: str) -> list[str]:
    return [url for location in pip.get(key, "").split() if (url := _as_url(location))]


def uv_config(settings: InstallerSettings) -> dict[str, Any]:
    """Make our uv.toml. The rest goes through `uv_variables`, where it joins pip's and spares the torch index."""
    return {key: value for key, value in settings.uv.items() if key not in ("no-index", "find-links")}


def uv_variables(settings: InstallerSettings, mirrors: Mirrors, no_index: Path) -> dict[str, str]:
    """Give uv its indexes as variables, which keeps passwords off the process list. `no_index` is an empty folder."""
    pip = settings.pip
    env = {name: v for name, v in settings.variables.items() if name[:3] != "UV_" or _UV_VARIABLES_KEPT.fullmatch(name)}
    env |= settings.network_variables()
    named_for_uv = env.get("UV_DEFAULT_INDEX") or env.get("UV_INDEX_URL")
    env.pop("UV_INDEX_URL", None)
    index, extra = named_for_uv or pip.get("index-url"), _urls(pip, "extra-index-url")
    if named_for_uv and re.match(r"[\w.-]+=", named_for_uv):  # NAME=URL, whose login uv finds by that name.
        env["UV_DEFAULT_INDEX"], index = named_for_uv, None
    if mirrors.index_url:
        index = _option_url("--index-url", mirrors.index_url)
    elif not named_for_uv and is_on(pip.get("no-index")):
        index, extra = no_index.as_uri(), []
    elif not (index or named_for_uv) and settings.uv.get("no-index"):
        index = no_index.as_uri()
    for_uv = [*filter(None, env.pop("UV_FIND_LINKS", "").split(",")), *settings.uv.get("find-links", ())]
    links = [*_urls(pip, "find-links"), *map(_as_url, for_uv)]
    if mirrors.wheels:
        index, extra, links = no_index.as_uri(), [], [mirrors.wheels.absolute().as_uri()]
        env |= {"UV_OFFLINE": "1", "UV_INDEX": "", "UV_EXTRA_INDEX_URL": ""}
    passed = {
        "UV_DEFAULT_INDEX": index and (_as_url(index) or index),
        "UV_INDEX": " ".join([*extra, *env.get("UV_INDEX", "").split()]),
        "UV_FIND_LINKS": ",".join(filter(None, links)),
    }
    return env | {name: value for name, value in passed.items() if value}
