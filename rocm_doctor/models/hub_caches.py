"""Find what is on disk already: models and data sets in the hubs' caches."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.core.machine.hub_settings import hub_cache
from rocm_doctor.core.models.recipe import HUB_ID

Kind = Literal["model", "dataset"]


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def _snapshots(folder: Path) -> list[Path]:
    return sorted(folder.glob("snapshots/*"), key=lambda snapshot: snapshot.lstat().st_mtime, reverse=True)


def download_folders(repository: str, kind: Kind) -> Iterator[Path]:
    env, dashed = os.environ, repository.replace("/", "--")
    hub = Path(hub_cache(env, os.path.expanduser("~")))
    tutorial = Path(f"{kind}s").absolute()  # Tutorials pass cache_dir="./models" and "./datasets".
    for cache in (hub, tutorial):
        yield from _snapshots(cache / f"{kind}s--{dashed}")
    # ModelScope has changed its layout several times, and the older ones write ___ for a dot.
    for cache in (Path(env.get("MODELSCOPE_CACHE") or "~/.cache/modelscope").expanduser(), tutorial):
        for root in (cache / f"{kind}s", cache / "hub" / f"{kind}s", cache / "hub", cache):
            yield from _snapshots(root / dashed)
            yield from (root / repository, root / repository.replace(".", "___"))
    yield tutorial / repository.rpartition("/")[2]


def is_whole_model(folder: Path) -> bool:
    """Whether a folder holds all of a model. An interrupted download leaves the small files and lacks a large one."""
    try:
        index = folder / "model.safetensors.index.json"
        weights = msgspec.json.decode(index.read_bytes(), type=_Index).weight_map.values() if index.exists() else ()
        needed = {"config.json", "tokenizer_config.json", *(weights or ["model.safetensors"])}
        has_vocabulary = any(folder.glob("tokenizer.*")) or any(folder.glob("vocab.*"))
        return has_vocabulary and all((folder / name).is_file() for name in needed)
    except (OSError, msgspec.MsgspecError):
        return False


def downloaded_model(repository: str) -> Path | None:
    return next(filter(is_whole_model, download_folders(repository, "model")), None)


def hub_id_of(folder: Path) -> str | None:
    """Return the id of the model in a folder of Hugging Face's cache."""
    found = re.search(r"/models--([^/]+)/snapshots/[^/]+$", str(folder))
    return found[1].replace("--", "/") if found else None


def cached_config(repository: str) -> Path | None:
    """Find the folder that a hub model's config.json was downloaded to."""
    if not HUB_ID.fullmatch(repository) or len(repository) >= 200:
        return None
    return next(
        (folder for folder in download_folders(repository, "model") if (folder / "config.json").is_file()), None
    )
