"""Find what is on disk already: models and data sets in the hubs' caches, and the splits in a data folder."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _

Kind = Literal["model", "dataset"]
FORMATS = {".jsonl": "json", ".ndjson": "json", ".json": "json", ".csv": "csv", ".tsv": "csv", ".parquet": "parquet"}


class _Index(msgspec.Struct):
    weight_map: dict[str, str]


def _snapshots(folder: Path) -> list[Path]:
    return sorted(folder.glob("snapshots/*"), key=lambda snapshot: snapshot.lstat().st_mtime, reverse=True)


def _downloads(repository: str, kind: Kind) -> Iterator[Path]:
    env, dashed = os.environ, repository.replace("/", "--")
    home = env.get("HF_HOME") or f"{env.get('XDG_CACHE_HOME') or '~/.cache'}/huggingface"
    hub = Path(env.get("HF_HUB_CACHE") or env.get("HUGGINGFACE_HUB_CACHE") or f"{home}/hub").expanduser()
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
    """An interrupted download leaves the small files and lacks a large one."""
    try:
        index = folder / "model.safetensors.index.json"
        weights = msgspec.json.decode(index.read_bytes(), type=_Index).weight_map.values() if index.exists() else ()
        needed = {"config.json", "tokenizer_config.json", *(weights or ["model.safetensors"])}
        has_vocabulary = any(folder.glob("tokenizer.*")) or any(folder.glob("vocab.*"))
        return has_vocabulary and all((folder / name).is_file() for name in needed)
    except (OSError, msgspec.MsgspecError):
        return False


def downloaded_model(repository: str) -> Path | None:
    return next(filter(is_whole_model, _downloads(repository, "model")), None)


def cached_config(repository: str) -> Path | None:
    return next((folder for folder in _downloads(repository, "model") if (folder / "config.json").is_file()), None)


def downloaded_data(*repositories: str | None) -> Path | None:
    folders = (folder for name in repositories if name for folder in _downloads(name, "dataset"))
    return next((folder for folder in folders if _split_file(folder, "train")), None)


def _split_file(folder: Path, *splits: str, depth: str = "*/") -> Path | None:
    """The first shard of the first of these splits, here or one folder down."""
    for split in splits:
        for pattern in (f"{split}*", f"{depth}{split}*"):
            for file in sorted(folder.glob(pattern)):
                if file.suffix.lower() in FORMATS and os.path.isfile(file):
                    return file
    return None


def data_files(path: Path) -> tuple[Path, Path | None]:
    """The file to train on, and the one to judge by where a folder has it."""
    if path.is_dir():
        if not (train := _split_file(path, "train")):
            raise InputError(_("{folder} holds no train.jsonl, train.csv or train.parquet.").format(folder=path))
        return train, _split_file(train.parent, "test", "val", "dev", depth="")
    if not path.is_file():
        raise InputError(_("There is no data file at {path}.").format(path=path))
    if path.suffix.lower() not in FORMATS:
        raise InputError(_("{path} must be a .jsonl, .json, .csv, .tsv or .parquet file.").format(path=path))
    return path, None
