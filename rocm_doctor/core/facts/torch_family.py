"""The packages that belong to one torch build, and must come from its index."""

import re

COMPANIONS = ("torchvision", "torchaudio")
TRITONS = frozenset({"triton", "triton-rocm", "pytorch-triton", "pytorch-triton-rocm"})

_ROCM_RUNTIME = re.compile(r"rocm|rocm-(sdk-.+|bootstrap|profiler)|amd-torch(vision|audio)?-device-.+")
_CUDA_RUNTIME = re.compile(
    r"nvidia-(cublas|cuda|cudnn|cufft|cufile|curand|cusolver|cusparse|nccl|nvjitlink|nvshmem|nvtx).*"
    r"|cuda-(bindings|pathfinder|toolkit)"
)


def in_family(name: str) -> bool:
    return name == "torch" or name in COMPANIONS or name in TRITONS or bool(_ROCM_RUNTIME.fullmatch(name))


def is_runtime(name: str) -> bool:
    """A GPU library that a torch wheel brings along."""
    return bool(_ROCM_RUNTIME.fullmatch(name) or _CUDA_RUNTIME.fullmatch(name))
