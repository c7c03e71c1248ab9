"""Which hubs a contained job may read from, and which of its requests only read."""

import re
from collections.abc import Mapping
from typing import Literal
from urllib.parse import unquote, urlsplit

from rocm_doctor.in_target.observer.withholding.hub_routes import origin

WELL_KNOWN = (
    "huggingface.co", "hf.co", "datasets-server.huggingface.co", "hf-mirror.com",
    "modelscope.cn", "www.modelscope.cn", "modelscope.ai", "www.modelscope.ai",
)  # fmt: skip
ENDPOINT_VARIABLES = ("HF_ENDPOINT", "MODELSCOPE_ENDPOINT")
MOST_BODY_BYTES = 1 << 20

# Telemetry, download counters, and the check of a model card, which would carry the card out.
_DROPPED = re.compile(r"/api/telemetry/|/api/validate-yaml$|/api/v1/datasets/.+/download/(increase|uv)\b")
# ModelScope's login only trades the token for the cookie that reads a private repository.
_READING_POSTS = re.compile(
    r"/api/(models|datasets|spaces|kernels|buckets)/[^/]+(/[^/]+)?/paths-info(/[^/]+)?$|/api/v1/login$"
)


def with_scheme(endpoint: str) -> str:
    return endpoint if "://" in endpoint else f"https://{endpoint}"


def hubs(env: Mapping[str, str]) -> list[str]:
    """The origins of the user's own endpoints and of the well-known hubs."""
    own = (env.get(name, "").strip() for name in (*ENDPOINT_VARIABLES, "MODELSCOPE_DOMAIN"))
    return [origin(with_scheme(address)) for address in (*own, *WELL_KNOWN) if address]


def treatment(method: str, url: str) -> Literal["forward", "drop", "refuse"]:
    """Decide what becomes of a request to a hub. One that is dropped seems to succeed."""
    path = urlsplit(url).path
    if _DROPPED.search(path):
        return "drop"
    if method in ("GET", "HEAD"):
        return "refuse" if "/xet-write-token" in path else "forward"
    is_plain = ".." not in unquote(path).split("/")
    is_write = re.search(r"/(commit|preupload|branch|tag|super-squash)/paths-info", path)  # A revision of that name.
    return "forward" if method == "POST" and is_plain and not is_write and _READING_POSTS.search(path) else "refuse"
