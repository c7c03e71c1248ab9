"""Which files hold the rows: one file, the splits of a folder, or what LLaMA-Factory's dataset_info.json names."""

import os
import re
from pathlib import Path
from typing import NamedTuple

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import MIB, size
from rocm_doctor.models.hub_caches import download_folders
from rocm_doctor.rows.layouts import Naming
from rocm_doctor.rows.text_files import open_text

SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".txt", ".parquet")
MAX_BYTES = 512 * MIB
REGISTRY = "dataset_info.json"
# LLaMA-Factory's names for the roles, and its defaults.
_ROLES = {"query": "context", "response": "completion"}
_DEFAULTS = {
    "alpaca": {"prompt": "instruction", "query": "input", "response": "output"},
    "sharegpt": {"messages": "conversations"},
}


class Source(NamedTuple):
    file: Path
    naming: Naming
    held_out: bool = False


class Sources(NamedTuple):
    read: list[Source]
    unread: list[Path]


class _Entry(msgspec.Struct):
    file_name: str
    formatting: str = "alpaca"
    ranking: bool = False
    columns: dict[str, str | None] = {}
    tags: dict[str, str] = {}


def _data_files(folder: Path, pattern: str = "*") -> list[Path]:
    files = (file for file in sorted(folder.glob(pattern)) if file.suffix.lower() in SUFFIXES and os.path.isfile(file))
    return [file for file in files if file.name != REGISTRY]


def split_files(folder: Path, *splits: str, depth: str = "*/") -> list[Path]:
    """The shards of the first of these splits, here or one folder down."""
    for pattern in (f"{down}{split}*" for split in splits for down in ("", depth)):
        if files := sorted(_data_files(folder, pattern), key=lambda file: (file.parent, file.stem)):
            return [file for file in files if re.sub(r"\d", "", str(file)) == re.sub(r"\d", "", str(files[0]))]
    return []


def _registered(registry: Path, names: list[str]) -> list[Source]:
    try:
        with open_text(registry, None) as text:
            entries = msgspec.json.decode(text.read(MAX_BYTES), type=dict[str, object])
        local = [name for name, entry in entries.items() if isinstance(entry, dict) and "file_name" in entry]
        names = names or (local if len(local) == 1 else [])
        if not names or set(names) - set(local):
            message = _("Choose among the data sets whose files {file} names, with --dataset: {names}.")
            raise InputError(message.format(file=registry, names=", ".join(local) or "-"))
        chosen = {name: msgspec.convert(entries[name], _Entry) for name in names}
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise InputError(_("Cannot read {file}: {reason}").format(file=registry, reason=error)) from error
    found = []
    for name, entry in chosen.items():
        if entry.ranking or "kto_tag" in entry.columns or entry.formatting not in _DEFAULTS:
            message = _("{name} is not for supervised training in the alpaca or sharegpt format.")
            raise InputError(message.format(name=name))
        named = _DEFAULTS[entry.formatting] | entry.columns
        roles = {_ROLES.get(role, role): [column] if column else [] for role, column in named.items()}
        naming, path = Naming({"system": [], "history": []} | roles, entry.tags), registry.parent / entry.file_name
        found += [Source(file, naming) for file in (_data_files(path) if path.is_dir() else [path])]
    return found


def _listed(path: Path, columns: str | None, dataset: str | None) -> Sources:
    naming, names = Naming.from_option(columns), [name.strip() for name in (dataset or "").split(",") if name.strip()]
    if path.is_dir() and not names and (train := split_files(path, "train")):
        test = split_files(train[0].parent, "test", "val", "dev", depth="")
        read = [*(Source(file, naming, True) for file in test), *(Source(file, naming) for file in train)]
        return Sources(read, [file for file in _data_files(train[0].parent) if file not in train + test])
    registry = path / REGISTRY if path.is_dir() else path
    if registry.name == REGISTRY and registry.is_file():
        if columns:
            raise InputError(_("{file} names the columns itself, so --columns does not apply.").format(file=registry))
        return Sources(_registered(registry, names), [])
    if names:
        raise InputError(_("--dataset needs --data to be a dataset_info.json, or its folder."))
    if path.is_dir():
        raise InputError(_("{folder} holds no train.jsonl, train.csv or train.parquet.").format(folder=path))
    return Sources([Source(path, naming)], [])


def find_sources(path: Path, columns: str | None = None, dataset: str | None = None) -> Sources:
    """The shards that would take the total past the limit are not read."""
    listed, kept, total = _listed(path, columns, dataset), list[Source](), 0
    if not listed.read:
        raise InputError(_("There is no data file at {path}.").format(path=path))
    for source in listed.read:
        if not source.file.is_file():
            raise InputError(_("There is no data file at {path}.").format(path=source.file))
        if source.file.suffix.lower() not in SUFFIXES:
            message = _("{path} must be a .jsonl, .json, .csv, .tsv, .txt or .parquet file. Save a spreadsheet as CSV.")
            raise InputError(message.format(path=source.file))
        if (length := source.file.stat().st_size) > MAX_BYTES:
            message = _("{file} is larger than {limit}. A smoke run needs only a few thousand rows of it.")
            raise InputError(message.format(file=source.file, limit=size(MAX_BYTES)))
        if not length:
            raise InputError(_("{file} is empty.").format(file=source.file))
        if (total := total + length) <= MAX_BYTES or all(other.held_out != source.held_out for other in kept):
            kept.append(source)
        else:
            listed.unread.append(source.file)
    return Sources(sorted(kept, key=lambda source: source.held_out), listed.unread)


def downloaded_data(*repositories: str | None) -> Path | None:
    folders = (folder for name in repositories if name for folder in download_folders(name, "dataset"))
    return next((folder for folder in folders if split_files(folder, "train")), None)
