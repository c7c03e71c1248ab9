"""Where huggingface_hub keeps its files, and whether it is offline, as it works that out from these variables."""

from collections.abc import Mapping
from string import Template

NO_TELEMETRY = {"HF_HUB_DISABLE_TELEMETRY": "1"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}


def _expanded(path: str, env: Mapping[str, str], home: str) -> str:
    return Template(home + path[1:] if path.partition("/")[0] == "~" else path).safe_substitute(env)


def hub_home(env: Mapping[str, str], home: str) -> str:
    return _expanded(env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface", env, home)


def hub_cache(env: Mapping[str, str], home: str) -> str:
    named = env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE")
    return _expanded(named, env, home) if named else f"{hub_home(env, home)}/hub"


def hub_is_offline(env: Mapping[str, str]) -> bool:
    return (env.get("HF_HUB_OFFLINE") or env.get("TRANSFORMERS_OFFLINE", "")).upper() in ("1", "ON", "YES", "TRUE")
