"""A view of the file system in a scratch folder, in which a job may write without changing anything.

It starts as a folder of links to the real top-level entries. Before a write, each link on the way becomes a folder of
links, and the last one a copy. So deleting removes only a link. The doctor and the job share this code.
"""

from __future__ import annotations

import fcntl
import os
import shutil
from collections import deque
from collections.abc import Sequence

MOST_ENTRIES = 5000
LARGEST_COPY, MOST_COPIED = 4 << 20, 128 << 20
_MOST_LINKS = 40


def within(path: str, folders: Sequence[str]) -> bool:
    return any(path == folder or path.startswith(folder.rstrip("/") + "/") for folder in folders)


class FileView:
    def __init__(self, root: str, open_to_writes: Sequence[str], shielded: Sequence[str]) -> None:
        """`shielded` are exceptions within the folders that are open to writes."""
        self.root, self._open, self._shielded = root, open_to_writes, shielded

    def _is_open(self, path: str) -> bool:
        return within(path, self._open) and not within(path, [self.root, *self._shielded])

    def _stands_for(self, place: str) -> str | None:
        """The real entry, if this is a link out of the view."""
        target = os.readlink(place) if os.path.islink(place) else ""
        return target if target.startswith("/") and not within(target, [self.root]) else None

    def _parts(self, path: str) -> deque[str]:
        return deque(filter(None, (path[len(self.root) :] if within(path, [self.root]) else path).split("/")))

    def fill(self, place: str, real: str) -> None:
        os.mkdir(place)
        for entry in os.scandir(real):  # The user's own links lead on within the view.
            target = self.root + os.path.realpath(entry.path) if entry.is_symlink() else entry.path
            os.symlink(target, os.path.join(place, entry.name))

    def _open_up(self, place: str, keep: bool) -> None:
        with open(self.root + ".lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)  # Every rank makes the output folder at the same moment.
            real, spare = self._stands_for(place), self.root + ".spare"
            if real and os.path.isdir(real):
                self.fill(spare, real)
                os.unlink(place)
                os.rename(spare, place)
            elif real and os.path.isfile(real):
                shutil.copy2(real, spare) if keep else open(spare, "w").close()
                os.rename(spare, place)

    def for_reading(self, path: str) -> str:
        """A relative path needs nothing, since the working folder is in the view."""
        if not path.startswith("/") or within(path, [self.root]) or self._is_open(normal := os.path.normpath(path)):
            return path
        place = self.root
        for part in self._parts(normal):
            place += "/" + part
            if self._stands_for(place) == place[len(self.root) :]:
                return path
        return place

    def for_writing(self, path: str, *, follow: bool = True, keep: bool = True) -> str:
        """Without `follow` it is the entry itself that changes. Without `keep` its content is about to be replaced."""
        absolute = os.path.abspath(path)
        if self._is_open(absolute):
            return path
        place, parts, links = self.root, self._parts(absolute), 0
        while parts:
            place += "/" + parts.popleft()
            real = self._stands_for(place)
            if not (os.path.islink(place) and (parts or follow or (real and os.path.isdir(real)))):
                continue
            if real:
                if self._is_open(beyond := os.path.join(real, *parts)):
                    return beyond
                self._open_up(place, keep or bool(parts))
            elif (links := links + 1) < _MOST_LINKS:
                target = os.path.normpath(os.path.join(os.path.dirname(place), os.readlink(place)))
                place, parts = self.root, self._parts(target) + parts
        return place

    def working_folder(self, folder: str) -> str:
        """With copies of its small files, so that any program can write there by a relative path."""
        top = self.for_writing(folder)
        queue, entries, copied = deque([top]), 0, 0
        while queue and entries < MOST_ENTRIES:
            for entry in list(os.scandir(queue.popleft()))[: MOST_ENTRIES - entries]:
                entries, real = entries + 1, self._stands_for(entry.path)
                if not real or self._is_open(real) or not os.access(real, os.R_OK):
                    continue
                if entry.is_file() and entry.stat().st_size <= min(LARGEST_COPY, MOST_COPIED - copied):
                    copied += entry.stat().st_size
                    self._open_up(entry.path, True)
                elif entry.is_dir() and not entry.name.startswith(".") and _is_modest(real):
                    self._open_up(entry.path, True)
                    queue.append(entry.path)
        return top


def _is_modest(folder: str) -> bool:
    names = os.listdir(folder)
    return len(names) < MOST_ENTRIES // 5 and not {"pyvenv.cfg", "conda-meta"}.intersection(names)
