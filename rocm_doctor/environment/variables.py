"""The environment variables that matter to the stack. No others are recorded: they may hold secrets."""

from collections.abc import Mapping

from rocm_doctor.core.machine.devices import MASKS, OVERRIDE

Variables = Mapping[str, str | None]  # None unsets.
UV_CONSTRAINT = "UV_CONSTRAINT"

_RECORDED = {
    *MASKS, "ACCELERATE_MIXED_PRECISION", "BNB_CUDA_VERSION", "BNB_ROCM_VERSION", "CUDA_HOME", "GLIBC_TUNABLES",
    "DISABLE_ADDMM_CUDA_LT",
    "GPU_DEVICE_ORDINAL", "HSA_ENABLE_DXG_DETECTION", "HSA_ENABLE_IPC_MODE_LEGACY", "HSA_ENABLE_SDMA",
    "LD_LIBRARY_PATH", "LD_PRELOAD", "MIOPEN_CUSTOM_CACHE_DIR", "MIOPEN_USER_DB_PATH", "PYTHONPATH",
    "PYTORCH_ALLOC_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_HIP_ALLOC_CONF", "PYTORCH_ROCM_ARCH",
    "ROCBLAS_USE_HIPBLASLT", "ROCM_HOME", "ROCM_PATH", "TORCH_BLAS_PREFER_CUBLASLT", "TORCH_BLAS_PREFER_HIPBLASLT",
    "TORCH_ROCM_AOTRITON_ENABLE_EXPERIMENTAL", "USE_ROCM", "AMD_SERIALIZE_KERNEL", "GPU_MAX_HW_QUEUES", "HSA_USE_SVM",
    "NCCL_P2P_DISABLE", "PYTORCH_NO_CUDA_MEMORY_CACHING", "PYTORCH_NO_HIP_MEMORY_CACHING", "PYTORCH_TUNABLEOP_ENABLED",
    "TORCH_ROCM_FA_PREFER_CK", "HSA_NO_SCRATCH_RECLAIM", "NCCL_PROTO", "ROCBLAS_TENSILE_LIBPATH",
    "ROCPROFILER_REGISTER_ENABLED", "USE_HUB_KERNELS",
}  # fmt: skip


def matters(name: str) -> bool:
    return name in _RECORDED or name.startswith(OVERRIDE)


def with_variables(env: Mapping[str, str], variables: Variables) -> dict[str, str]:
    return {name: value for name, value in {**env, **variables}.items() if value is not None}
