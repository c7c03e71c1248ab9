"""Send what a contained job asks of a hub to the doctor's gateway.

The detour is made underneath the HTTP libraries. The job keeps its own addresses, however it chose them, so that the
gateway's address reaches no cache, cookie or message.
"""

from __future__ import annotations

import functools
import json
import os
from collections.abc import Callable
from typing import Any
from urllib.parse import urlsplit

from ..patching import around

SETTINGS_VARIABLE = "ROCM_DOCTOR_HUBS"
UNREACHABLE_HEADER = "x-rocm-doctor-unreachable"


def origin(url: str) -> str:
    """The scheme and host of an address, without a login or a default port."""
    parts = urlsplit(url)
    host, default = parts.netloc.rpartition("@")[2].lower(), ":443" if parts.scheme == "https" else ":80"
    return f"{parts.scheme}://{host[: -len(default)] if host.endswith(default) else host}"


def through_gateway(url: str, gateway: str) -> str:
    """The gateway's address for this one: https://hub/file is at GATEWAY/https/hub/file."""
    parts = urlsplit(url)
    return f"{gateway}/{origin(url).replace('://', '/')}{parts.path}{'?' if parts.query else ''}{parts.query}"


def _route_httpx(gateway: str, hubs: list[str], httpx: Any) -> None:
    def send(original: Any, transport: Any, request: Any) -> Any:
        if origin(str(request.url)) not in hubs:
            return original(transport, request)
        detour = httpx.Request(
            request.method, through_gateway(str(request.url), gateway),
            headers=request.headers, stream=request.stream, extensions=request.extensions,
        )  # fmt: skip
        response = original(direct(os.getpid()), detour)
        if UNREACHABLE_HEADER in response.headers:
            response.close()
            raise httpx.ConnectError(response.headers[UNREACHABLE_HEADER], request=request)
        return response

    @functools.lru_cache(maxsize=None)
    def direct(pid: int) -> Any:
        """A transport without the job's proxy. A forked worker must not share its parent's connections."""
        return httpx.HTTPTransport(verify=False, limits=httpx.Limits(max_connections=None))

    around(httpx.HTTPTransport, "handle_request", send)


def _route_requests(gateway: str, hubs: list[str], requests: Any) -> None:
    def send(original: Any, adapter: Any, request: Any, *args: Any, **kwargs: Any) -> Any:
        if origin(request.url) not in hubs:
            return original(adapter, request, *args, **kwargs)
        detour = request.copy()
        detour.url = through_gateway(request.url, gateway)
        response = original(adapter, detour, *args[:4], **{**kwargs, "proxies": {}})
        if UNREACHABLE_HEADER in response.headers:
            response.close()
            raise requests.ConnectionError(response.headers[UNREACHABLE_HEADER], request=request)
        response.url, response.request = request.url, request
        response.cookies.clear()
        requests.cookies.extract_cookies_to_jar(response.cookies, request, response.raw)
        return response

    around(requests.adapters.HTTPAdapter, "send", send)


def _without_native_downloads(constants: Any) -> None:
    """Xet and hf_transfer open their own connections, and a script may have switched them on."""
    constants.HF_HUB_DISABLE_XET, constants.HF_HUB_ENABLE_HF_TRANSFER = True, False


def start() -> dict[str, Callable[[Any], None]]:
    """Give this Python the user's own endpoints back, and return the patch for each module: none without a gateway."""
    if SETTINGS_VARIABLE not in os.environ:
        return {}
    settings = json.loads(os.environ[SETTINGS_VARIABLE])
    gateway, hubs = settings["gateway"], settings["hubs"]
    for name, endpoint in settings["endpoints"].items():
        if os.environ.get(name, "").startswith(gateway):
            os.environ[name] = endpoint
    return {
        "httpx": functools.partial(_route_httpx, gateway, hubs),
        "httpx2": functools.partial(_route_httpx, gateway, hubs),
        "requests": functools.partial(_route_requests, gateway, hubs),
        "huggingface_hub.constants": _without_native_downloads,
    }
