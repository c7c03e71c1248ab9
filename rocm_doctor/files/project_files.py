"""Find the files of a folder that make up a project."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.torch_family import ROCM_SOURCE

MOST_FILES = 2000
MOST_ENTRIES = 100_000
_NOT_THE_PROJECT = re.compile(r"\..*|node_modules|__pycache__|site-packages|tests?|wandb|checkpoint-\d+|third_party")
_OTHER_PLATFORM = re.compile(r"(?<![a-z])(cuda|cu\d+|nvidia|npu|ascend|xpu|cpu|mac(os)?|mps|tpu|hpu|intel)(?![a-z])")


def project_files(folder: Path) -> tuple[list[Path], list[Path]]:
    """List the files to read, and those for other hardware in a project that has files for AMD's."""
    paths = list(_walk(folder))
    if len(paths) > MOST_FILES:
        raise _too_many(folder)
    names = {path: str(path.relative_to(folder)).lower() for path in paths}
    for_amd = [path for path, name in names.items() if ROCM_SOURCE.search(name) or re.search(r"amd(?!64)", name)]
    others = [path for path in paths if for_amd and path not in for_amd and _OTHER_PLATFORM.search(names[path])]
    return [path for path in paths if path not in others], others


def _walk(folder: Path) -> Iterator[Path]:
    entries = 0
    for parent, folders, names in os.walk(folder):
        if (entries := entries + len(folders) + len(names)) > MOST_ENTRIES:
            raise _too_many(folder)
        is_environment = "pyvenv.cfg" in names or "conda-meta" in folders
        folders[:] = [] if is_environment else sorted(name for name in folders if not _NOT_THE_PROJECT.fullmatch(name))
        for path in (Path(parent, name) for name in sorted(names) if not is_environment and not name.startswith(".")):
            kind = kind_of(path.name)
            if kind == "requirements" and "req" not in f"{path.parent.name}/{path.name}".lower():
                continue
            if kind == "json" and not re.search(
                r"(?<![a-z])(ds|deepspeed|zero|z\d|sft|lora)(?![a-z])", str(path).lower()
            ):
                continue  # Most are data.
            if kind and path.is_file():
                yield path


def _too_many(folder: Path) -> InputError:
    message = _("{path} holds more than {count} files to read. Name the project's own folder, or its files.")
    return InputError(message.format(path=folder, count=MOST_FILES))
