"""Rules that judge a machine and its interpreter."""

from rocm_doctor.rules.base import Rule
from rocm_doctor.rules.machine import (
    bitsandbytes_rules,
    driver_rules,
    extension_rules,
    gpu_rules,
    guard_rules,
    kernel_rules,
    live_rules,
    package_rules,
    resource_rules,
    runtime_rules,
    torch_rules,
    trap_rules,
)

AREAS = (
    gpu_rules,
    driver_rules,
    runtime_rules,
    torch_rules,
    kernel_rules,
    extension_rules,
    package_rules,
    bitsandbytes_rules,
    live_rules,
    resource_rules,
    trap_rules,
    guard_rules,
)
RULES = tuple(value for area in AREAS for value in vars(area).values() if isinstance(value, Rule))
