"""What a torch build may need from its own index, for a file that is written without asking that index."""

from collections.abc import Sequence

from packaging.requirements import Requirement

from rocm_doctor.core.tables import Build

SDK_AS_WHEELS_SINCE = (7, 13)
OLDEST_PYTHON = "3.10"  # Of transformers 5, and of torch from 2.9.


def brought_by(build: Build, requirements: Sequence[str], url: str, targets: Sequence[str]) -> tuple[str, ...]:
    """List names generously: a file only says where they would come from, and one that is not needed does no harm."""
    channel = build.channel
    is_amds = channel.device_extras or channel.families or channel.flat
    names = ["triton-rocm", "pytorch-triton-rocm", *["triton"] * bool(is_amds)]
    if build.rocm >= SDK_AS_WHEELS_SINCE or channel.device_extras or channel.families:
        names += ["rocm", "rocm-bootstrap", "rocm-sdk-core", "rocm-sdk-libraries"]
        names += [f"rocm-sdk-libraries-{family.lower()}" for family in channel.families if f"/{family}" in url]
        served = sorted(targets if channel.device_extras else build.targets)
        names += [f"rocm-sdk-device-{gfx}" for gfx in served if not channel.families]
    for wanted in map(Requirement, requirements):
        for gfx in (extra.removeprefix("device-") for extra in sorted(wanted.extras)):
            # Code that a family of GPUs shares is in a package such as gfx110x or gfx12-0.
            shared = (f"{gfx[:-1]}x", gfx[:-2], f"{gfx[:-2]}-{gfx[-2]}") if len(gfx) == len("gfx1100") else ()
            names += [f"amd-{wanted.name}-device-{part}" for part in (gfx, *(shared if wanted.name == "torch" else ()))]
    return tuple(names)
