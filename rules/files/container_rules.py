"""Whether the GPU reaches a container."""

from rocm_doctor.core.files.written_job import Container, Switch, WrittenJob
from rocm_doctor.core.i18n import _
from rocm_doctor.core.machine.case import Case
from rocm_doctor.core.machine.torch_family import ROCM_SOURCE
from rocm_doctor.rules.base import Findings, found_at, rule
from rocm_doctor.tables.tutorials import known_image

_DEVICES = ("/dev/kfd", "/dev/dri")


def _lacking(container: Container) -> list[str]:
    given = [device.rstrip("/") for device in container.devices]
    # WSL has a device of its own, and so has AMD's container toolkit.
    if container.opaque or any(d in ("/dev", "/dev/dxg") or d.startswith("amd.com") or "$" in d for d in given):
        return []
    return [device for device in _DEVICES if not any(each.startswith(device) for each in given)]


def _is_for_rocm(container: Container) -> bool:
    return bool(container.image and ROCM_SOURCE.search(container.image.name)) or "/dev/kfd" in container.devices


def _can_be_converted(container: Container) -> bool:
    """Tell whether AMD's devices would mend a container. With an image for CUDA they would only hide the fault."""
    known = known_image(container.image.name) if container.image else None
    return not known or _is_for_rocm(container) or known.base == "empty" or bool(known.instead)


def _judged(job: WrittenJob) -> list[Container]:
    """Pick the containers to judge. Beside one that has AMD's GPU, one for NVIDIA's is another choice."""
    as_written = (job.uncorrected or job).containers
    offering = {c.place.location.file for c in as_written if "/dev/kfd" in c.devices and not c.nvidia}
    return [c for c in job.containers if _is_for_rocm(c) or (c.nvidia and c.place.location.file not in offering)]


@rule("driver")
def kfd_not_passed(job: WrittenJob, case: Case) -> Findings:
    for container in _judged(job):
        if lacking := _lacking(container):
            message = _("This container does not get {devices}, so it cannot use an AMD GPU.")
            advice = _("Use an image for ROCm, and pass it both /dev/kfd and /dev/dri as devices.")
            # A ROCm image may be started only to compile, or to look inside.
            wants_gpu = container.nvidia or any(device.startswith(_DEVICES) for device in container.devices)
            beside = any(other is not container and not _lacking(other) for other in job.containers)
            certain = wants_gpu or (container.place.context == "sure" and not beside)
            words = message.format(devices=", ".join(lacking))
            edits = container.with_devices(lacking) if _can_be_converted(container) else ()
            yield found_at(container.place, "error" if certain else "warning", words, advice, edits=edits)


@rule("system")
def shm_too_small(job: WrittenJob, case: Case) -> Findings:
    trains_there = {setup.image for setup in job.setups if setup.base == "rocm"}
    for container in _judged(job):
        if not container.has_room and container.image and container.image in trains_there:
            message = _("This container gets 64 MiB of /dev/shm, too little for data loaders and for several GPUs.")
            yield found_at(container.place, "info", message, _("Give it more."), edits=container.with_room)


def _as_written(request: Switch) -> str:
    if request.name == "driver":
        return _("the reservation of devices that has `driver: nvidia`")
    separator = " " if request.name.startswith("-") else ": "
    return f"`{separator.join(filter(None, (request.name, request.value)))}`"


def nvidia_requests(job: WrittenJob) -> Findings:
    judged = _judged(job)
    # Services may share a request by an anchor, and one that stays with NVIDIA needs it.
    needed = [r.place for c in job.containers if c not in judged or not _can_be_converted(c) for r in c.nvidia]
    for container in judged:
        for request in container.nvidia:
            message = _("This asks Docker for an NVIDIA GPU. Without one the container does not start.")
            certain = request.name.lstrip("-") != "gpus" or not _is_for_rocm(container)  # AMD's toolkit takes --gpus.
            limited = [c for c in judged if c.chosen and any(r.place == request.place for r in c.nvidia)]
            edits = (
                () if request.place in needed or not all(c.with_chosen for c in limited) else request.place.removed()
            )
            edits += tuple(edit for each in limited for edit in each.with_chosen) if edits else ()
            advice = _("Remove {name}.")
            if container.chosen:
                advice = _("Remove {name}, and set ROCR_VISIBLE_DEVICES in the container to the numbers of its GPUs.")
            advice = advice.format(name=_as_written(request))
            yield found_at(request.place, "error" if certain else "warning", message, advice, edits=edits)
