"""Lead Python's file calls, and those of the libraries that save models natively, into the view."""

from __future__ import annotations

import builtins
import contextlib
import functools
import io
import os
import shutil
import threading
from collections.abc import Callable, Iterator
from typing import Any

from .file_view import FileView
from .job_state import job

# What a call does with each of its leading arguments: r reads it, w replaces its content, c changes it, e changes its
# entry in the folder, and - is no path.
_OS = {
    "stat": "r", "lstat": "r", "access": "r", "listdir": "r", "readlink": "r", "statvfs": "r", "listxattr": "r",
    "getxattr": "r", "mkdir": "e", "unlink": "e", "remove": "e", "rmdir": "c", "chmod": "c", "chown": "c", "utime": "c",
    "truncate": "c", "setxattr": "c", "chdir": "c", "rename": "ee", "replace": "ee", "link": "ce", "symlink": "-e",
    "mkfifo": "e",
}  # fmt: skip
NATIVE = {
    "safetensors": {"serialize_file": "-w", "safe_open": "r"},
    "torch": {"save": "-w", "load": "r", "serialization.save": "-w", "serialization.load": "r"},
    "torch.jit": {"save": "-w", "load": "r", "RecursiveScriptModule.save": "-w"},
    "tokenizers": {"Tokenizer.save": "-w", "Tokenizer.from_file": "r"},
    "pyarrow": {"memory_map": "r"},
    "sqlite3": {"connect": "c"},
}
_KEYWORDS = (("path", "src", "file", "filename", "f", "database"), ("dst", "filename", "f", "path"))
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_view = FileView(**job.settings["view"])
_mapping = threading.local()


def _mapped(path: Any, use: str) -> Any:
    if use == "-" or getattr(_mapping, "now", False) or not isinstance(path, (str, bytes, os.PathLike)):
        return path
    name, _mapping.now = os.fsdecode(path), True
    try:
        if use == "r" or not name or name.startswith((":memory:", "file:")):
            place = _view.for_reading(name)
        else:
            place = _view.for_writing(name, follow=use != "e", keep=use != "w")
    finally:
        _mapping.now = False
    return path if place == name else os.fsencode(place) if isinstance(path, bytes) else place


class _Redirected:
    """No function, which would turn into a method where a class keeps it, as the pathlib of Python 3.10 does."""

    def __init__(self, original: Any, uses: str | Callable[..., str]) -> None:
        functools.update_wrapper(self, original, updated=())
        self._original, self._uses = original, uses

    def __reduce__(self) -> Any:
        return functools.partial, (self._original,)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if any(name.endswith("dir_fd") and value is not None for name, value in kwargs.items()):
            return self._original(*args, **kwargs)
        arguments = list(args)
        for at, use in enumerate(self._uses if isinstance(self._uses, str) else self._uses(*args, **kwargs)):
            if at < len(args):
                arguments[at] = _mapped(args[at], use)
            else:
                kwargs.update({name: _mapped(kwargs[name], use) for name in _KEYWORDS[at] if name in kwargs})
        return self._original(*arguments, **kwargs)


def _use_of_open(file: Any = None, mode: Any = "r", *args: Any, **kwargs: Any) -> str:
    return "w" if "w" in mode else "c" if set(mode) & set("ax+") else "r"


def _use_of_os_open(path: Any = None, flags: int = 0, *args: Any, **kwargs: Any) -> str:
    return "w" if flags & os.O_TRUNC else "c" if flags & _WRITING else "r"


class _ViewedEntry:
    """Of a folder in the view, under the name by which it was asked for."""

    def __init__(self, entry: Any, folder: Any) -> None:
        self._entry, self.path = entry, os.path.join(folder, entry.name)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._entry, name)

    def __fspath__(self) -> Any:
        return self.path

    def is_symlink(self) -> bool:
        return os.path.islink(self.path)

    def is_dir(self, *, follow_symlinks: bool = True) -> bool:
        return bool(self._entry.is_dir()) and (follow_symlinks or not self.is_symlink())

    def is_file(self, *, follow_symlinks: bool = True) -> bool:
        return bool(self._entry.is_file()) and (follow_symlinks or not self.is_symlink())


class _Entries(contextlib.AbstractContextManager):  # type: ignore[type-arg]
    def __init__(self, entries: list[_ViewedEntry]) -> None:
        self._entries = iter(entries)

    def __iter__(self) -> Iterator[_ViewedEntry]:
        return self

    def __next__(self) -> _ViewedEntry:
        return next(self._entries)

    def __exit__(self, *error: Any) -> None:
        pass

    close = __exit__


def _scandir(original: Any, path: Any = ".") -> Any:
    place = _mapped(path, "r")
    return original(path) if place is path else _Entries([_ViewedEntry(entry, path) for entry in original(place)])


def _rmtree(original: Any, path: Any, *args: Any, **kwargs: Any) -> Any:
    """It works by descriptors, which say nothing of where they are."""
    return original(_mapped(path, "c"), *args, **kwargs)


def redirect_native(module: Any) -> None:
    for dotted, uses in NATIVE[module.__name__].items():
        *owners, name = dotted.split(".")
        owner = functools.reduce(getattr, owners, module)
        redirected = _Redirected(getattr(owner, name), uses)
        is_method = isinstance(owner, type) and uses.startswith("-")
        setattr(owner, name, functools.partialmethod(redirected) if is_method else redirected)


def install() -> None:
    os.chdir(_mapped(os.getcwd(), "c"))  # A shell script may have left the view by an absolute path.
    for name, uses in {**_OS, "open": _use_of_os_open}.items():
        original = getattr(os, name)
        setattr(os, name, redirected := _Redirected(original, uses))  # type: ignore[arg-type]
        for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            able.update([redirected] * (original in able))
    builtins.open = io.open = _Redirected(io.open, _use_of_open)
    os.scandir = _Redirected(functools.partial(_scandir, os.scandir), "")
    shutil.rmtree = _Redirected(functools.partial(_rmtree, shutil.rmtree), "")  # type: ignore[assignment]
    shutil.rmtree.avoids_symlink_attacks = True
