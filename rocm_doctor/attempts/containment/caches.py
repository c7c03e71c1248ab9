"""Pass a contained job's downloads and compiled kernels on to the real caches, which only ever gain entries."""

import contextlib
import getpass
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Mapping, Sequence

from rocm_doctor.attempts.containment.layers import within
from rocm_doctor.core.machine.hub_settings import hub_cache, hub_home

VARIABLES = (
    "HF_HOME", "HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE", "HF_MODULES_CACHE",
    "MODELSCOPE_CACHE", "XDG_CACHE_HOME", "TORCH_HOME", "TORCH_EXTENSIONS_DIR", "TORCHINDUCTOR_CACHE_DIR",
    "TRITON_HOME", "TRITON_CACHE_DIR", "MIOPEN_USER_DB_PATH", "MIOPEN_CUSTOM_CACHE_DIR", "AMD_COMGR_CACHE_DIR",
    "UV_CACHE_DIR",
)  # fmt: skip
# A variable may name a whole data disk. Only a folder that is named for its purpose is taken to hold nothing else.
_DEDICATED = re.compile("cache|triton|miopen|inductor|extensions|modelscope|comgr|^modules$|hub$", re.IGNORECASE)
_ENTRY = re.compile(r"/[^/]+--[^/]+/(blobs|snapshots|refs|trees|\.no_exist)/|/[A-Z2-7]{52}/[^/]+$")
_UNFINISHED = re.compile(r"(\.incomplete|\.partial|[./]lock|-wal|-shm|-journal)$|/tmp\.pid_|/\.locks/|/\._+temp/")
_TRAINED = re.compile(r"/checkpoint-\d+/|\.(pt|pth|bin|ckpt|safetensors|gguf)$")


def cache_folders(env: Mapping[str, str]) -> list[str]:
    """List the real folders in which downloads and kernels are kept. Prepared rows are left out: they are large."""
    home = env.get("HOME") or os.path.expanduser("~")
    caches = env.get("XDG_CACHE_HOME") or f"{home}/.cache"
    user = env.get("LOGNAME") or env.get("USER") or f"uid_{os.getuid()}"
    with contextlib.suppress(KeyError, OSError):
        user = getpass.getuser()
    folders = (
        hub_cache(env, home),
        f"{hub_home(env, home)}/modules",
        env.get("MODELSCOPE_CACHE") or f"{home}/.cache/modelscope",
        (env.get("TORCH_HOME") or f"{caches}/torch") + "/hub",
        env.get("TRITON_CACHE_DIR") or f"{env.get('TRITON_HOME') or home}/.triton",
        env.get("TORCH_EXTENSIONS_DIR") or f"{caches}/torch_extensions",
        env.get("TORCHINDUCTOR_CACHE_DIR") or f"{tempfile.gettempdir()}/torchinductor_{user}",
        env.get("MIOPEN_CUSTOM_CACHE_DIR") or f"{home}/.cache/miopen",
        env.get("MIOPEN_USER_DB_PATH") or f"{home}/.config/miopen",
        env.get("AMD_COMGR_CACHE_DIR") or f"{caches}/comgr",
    )
    named = (os.path.expanduser(folder).rstrip("/") for folder in folders)
    return [os.path.realpath(folder) for folder in named if _DEDICATED.search(os.path.basename(folder))]


def _add(real: str, place: str) -> None:
    """Put one entry into a cache, whole or not at all, and never over another."""
    folder = os.path.dirname(real)
    if os.path.lexists(real) or os.path.realpath(folder) != folder:
        return
    target = os.readlink(place) if os.path.islink(place) else ""
    if target and (os.path.isabs(target) or not os.path.exists(os.path.normpath(f"{folder}/{target}"))):
        return
    os.makedirs(folder, exist_ok=True)
    arriving = f"{real}.{os.getpid()}.incomplete"
    try:
        shutil.move(place, arriving)
        if not os.path.lexists(real):
            os.rename(arriving, real)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(arriving)


def keep_entries(written: Mapping[str, str], caches: Sequence[str], outputs: Sequence[str], trained_at: float) -> None:
    """Keep the `written` files that are entries of a cache, and none that the short training made.

    Downloads and Triton's kernels are known by their paths, wherever the job keeps them, and appear atomically.
    Anything else must lie in one of the `caches`.
    """
    for real, place in sorted(written.items(), key=lambda pair: os.path.islink(pair[1])):
        with contextlib.suppress(OSError):
            facts = os.lstat(place)
            trained = _TRAINED.search(real) and facts.st_ctime >= trained_at and not stat.S_ISLNK(facts.st_mode)
            whole = not (_UNFINISHED.search(real) or f"{real}-journal" in written)
            entry = _ENTRY.search(real) or any(within(real, folder) for folder in caches)
            if entry and whole and not trained and not any(within(real, folder) for folder in outputs):
                _add(real, place)
