"""Copies of a package that hide one another, and what the machine would be if a hidden one were in effect."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from rocm_doctor.core.machine.snapshot import Package, Snapshot

# Their code is looked for even where no record announces it, and its version is read from the code.
STACK = (
    "torch", "torchvision", "torchaudio", "triton", "transformers", "huggingface-hub", "tokenizers", "peft", "trl",
    "datasets", "accelerate", "bitsandbytes", "numpy",
)  # fmt: skip


def in_effect(packages: Sequence[Package]) -> dict[str, Package]:
    """Map each name to its first copy whose code is there."""
    return {package.name: package for package in reversed(packages) if package.is_there}


def are_rivals(one: Package, other: Package) -> bool:
    """Whether one hides the other. Packages of two names do, if they are imported as one module."""
    return one.name == other.name or bool(one.module and one.module == other.module and one.folder != other.folder)


def in_the_way(packages: Sequence[Package], wanted: Package) -> list[Package]:
    """The copies that hide `wanted`, and the records without code that pip would read in place of its own."""
    covers = [copy for copy in packages[: packages.index(wanted)] if are_rivals(copy, wanted)]
    dead = (copy for copy in packages if copy.name == wanted.name and not copy.is_there)
    return covers + [copy for copy in dead if copy.location == wanted.location or _is_read_first(copy, wanted)]


def _is_read_first(record: Package, wanted: Package) -> bool:
    before = record.in_front or not wanted.is_removable or (record.layer, wanted.layer) == ("own", "user")
    return record.is_removable and before and not wanted.in_front


def can_be_uncovered(packages: Sequence[Package], copy: Package) -> bool:
    """Whether it is hidden by nothing that must stay. Only a torch is known for what it is without a record."""
    if copy.state != "hidden" or not (copy.info or copy.name == "torch"):
        return False
    covers = (cover for cover in in_the_way(packages, copy) if cover.is_there)
    return all((cover.is_removable or cover.pythonpath) and cover.folder != copy.folder for cover in covers)


def along_with(packages: Sequence[Package], cleared: Iterable[Package]) -> list[Package]:
    """List these copies, and all others that leave the import path with their entries of PYTHONPATH."""
    cleared = list(cleared)
    entries = {copy.pythonpath for copy in cleared} - {None}
    return [copy for copy in packages if copy in cleared or (copy.pythonpath in entries and copy.layer == "other")]


def using(snapshot: Snapshot, wanted: Sequence[Package]) -> Snapshot:
    """The static facts as they would be without what is in the way of these copies."""
    gone = along_with(snapshot.packages, (copy for one in wanted for copy in in_the_way(snapshot.packages, one)))
    packages = [replace(p, state="imported") if p in wanted else p for p in snapshot.packages if p not in gone]
    torch, effective = snapshot.torch, in_effect(packages)
    if "torch" in effective:
        path = f"{effective['torch'].folder}/torch"
        torch = next((hidden for hidden in snapshot.hidden_torches if hidden.path == path), torch)
    extensions = (
        extension
        for extension in (*snapshot.extensions, *snapshot.hidden_extensions)
        if extension.name in effective and extension.location in ("", effective[extension.name].location)
    )
    return replace(snapshot, packages=tuple(packages), torch=torch, extensions=tuple(extensions), live=None)
