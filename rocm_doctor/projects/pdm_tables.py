"""Merge pins into a project of PDM's. It searches all its sources, and an exact local version is on one of them."""

from typing import Any

from rocm_doctor.core.machine.torch_family import TorchIndex, is_torch_index
from rocm_doctor.core.secrets.names import HIDDEN
from rocm_doctor.projects.pins import SECRET_MIRROR, SECRET_URL, WHEELS, Pins
from rocm_doctor.projects.revision import revise
from rocm_doctor.projects.toml_edits import (
    PACKED,
    apply,
    array_at,
    extend,
    found_at,
    put_named,
    remove_where,
    requirement_arrays,
    table_at,
    texts_of,
    with_index_name,
)


def merge_for_pdm(document: Any, pins: Pins) -> None:
    pdm = found_at(document, "tool", "pdm")
    sources = found_at(pdm, "source") or ()
    pins = with_index_name(pins, sources, {old.get("name"): old.get("include_packages", ()) for old in sources})
    arrays = requirement_arrays(document, *(found_at(pdm, "dev-dependencies") or {}).values())
    for revision, array in zip(revise(pins, list(map(texts_of, arrays)), one_torch=True), arrays, strict=True):
        apply(revision, array)
    resolution = found_at(pdm, "resolution")
    remove_where(resolution, "excludes", lambda name: name in pins.for_rocm)
    for name in set(found_at(resolution, "overrides") or ()) & set(pins.for_rocm):
        del resolution["overrides"][name]
    if pins.exclude:
        extend(array_at(table_at(document, "tool", "pdm", "resolution"), "excludes"), pins.exclude)
    wanted = _sources(document, pins)
    if "torch" in pins.for_rocm:
        names = [source["name"] for source in wanted]
        remove_where(pdm, "source", lambda old: old.get("name") not in names and _serves_torch(old))
    for source in wanted:
        put_named(table_at(document, "tool", "pdm"), "source", source)


def _serves_torch(source: Any) -> bool:
    is_own = source.get("name") != PACKED
    return is_own and (is_torch_index(source.get("url", "")) or "torch" in source.get("include_packages", ()))


def _sources(document: Any, pins: Pins) -> list[dict[str, Any]]:
    sources: list[dict[str, Any]] = []
    has_default = any(old.get("name") == "pypi" for old in found_at(document, "tool", "pdm", "source") or ())
    if pins.mirror and not has_default:
        url = TorchIndex(pins.mirror).public.url
        sources.append({"name": "pypi", "url": f"${{{SECRET_MIRROR}}}" if HIDDEN in url else url})
    for index, name in pins.indexes.items():
        url = f"${{{SECRET_URL}}}" + "/../" * (index != pins.index) if HIDDEN in index.url else index.url
        sources.append({"name": name, "url": url} | ({"type": "find_links"} if index.flat else {}))
    if pins.files:
        by_hatch = "hatchling" in str(found_at(document, "build-system", "build-backend"))
        root = "{root:uri}" if by_hatch else "file:///${PROJECT_ROOT}"
        untagged = [name for name in pins.files if "+" not in pins.for_rocm[name]]  # PyPI may have that very version.
        only_here = {"include_packages": untagged} if untagged else {}
        sources.append({"name": PACKED, "url": f"{root}/{WHEELS}", "type": "find_links", **only_here})
    return sources
