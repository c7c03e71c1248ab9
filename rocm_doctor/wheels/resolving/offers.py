"""Ask the torch indexes what exists. The tables say what is known good or bad; an index says what can be had."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.core.tables import Build
from rocm_doctor.core.versions import series
from rocm_doctor.environment.installers import without_login
from rocm_doctor.wheels.choice.leftovers import left_behind
from rocm_doctor.wheels.choice.listed_builds import PER_FAMILY, RADEON, home_of, listed_build, torch_versions
from rocm_doctor.wheels.choice.ranking import is_version, ranked_builds
from rocm_doctor.wheels.resolving.index_faults import IndexFault
from rocm_doctor.wheels.resolving.uv import Uv

MOST_UNKNOWN = 20  # Of one index. A nightly one has thousands.


class Offer(NamedTuple):
    case: Case  # Its tables also hold what the indexes list.
    lacking: frozenset[str]  # The tables' builds that their index was seen not to have for this Python.


def _urls_to_ask(case: Case, wanted: str | None) -> list[str]:
    """List the indexes to ask: that of the best build, each maker's newest, and that of a build that is sought."""
    builds, former = [candidate.build for candidate in ranked_builds(case, index_will_tell=True)], left_behind(case)
    newest = {build.index.channel: build.index.url for build in sorted(builds, key=lambda build: build.rocm)}
    named = home_of(case.tables, wanted) if wanted and "+rocm" in wanted else None
    urls = (builds and builds[0].index.url, *newest.values(), named, former and former.index_url)
    return list(dict.fromkeys(url for url in urls if url))


def _listed(uv: Uv, case: Case, wanted: str | None, url: str) -> list[Build] | None:
    """List an index's builds, or return None when it could not be read whole."""
    tables, python, former = case.tables, series(case.snapshot.python.version), left_behind(case)
    flat = url.startswith(tables.channels[RADEON].url.partition("{")[0])
    if not (index := uv.pages.locate(uv.mirrors.torch_indexes(TorchIndex(url, flat)))):
        return None
    listing = partial(uv.pages.wheels, index)
    runs = {wheel.version for wheel in listing("torch") if wheel.runs_on(python)}
    versions = [version for version in torch_versions(listing) if version in runs]
    known = {build.torch for build in tables.builds()}
    unknown = [version for version in versions if version not in known]
    sought = [v for v in unknown if (wanted and is_version(v, wanted)) or (former and former.fit(v))]
    taken = {*known, *unknown[:MOST_UNKNOWN], *sought[:MOST_UNKNOWN]}
    gpus = sorted({gpu.gfx for gpu in case.training_gpus if gpu.gfx})
    builds = [listed_build(tables, listing, without_login(index.url), v, gpus) for v in versions if v in taken]
    return None if index.url in uv.pages.faults else [_with_python(build, python) for build in builds]


def _with_python(build: Build, python: str) -> Build:
    """A wheel for any Python names none."""
    wheel = replace(build.wheel, python=tuple(dict.fromkeys((*build.wheel.python, python))))
    return replace(build, wheel=wheel, index=replace(build.index, wheels={build.torch: wheel}))


def ask_indexes(uv: Uv, case: Case, wanted: str | None = None) -> Offer:
    mirror = str(uv.mirrors.wheels or uv.mirrors.torch_index or "")
    urls = [mirror] if mirror else _urls_to_ask(case, wanted)
    with ThreadPoolExecutor() as pool:
        answers = dict(zip(urls, pool.map(partial(_listed, uv, case, wanted), urls), strict=True))
    read = {url for url, builds in answers.items() if builds is not None}
    if mirror and wanted and not read and not any(is_version(build.torch, wanted) for build in case.tables.builds()):
        index = uv.mirrors.torch_indexes(TorchIndex(""))[0]  # Nothing else can tell of that build.
        if fault := uv.pages.faults.get(index.url) or uv.pages.refusal(index, ["torch"]):
            raise IndexFault(index.url, fault)
    listed = {build.torch: build.index for builds in answers.values() for build in builds or ()}
    indexes = {
        name: replace(index, wheels={torch: wheel for torch, wheel in index.wheels.items() if torch not in listed})
        for name, index in case.tables.indexes.items()
    }
    asked = (index for index in indexes.values() if read and (mirror or index.url in read))
    lacking = frozenset(torch for index in asked if index.channel != PER_FAMILY for torch in index.wheels)
    return Offer(Case(case.snapshot, replace(case.tables, indexes=indexes | listed), case.goal), lacking)
