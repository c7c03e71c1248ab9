"""Compare rules/data/wheels.toml with what the vendors' indexes list. With --write, bring the table up to date.

    python scripts/wheel_table.py [--write] [URL…]

Without a URL it reads every index of the table, and pytorch.org's root, which lists the builds of all its indexes.
Nothing is deleted: a wheel that has left its index is only reported, since machines still have it installed.
"""

import argparse
import datetime
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import tomlkit

from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.core.tables import Build, Tables
from rocm_doctor.core.versions import numbers
from rocm_doctor.tables.matrix import checked
from rocm_doctor.tables.sets import built_in_content
from rocm_doctor.wheels.choice import listed_builds as listed
from rocm_doctor.wheels.resolving.index_pages import IndexPages

TABLE = Path(__file__).parent.parent / "rules/data/wheels.toml"
PREFIXES = {listed.PYTORCH: "pytorch", listed.MULTI_ARCH: "amd", listed.PER_FAMILY: "family", listed.RADEON: "radeon"}
FIELDS = ("torchvision", "torchaudio", "python")
OLDEST = (2, 1)


def vendor_urls(tables: Tables) -> list[str]:
    root = tables.channels[listed.PYTORCH].url.rpartition("/")[0]
    own = (index.url for index in tables.indexes.values() if index.channel != listed.PER_FAMILY)
    return list(dict.fromkeys([*own, root]))


def read(tables: Tables, pages: IndexPages, url: str) -> list[Build] | None:
    if not (index := pages.locate([TorchIndex(url), TorchIndex(url, flat=True)])):
        return None
    listing = partial(pages.wheels, index)
    released = (v for v in listed.torch_versions(listing) if numbers(v) >= OLDEST and not listed.is_nightly(v))
    return [listed.listed_build(tables, listing, listed.home_of(tables, v), v) for v in released]


def differences(tables: Tables, build: Build) -> Iterator[str]:
    known = tables.build(build.torch)
    if not known:
        yield f"+ {build.torch}: " + ", ".join(f"{name} {getattr(build.wheel, name)}" for name in FIELDS)
        return
    for name in FIELDS:
        if (new := getattr(build.wheel, name)) and new != (old := getattr(known.wheel, name)):
            yield f"~ {build.torch}: {name} {old} -> {new}"


def write(document: tomlkit.TOMLDocument, tables: Tables, build: Build) -> None:
    index = build.index
    rows = (name for name, row in tables.indexes.items() if (row.channel, row.rocm) == (index.channel, index.rocm))
    name = next(rows, f"{PREFIXES[index.channel]}-{index.rocm}")
    source = [f"the index, on {datetime.date.today()}"]
    stated = {"channel": index.channel, "rocm": index.rocm, "url": index.url, "evidence": "measured", "source": source}
    row = document.setdefault("indexes", {}).setdefault(name, stated)
    wheel = tomlkit.inline_table()
    wheel.update(row.get("wheels", {}).get(build.torch, {}))
    wheel.update({field: value for field in (*FIELDS, "glibc") if (value := getattr(build.wheel, field))})
    wheel.update({"evidence": "measured", "source": source})
    row.setdefault("wheels", {})[build.torch] = wheel


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("urls", nargs="*", metavar="URL")
    parser.add_argument("--write", action="store_true")
    parser.add_argument("--table", type=Path, default=TABLE)
    arguments = parser.parse_args()
    document = tomlkit.parse(arguments.table.read_text(encoding="utf-8"))
    tables, pages = checked(built_in_content() | document.unwrap()), IndexPages(os.environ)
    answers = {url: read(tables, pages, url) for url in arguments.urls or vendor_urls(tables)}
    builds = {build.torch: build for found in answers.values() for build in found or ()}
    for build in builds.values():
        if lines := list(differences(tables, build)):
            print(*lines, sep="\n")
            write(document, tables, build)
    for build in tables.builds():
        if answers.get(build.index.url) and build.torch not in builds:
            print(f"- {build.torch}: no longer listed")
    unread = [url for url, found in answers.items() if found is None]
    for url in unread:
        print(f"! {url} could not be read", file=sys.stderr)
    if arguments.write:
        text = tomlkit.dumps(document)
        checked(built_in_content() | tomlkit.parse(text).unwrap())
        arguments.table.write_text(text, encoding="utf-8")
    return int(bool(unread))


if __name__ == "__main__":
    sys.exit(main())
