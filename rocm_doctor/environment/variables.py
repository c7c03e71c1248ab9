"""The environment variables that matter. Only those of the stack are recorded: others may hold secrets."""

from collections.abc import Mapping
from itertools import chain

from rocm_doctor.core.machine.case import ALLOCATOR_VARIABLES, HIPBLASLT_SWITCHES
from rocm_doctor.core.machine.devices import MASKS, OVERRIDE

Variables = Mapping[str, str | None]  # None unsets.
UV_CONSTRAINT = "UV_CONSTRAINT"
UV_INDEXES = ("UV_INDEX", "UV_EXTRA_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")

# Tutorials have users set these. Each group is unset together, since its members stand in for one another.
TUNING = (
    ALLOCATOR_VARIABLES,
    ("PYTORCH_TUNABLEOP_ENABLED",),
    ("TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL",),
    ("TORCH_ROCM_FA_PREFER_CK",),
    HIPBLASLT_SWITCHES,
    ("HSA_ENABLE_SDMA",),
    ("HSA_ENABLE_IPC_MODE_LEGACY",),
    ("GPU_MAX_HW_QUEUES",),
)
_RECORDED = {
    *MASKS, *chain(*TUNING),
    "ACCELERATE_MIXED_PRECISION", "AMD_SERIALIZE_KERNEL", "BNB_CUDA_VERSION", "BNB_ROCM_VERSION", "CUDA_HOME",
    "DISABLE_ADDMM_CUDA_LT", "GLIBC_TUNABLES", "GPU_DEVICE_ORDINAL", "HSA_ENABLE_DXG_DETECTION",
    "HSA_NO_SCRATCH_RECLAIM", "HSA_USE_SVM", "LD_LIBRARY_PATH", "LD_PRELOAD", "MIOPEN_CUSTOM_CACHE_DIR",
    "MIOPEN_USER_DB_PATH", "NCCL_P2P_DISABLE", "NCCL_PROTO", "PYTHONPATH", "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "PYTORCH_NO_HIP_MEMORY_CACHING", "PYTORCH_ROCM_ARCH", "ROCBLAS_TENSILE_LIBPATH", "ROCM_HOME", "ROCM_PATH",
    "ROCPROFILER_REGISTER_ENABLED", "USE_HUB_KERNELS", "USE_ROCM",
}  # fmt: skip


def matters(name: str) -> bool:
    return name in _RECORDED or name.startswith(OVERRIDE)


def with_variables(env: Mapping[str, str], variables: Variables) -> dict[str, str]:
    return {name: value for name, value in {**env, **variables}.items() if value is not None}
