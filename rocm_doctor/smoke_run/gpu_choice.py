"""Choose the GPUs that a smoke run trains on."""

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.devices import Device, rocr_visible


def free_bytes(gpu: Device) -> int:
    return (gpu.memory_bytes or 0) - (gpu.facts.vram_used_bytes or 0)


def best_gpu(case: Case) -> Device | None:
    if case.snapshot.torch and case.snapshot.torch.backend == "cuda":  # It would train on an NVIDIA GPU, if on any.
        return None
    return max((gpu for gpu in case.training_gpus if gpu in case.visible_gpus), key=free_bytes, default=None)


def gpu_mask(case: Case, count: int) -> str | None:
    """Name the GPUs to leave visible. The Trainer would spread over all, an integrated one included."""
    gpu, env = best_gpu(case), case.snapshot.env
    if gpu:
        alike = [other for other in case.training_gpus if other in case.visible_gpus and other.gfx == gpu.gfx]
        if len(alike) < count:
            message = _("--gpus {count} needs that many GPUs of one kind, and {found} are in sight.")
            raise InputError(message.format(count=count, found=len(alike)))
        chosen = sorted(alike, key=free_bytes, reverse=True)[:count]
        return ",".join(str(rocr_visible(case.reachable_gpus, env).index(one)) for one in chosen)
    given = env.get("HIP_VISIBLE_DEVICES", env.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count)))))
    first = ",".join(given.split(",")[:count])
    return None if "GPU-" in first else first  # The snapshot does not keep a serial number.
