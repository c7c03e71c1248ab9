"""Every rule. A new one is found by being defined in one of these modules."""

from rocm_doctor.rules import (
    bitsandbytes,
    driver,
    extensions,
    gpu,
    guard,
    kernels,
    live,
    packages,
    resources,
    runtime,
    torch_build,
    traps,
)
from rocm_doctor.rules.base import Rule

AREAS = (gpu, driver, runtime, torch_build, kernels, extensions, packages, bitsandbytes, live, resources, traps, guard)
RULES = tuple(value for area in AREAS for value in vars(area).values() if isinstance(value, Rule))
