"""What a shared library asks of the dynamic loader, and where the loader would look."""

import os
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from rocm_doctor.environment.host import Host

_DEFAULT_FOLDERS = ("/lib/x86_64-linux-gnu", "/usr/lib/x86_64-linux-gnu", "/lib64", "/usr/lib64", "/lib", "/usr/lib")


class Elf(NamedTuple):
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    executable_stack: bool = False
    symbol_versions: tuple[str, ...] = ()


def read_elf(host: Host, path: str, *, symbol_versions: bool = False) -> Elf | None:
    """Read a library's headers; with `symbol_versions`, also those that it needs and defines, as GLIBCXX_3.4.30."""
    file = host.open(path)
    if file is None:
        return None
    from elftools.elf.elffile import ELFFile  # Slow to import, and many checks never get here.

    # $ORIGIN is the folder that the file was opened in, and a link may be opened under either name.
    origins = dict.fromkeys([host.realpath(os.path.dirname(path)), os.path.dirname(host.realpath(path))])
    try:
        with file:
            elf: Any = ELFFile(file)
            segments = {segment["p_type"]: segment for segment in elf.iter_segments()}
            tags = list(segments["PT_DYNAMIC"].iter_tags())
            versions = tuple(_symbol_versions(elf)) if symbol_versions else ()
    except Exception:  # A damaged file fails in pyelftools in more ways than it declares.
        return None

    def folders(kind: str) -> tuple[str, ...]:
        listed = (folder for tag in tags for folder in getattr(tag, kind, "").split(":") if folder)
        filled = (origin.join(re.split(r"\$\{?ORIGIN\}?", folder)) for folder in listed for origin in origins)
        return tuple(dict.fromkeys(map(os.path.normpath, filled)))

    stack = segments.get("PT_GNU_STACK")
    needed = tuple(tag.needed for tag in tags if tag.entry.d_tag == "DT_NEEDED")
    return Elf(needed, folders("rpath"), folders("runpath"), bool(stack and stack["p_flags"] & 1), versions)


def _symbol_versions(elf: Any) -> Iterator[str]:
    for kind in ("SHT_GNU_verneed", "SHT_GNU_verdef"):
        for section in elf.iter_sections(kind):
            for _entry, names in section.iter_versions():
                yield from (name.name for name in names)


def system_library_folders(host: Host, config: str = "/etc/ld.so.conf") -> list[str]:
    folders = []
    for file in [config, *host.glob(f"{config}.d", "*.conf")]:
        folders += re.findall(r"(?m)^[ \t]*(/[^#\s]*)", host.read(file) or "")
    return [*folders, *_DEFAULT_FOLDERS]


def search_order(host: Host, elf: Elf, program: Elf) -> list[tuple[str, str]]:
    """List the folders that the loader searches, each with why. A RUNPATH switches RPATH off, even the program's."""
    variable = [folder for folder in re.split("[:;]", host.env.get("LD_LIBRARY_PATH", "")) if folder]
    stages = {
        "RPATH": () if elf.runpath else (*elf.rpath, *(() if program.runpath else program.rpath)),
        "LD_LIBRARY_PATH": variable,
        "RUNPATH": elf.runpath,
        "system": system_library_folders(host),
    }
    return [(folder, via) for via, folders in stages.items() for folder in folders]


def preloaded(host: Host, program: Elf) -> Iterator[str]:
    """Yield the files of LD_PRELOAD. A name with no slash is searched for, as if the program needed it."""
    for entry in filter(None, re.split("[: ]", host.env.get("LD_PRELOAD", ""))):
        paths = [entry] if "/" in entry else [f"{folder}/{entry}" for folder, _ in search_order(host, program, program)]
        if path := next(filter(host.exists, paths), None):
            yield path
