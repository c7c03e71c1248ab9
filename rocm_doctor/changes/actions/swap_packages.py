"""Replace, add and remove packages: everything is downloaded first, then swapped in."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.utils import canonicalize_version

from rocm_doctor.changes.action import Moves
from rocm_doctor.changes.journal import PackageChange
from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.facts.snapshot import Package
from rocm_doctor.core.facts.torch_family import in_family
from rocm_doctor.core.i18n import _
from rocm_doctor.environment.distributions import RECORD_ENDINGS, Distribution, owned_entries
from rocm_doctor.environment.environment import Environment, same_folder
from rocm_doctor.environment.trees import is_folder


@dataclass(frozen=True)
class SwapPackages:
    changes: Sequence[PackageChange]
    download: Callable[[Path], None]  # Installs the arriving packages under a prefix.

    def stage(self, environment: Environment, stage: Path) -> Moves:
        (stage / "lib").mkdir()
        (stage / "lib64").symlink_to("lib")
        self.download(stage)
        installed = environment.packages()
        leaving = [package for package in installed if self._removes(environment, package)]
        old = owned_entries(
            [Distribution.of(environment, package) for package in leaving],
            [Distribution.of(environment, package) for package in installed if package not in leaving],
        )
        new = dict(_placements(environment, stage, set(old)))
        self._refuse_to_touch_torch(environment, [*old, *new])
        # The user's own site, or a second one of a system interpreter.
        return Moves(old, new, outside=[Path(p.location).parents[2] for p in leaving if not _is_own(environment, p)])

    def failure(self, environment: Environment) -> str | None:
        in_effect = {package.name: package.version for package in reversed(environment.packages())}
        for change in self.changes:
            found = in_effect.get(change.name)
            if change.new and canonicalize_version(found or "") != canonicalize_version(change.new):
                message = _("{name} {version} was installed, but this Python finds {found}.")
                return message.format(name=change.name, version=change.new, found=found or _("none"))
        return None

    def _removes(self, environment: Environment, package: Package) -> bool:
        """A copy elsewhere stays, shadowed by the new one. Only the user's own site can come first and has to go."""
        change = next((change for change in self.changes if change.name == package.name), None)
        if not change or environment.installs_to(package.location):
            return bool(change)
        in_user_site = same_folder(package.location, environment.python.user_site)
        return in_user_site and not (change.new and would_be_shadowed(environment, package))

    def _refuse_to_touch_torch(self, environment: Environment, paths: Collection[Path]) -> None:
        torch = environment.python.torch_path
        if torch and not any(in_family(change.name) for change in self.changes):
            folder = os.path.realpath(torch)
            if any(Path(os.path.realpath(path)).is_relative_to(folder) for path in paths):
                raise DoctorError(_("Refusing a plan that touches the installed torch."))


def _is_own(environment: Environment, package: Package) -> bool:
    return same_folder(package.location, environment.python.site_packages)


def would_be_shadowed(environment: Environment, package: Package) -> bool:
    """Whether a copy in the environment's own site-packages would come before it."""
    python = environment.python
    first = next((p for p in python.paths if same_folder(p, python.site_packages) or p == package.location), "")
    return first != package.location


def _placements(environment: Environment, stage: Path, leaving: Collection[Path]) -> Iterator[tuple[Path, Path]]:
    """Destination and source for all that is staged. uv lays it out as a venv; the interpreter says where it goes."""
    sites = set(stage.glob("lib/*/*-packages")) | set(stage.glob("local/lib/*/*-packages"))

    def within_site(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
        """A folder that stays is merged into, and so is a namespace, which other packages may come to share."""
        stays = destination.is_dir() and not any(path in leaving for path in (destination, *destination.parents))
        namespace = source.parent in sites and not (source / "__init__.py").exists()
        if is_folder(source) and (stays or (namespace and not source.name.endswith(RECORD_ENDINGS))):
            for child in sorted(source.iterdir()):
                yield from within_site(child, destination / child.name)
        else:
            yield destination, source

    def beside_site(source: Path, destination: Path) -> Iterator[tuple[Path, Path]]:
        if source in sites:
            for child in sorted(source.iterdir()):
                yield from within_site(child, environment.site / child.name)
        elif is_folder(source):
            for child in sorted(source.iterdir()):
                yield from beside_site(child, destination / child.name)
        else:
            yield destination, source

    for top in sorted(stage.iterdir()):
        if top.name not in ("lib64", ".lock"):
            yield from beside_site(top, environment.scripts if top.name == "bin" else environment.data / top.name)
