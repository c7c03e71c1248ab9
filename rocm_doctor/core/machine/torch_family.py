"""The packages that belong to one torch build, and must come from its index."""

import re
from urllib.parse import unquote

import msgspec

from rocm_doctor.core.redaction import hide_secrets
from rocm_doctor.core.secrets.names import HIDDEN

COMPANIONS = ("torchvision", "torchaudio")
TRITONS = frozenset({"triton", "triton-rocm", "pytorch-triton", "pytorch-triton-rocm"})
ROCM_SOURCE = re.compile(r"rocm|amd\.com|radeon|gfx\d|therock", re.IGNORECASE)
NEED_TORCH = (
    "accelerate", "axolotl", "bitsandbytes", "deepspeed", "llamafactory", "ms-swift", "peft", "sentence-transformers",
    "timm", "trl", "unsloth",
)  # fmt: skip

_ROCM_RUNTIME = re.compile(r"rocm|rocm-(sdk-.+|bootstrap|profiler)|amd-torch(vision|audio)?-device-.+")
_CUDA_RUNTIME = re.compile(
    r"nvidia-(cublas|cuda|cudnn|cufft|cufile|curand|cusolver|cusparse|nccl|nvjitlink|nvshmem|nvtx).*"
    r"|cuda-(bindings|pathfinder|toolkit)"
)
_TORCH_INDEX = re.compile(
    r"download\.pytorch\.org|repo\.radeon\.com|(repo|rocm\.\w+)\.amd\.com"
    r"|/(whl|pytorch[\w-]*)/(nightly/|test/)?(cu\d+|cpu|xpu)/?$|/rocm-?(rel-)?[\d.]+/?(#.*)?$"
)


class TorchIndex(msgspec.Struct, frozen=True):
    url: str
    flat: bool = False  # A page or folder of files, as for --find-links.
    triton: "TorchIndex | None" = None  # Where a mirror keeps Triton, if not with torch.

    def source_of(self, name: str) -> "TorchIndex":
        return self.triton if self.triton and name in TRITONS else self

    def named(self, name: str) -> "dict[TorchIndex, str]":
        """Give the index this name in a project's file, and Triton's index one beside it."""
        return {self: name} | ({self.triton: f"{name}-triton"} if self.triton else {})

    @property
    def public(self) -> "TorchIndex":
        """Return the index as a file may name it: without its login, and with each value of its query hidden."""
        address, mark, query = re.sub(r"(?<=://)[^/]*@", "", self.url).partition("?")
        url = hide_secrets(address) + mark + re.sub(r"([^&=]*=)?[^&]+", rf"\1{HIDDEN}", query)
        return TorchIndex(url, self.flat, self.triton and self.triton.public)


def is_same_index(one: str, other: str) -> bool:
    """Whether two addresses name one index, but for a login, escapes, a last slash, a fragment or `file://`."""
    public = (unquote(TorchIndex(url).public.url.partition("#")[0]) for url in (one, other))
    return len({url.removeprefix("file://").rstrip("/") for url in public}) == 1


def is_torch_index(url: str) -> bool:
    """Whether the URL is that of a vendor's index of torch builds, or of a mirror of one."""
    return bool(_TORCH_INDEX.search(url))


def is_sdk(name: str) -> bool:
    """A part of ROCm itself, as wheels."""
    return name == "rocm" or name.startswith("rocm-sdk-")


def is_device_package(name: str) -> bool:
    return name.startswith("amd-torch") and in_family(name)


def in_family(name: str) -> bool:
    return name == "torch" or name in COMPANIONS or name in TRITONS or bool(_ROCM_RUNTIME.fullmatch(name))


def is_runtime(name: str) -> bool:
    """A GPU library that a torch wheel brings along."""
    return bool(_ROCM_RUNTIME.fullmatch(name) or _CUDA_RUNTIME.fullmatch(name))
