"""When pip has replaced a ROCm torch, the packages that came with it say which build it was."""

import msgspec

from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.snapshot import Package
from rocm_doctor.core.machine.torch_family import COMPANIONS, TRITONS, is_device_package, is_sdk
from rocm_doctor.core.tables import Build
from rocm_doctor.core.versions import numbers, rocm_tag, satisfies, series
from rocm_doctor.wheels.choice.listed_builds import PER_FAMILY, PYTORCH, channel_of, home_of


def is_sdk_of(sdk: str, torch: str) -> bool:
    """Tell whether an SDK fits a torch. rocm7.14 takes any 7.14; AMD's tags spell an SDK's plus as a dot."""
    return rocm_tag(torch) in (sdk, series(sdk)) or torch.endswith(f"rocm{sdk.replace('+', '.')}")


class Leftovers(msgspec.Struct, frozen=True):
    case: Case
    device: Package | None  # It bears torch's own version.
    sdk: Package | None
    companions: tuple[Package, ...]
    triton: Package | None

    @property
    def witnesses(self) -> list[Package]:
        return list(filter(None, (self.device, self.sdk, *self.companions, self.triton)))

    @property
    def names(self) -> str:
        return ", ".join(f"{package.name} {package.version}" for package in self.witnesses)

    @property
    def _tagged(self) -> str | None:
        """A version that is tagged as torch's was."""
        tagged = [package.version for package in self.witnesses if rocm_tag(package.version)]
        if self.sdk and not self.device:
            from_pytorch = self.triton and "rocm" in self.triton.name
            alike = (version for version in tagged if is_sdk_of(self.sdk.version, version))
            return next(alike, f"0+rocm{series(self.sdk.version) if from_pytorch else self.sdk.version}")
        return next(iter(tagged), None)

    @property
    def index_url(self) -> str | None:
        tables = self.case.tables
        per_family = tables.channels[PER_FAMILY]
        for family in per_family.families:
            if f"rocm-sdk-libraries-{family.lower()}" in self.case.packages:
                return per_family.url.format(family=family)
        return home_of(tables, self._tagged) if self._tagged else None

    def fit(self, torch: str) -> bool:
        if self.device:
            return torch == self.device.version
        if tagged := self._tagged:
            alike = [package for package in self.companions if rocm_tag(package.version) == rocm_tag(tagged)]
            pins = (n for package in alike for n in self.case.requirements_of(package) if n.name == "torch")
            same_release = (rocm_tag(torch), channel_of(torch)) == (rocm_tag(tagged), channel_of(tagged))
            return same_release and all(satisfies(torch, pin.specifier) for pin in pins)
        row = self.case.tables.companions.get(torch.partition("+")[0])
        return bool(self.triton and row and channel_of(torch) == PYTORCH and row.triton == self.triton.version)

    def distance(self, build: Build) -> int:
        """Score a build: lower for the one that the leftovers more likely came with."""
        if not self.fit(build.torch):
            return len(COMPANIONS) + 1
        return sum(getattr(build.wheel, package.name) != package.version for package in self.companions)


def left_behind(case: Case) -> Leftovers | None:
    torch = case.snapshot.torch
    if torch and torch.backend not in ("cuda", "cpu"):
        return None
    packages = {name: package for name, package in sorted(case.packages.items()) if satisfies(package.version, "")}
    core = packages.get("rocm-sdk-core")
    found = Leftovers(
        case,
        device=next((p for p in packages.values() if p.name.startswith("amd-torch-device-")), None),
        sdk=core if core and numbers(core.version) >= (7,) else None,  # PyPI has a placeholder of that name.
        companions=tuple(p for p in packages.values() if p.name in COMPANIONS and rocm_tag(p.version)),
        triton=next((p for p in packages.values() if p.name in TRITONS and "rocm" in p.name + p.version), None),
    )
    return found if found.witnesses else None


def kept_under(case: Case, build: Build) -> frozenset[str]:
    """Name what is installed and was made for this build, so need be neither removed nor downloaded again."""
    core, former = case.packages.get("rocm-sdk-core"), left_behind(case)
    kept = set(filter(is_sdk, case.packages)) if core and is_sdk_of(core.version, build.torch) else set()
    if former and former.fit(build.torch):
        alike = {name for name, p in case.packages.items() if rocm_tag(p.version) == rocm_tag(build.torch)}
        kept |= {name for name in alike if name in COMPANIONS or is_device_package(name)}
        served = {name.rpartition("-")[2] for name in kept if name.startswith("amd-torchvision-device-")}
        if served and not served.issuperset(gpu.gfx for gpu in case.training_gpus if gpu.gfx):
            kept.discard("torchvision")  # Asking for it again brings this GPU's device package.
    return frozenset(kept)
