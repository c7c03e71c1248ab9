"""The services of a Compose file, as containers."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.files.written_job import Container, Image, Switch
from rocm_doctor.files.formats.docker_runs import ROCM_CHOICE, are_numbers, first_gpus
from rocm_doctor.files.formats.yaml_nodes import YamlNode
from rocm_doctor.files.scope import Scope


def read_compose(scope: Scope, services: YamlNode) -> None:
    built = {image.node for each in services.entries.values() if each.get("build") and (image := each.get("image"))}
    for service in services.entries.values():
        if not service.entries:
            continue
        text = {name: scope.expanded(node.text) for name, node in service.entries.items()}
        container = Container(service.place, nvidia=_nvidia_requests(service))
        mounts = [*service.listed("devices"), *service.listed("volumes")]
        sources = [scope.expanded((item.get("source") or item).text).partition(":")[0] for item in mounts]
        container.devices = sources[: len(service.listed("devices"))] + [s for s in sources if s.startswith("/dev")]
        container.has_room = "shm_size" in text or "ipc" in text
        reserved = service.listed("deploy", "resources", "reservations", "devices")
        container.opaque = (
            "extends" in text
            or text.get("privileged") == "true"
            or text.get("runtime") == "amd"
            or any((driver := device.get("driver")) and driver.text != "nvidia" for device in reserved)
        )
        container.with_devices = partial(_with_devices, service)
        container.with_room = _anchor(service).followed_by("shm_size: 16g")
        container.chosen = _chosen(service, [*reserved, *service.listed("gpus")])
        container.with_chosen = _with_chosen(service, container.chosen) if are_numbers(container.chosen) else ()
        inside = scope.apart()
        if image := service.get("image"):
            # Services that merge one image need the same other one, unless one of them builds under that name.
            container.image = Image(text["image"], image.place if image.node in built else image.written)
        if container.image and "build" not in text:
            inside.enter_image(container.image)
        else:  # Its image is a name for what is built.
            container.image = None
            inside.enter("unknown")
        scope.job.containers.append(container)
        if (command := service.get("command")) and command.text:
            inside.folders = [Path(command.place.location.file).parent]
            inside.read("shell", command.code())


def _nvidia_requests(service: YamlNode) -> list[Switch]:
    found = [Switch("gpus", "", node.written)] if (node := service.get("gpus")) else []
    if (node := service.get("runtime")) and node.text == "nvidia":
        found.append(Switch("runtime", node.text, node.written))
    path = ["deploy", "resources", "reservations", "devices"]
    if any((driver := device.get("driver")) and driver.text == "nvidia" for device in service.listed(*path)):
        while len(path) > 1 and (parent := service.get(*path[:-1])) and len(parent.entries) == 1:
            path.pop()  # What would be left empty goes too.
        found += [Switch("driver", "nvidia", node.written)] if (node := service.get(*path)) else []
    return found


def _chosen(service: YamlNode, requests: list[YamlNode]) -> str:
    variables = dict(item.text.partition("=")[::2] for item in service.listed("environment"))
    if environment := service.get("environment"):
        variables |= {name: node.text for name, node in environment.entries.items()}
    ids = [item.text for request in requests for item in request.listed("device_ids")]
    counts = [first_gpus(count.text) for request in requests if (count := request.get("count"))]
    named = ids or [*filter(None, counts)] or [variables.get("NVIDIA_VISIBLE_DEVICES", "")]
    if ROCM_CHOICE in variables or named == ["all"]:
        return ""
    return "…" if not ids and "$" in "".join(counts) else ",".join(named)


def _with_chosen(service: YamlNode, chosen: str) -> Edits:
    """An environment that other services share is extended by a merge, or not at all."""
    entry = f'{ROCM_CHOICE}: "{chosen}"'
    if not (environment := service.get("environment")):
        return _anchor(service).followed_by(f"environment: {{{entry}}}")
    node = environment.node
    if environment.merged_by:
        return ()
    if node in environment.aliases:
        alias = environment.excerpt.spot(node.start_mark.index, node.end_mark.index)
        return alias.replaced(f"{{<<: {alias.text}, {entry}}}") if alias and environment.entries else ()
    if node.anchor:
        return ()
    if environment.items:
        return environment.items[-1].followed_by(f'"{ROCM_CHOICE}={chosen}"')
    return _anchor(environment).followed_by(entry) if environment.entries else ()


def _anchor(service: YamlNode) -> YamlNode:
    """Pick one of a service's own entries, since others may come from an anchor."""
    return next(node for node in service.entries.values() if not node.merged_by)


def _with_devices(service: YamlNode, devices: Sequence[str]) -> Edits:
    if listed := service.listed("devices"):
        return listed[-1].followed_by(*devices)
    return () if service.get("devices") else _anchor(service).followed_by(f"devices: [{', '.join(devices)}]")
