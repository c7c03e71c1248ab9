"""A `docker run` line: its image, its devices, and the command that runs inside."""

import re
from collections.abc import Sequence

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import Container, Image, Switch
from rocm_doctor.files.formats.install_lines import joined
from rocm_doctor.files.scope import Scope, Word

_FLAGS = {
    "--rm", "--detach", "--interactive", "--tty", "--privileged", "--init", "--read-only", "--publish-all", "--quiet",
    "--no-healthcheck", "--oom-kill-disable", "--replace", "--sig-proxy",
}  # fmt: skip
ROCM_CHOICE = "ROCR_VISIBLE_DEVICES"  # As with NVIDIA's runtime, the chosen GPUs are numbered from 0 inside.
_NUMBERS = r"(?:\d+|\$\w+|\$\{[\w:,-]+\})(?:,(?:\d+|\$\w+|\$\{\w+\}))*(?![\w:(])"


def first_gpus(count: str) -> str:
    """List the GPUs that Docker gives for a count."""
    if count in ("", "all", "-1"):
        return ""
    return ",".join(map(str, range(int(count)))) if re.fullmatch(r"[0-9]{1,2}", count) else count


def are_numbers(chosen: str) -> bool:
    """Tell whether GPUs are chosen by number. NVIDIA's UUIDs and MIG slices mean nothing to ROCm."""
    return bool(re.fullmatch(_NUMBERS, chosen))


def read_docker_run(scope: Scope, words: Sequence[Word], place: Place) -> tuple[Scope, Sequence[Word]]:
    """The words start at `run`. A guide goes on inside the container; a script does not."""
    container, rest, options = Container(place), iter(words[1:]), list[Switch]()
    for word in rest:
        name, equals, value = word.text.partition("=")
        if not word.text.startswith("-"):
            container.opaque |= "$" in word.text.partition(":")[0]  # It may be more options.
            container.image = Image(word.text, word.place)
            break
        takes_value = name not in _FLAGS if name.startswith("--") else name[-1:] in "evpwulmhc" and len(name) < 5
        if takes_value and not equals and (following := next(rest, None)):
            options.append(Switch(name, following.text, joined(word.place, following.place)))
        else:
            options.append(Switch(name, value, word.place))
        _take(container, options[-1])
    if not any(option.value.startswith(ROCM_CHOICE) for option in options):
        container.chosen = ",".join(dict.fromkeys(filter(None, map(_chosen_by, options))))
    if run := words[0].place.tail:
        container.with_devices = lambda devices: run.followed("".join(f" --device={device}" for device in devices))
        container.with_room = run.followed(" --shm-size=16g")
        if are_numbers(container.chosen):
            container.with_chosen = run.followed(f" -e {ROCM_CHOICE}={container.chosen}")
    scope.job.containers.append(container)
    inside = scope if place.context == "guide" else scope.apart()
    if container.image:
        inside.enter_image(container.image)
    return inside, list(rest)


def _chosen_by(option: Switch) -> str:
    """Give the GPUs that an option names, with its variables as they are written."""
    lead = r"(?:\bdevice|nvidia\.com/gpu|NVIDIA_VISIBLE_DEVICES)="
    if named := re.search(rf"{lead}([^\"']*)", option.value):
        written = re.search(rf"{lead}({_NUMBERS})", option.place.whole.text if option.place.whole else "")
        return "" if named[1] == "all" else written[1] if written else named[1]
    count = re.search(r"(?:^|count=)([^,=\"']+)(?:[,\"']|$)", option.value) if option.name == "--gpus" else None
    return "" if not count else "…" if "$" in count[1] else first_gpus(count[1])


def _take(container: Container, option: Switch) -> None:
    name, value = option.name, option.value
    if name == "--gpus" or (name in ("--runtime", "--device") and value.startswith("nvidia")):
        container.nvidia.append(option)
    elif name == "--device" or (name in ("-v", "--volume") and value.startswith("/dev")):
        container.devices.append(value.partition(":")[0])
    container.has_room |= name in ("--shm-size", "--ipc")
    container.opaque |= name == "--privileged" or (name == "--runtime" and value == "amd")
