"""The temporary folder that takes a contained job's writes.

Each numbered layer in it has the file `folder`, which names the real folder that it stands for, and the folder `upper`.
"""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path


def within(path: str, folder: str) -> bool:
    return path == folder or path.startswith(folder.rstrip("/") + "/")


def remove(top: str) -> None:
    """Delete a folder, with those in it that the job or the kernel has closed. No link is followed."""
    for folder, inner, _files in os.walk(top):
        for path in (os.path.join(folder, name) for name in inner):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(top, ignore_errors=True)


@contextlib.contextmanager
def temporary_layers(disk: str) -> Iterator[str]:
    layers = os.path.realpath(tempfile.mkdtemp(prefix="rd-", dir=disk))
    try:
        yield layers
    finally:
        remove(layers)


def new_layer(layers: Path, number: int, real: str) -> Path:
    (layer := layers / str(number)).mkdir()
    (layer / "folder").write_bytes(os.fsencode(real))
    return layer


def _is_new(place: str, real: str) -> bool:
    made = os.lstat(place)
    if not os.path.lexists(real):
        # A copy has a link to each thing around it, and another process may have removed that since.
        return stat.S_ISREG(made.st_mode) or (stat.S_ISLNK(made.st_mode) and os.readlink(place) != real)
    return stat.S_ISREG(made.st_mode) and made.st_mtime_ns != os.lstat(real).st_mtime_ns


def written_files(layers: str) -> dict[str, str]:
    """Map the real path of each file that the job made or changed to its place in the layers."""
    found = {}
    for layer in Path(layers).glob("[0-9]*"):
        top, upper = os.fsdecode((layer / "folder").read_bytes()), str(layer / "upper")
        for folder, _inner, files in os.walk(upper):
            for place in (os.path.join(folder, name) for name in files):
                with contextlib.suppress(OSError):
                    if _is_new(place, real := os.path.join(top, place[len(upper) + 1 :])):
                        found[real] = place
    return found
