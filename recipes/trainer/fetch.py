"""Download one repository from Hugging Face or ModelScope into that library's own cache."""

import errno
import glob
import hashlib
import os
import re
import threading
from collections.abc import Callable
from fnmatch import fnmatch
from pathlib import Path
from typing import Any

from ...in_target import channel
from ...in_target.channel import Stop
from ...in_target.cutting import beginning

DISK_ERRORS = {errno.ENOSPC: "disk-full", errno.EDQUOT: "disk-full", errno.EACCES: "raised", errno.EROFS: "raised"}
LARGE_BYTES = 10 << 20  # huggingface_hub writes this much at a time, so less leaves nothing to resume.
NETWORK_MODULES = ("httpx", "httpcore", "requests", "urllib3", "http.", "socket", "ssl")


def _of_the_network(error: BaseException) -> bool:
    return isinstance(error, ConnectionError | TimeoutError) or type(error).__module__.startswith(NETWORK_MODULES)


def _refusal(error: BaseException) -> Stop | None:
    """Tell which refusal an HTTP error stands for. ModelScope's own errors hold a status, and no response."""
    response: Any = getattr(error, "response", None)
    if (status := getattr(error if response is None else response, "status_code", None) or 0) < 400:
        return None
    headers = getattr(response, "headers", {})
    if headers.get("X-Error-Code") == "GatedRepo":
        return Stop("gated", str(status))
    # Hugging Face tells a visitor without a token 401 for a repository that does not exist, not always with a code.
    visitor = status == 401 and "X-Error-Message" in headers and "Authorization" not in response.request.headers
    missing = headers.get("X-Error-Code") == "RepoNotFound" or type(error).__name__ == "NotExistError"
    if visitor or missing or status == 404:
        return Stop("not-found", str(status))
    return Stop({401: "unauthorized", 403: "forbidden"}.get(status, "unreachable"), f"HTTP {status}")


def _explain(error: BaseException | None) -> Stop:
    """Name the kind of failure. Both libraries wrap an HTTP status in errors that blame the connection."""
    chain = []
    while error:
        chain.append(error)
        of_files = getattr(error, "failed_files", {}).values()  # ModelScope gathers them, and chains none.
        error = error.__cause__ or error.__context__ or next(iter(of_files), None)
    detail = beginning(f"{type(chain[-1]).__name__}: {chain[-1]}", 300)
    if refusal := next(filter(None, map(_refusal, chain)), None):
        return refusal
    numbers = {getattr(link, "errno", None) for link in chain}
    otherwise = "unreachable" if any(map(_of_the_network, chain)) else "raised"
    return Stop(next((kind for number, kind in DISK_ERRORS.items() if number in numbers), otherwise), detail)


def _promptly(ask: Callable[[], Any], seconds: int) -> Any:
    """Wait a limited time for the hub. A blocked one swallows packets, which the libraries' timeouts may miss."""

    def give_up() -> None:
        channel.send(failure=Stop("unreachable", f"no answer in {seconds} s").failure)
        channel.leave(1)

    timer = threading.Timer(seconds, give_up)
    timer.start()
    try:
        return ask()
    finally:
        timer.cancel()


def _report_growth(folder: Path) -> None:
    def size() -> dict[str, int]:
        try:  # Hugging Face moves a finished file to a store that all repositories share, and leaves links.
            files = {path.resolve() for path in folder.rglob("*") if path.is_file()}
            return {"downloaded": sum(file.stat().st_size for file in files)}
        except OSError:  # A finished file was renamed meanwhile.
            return {}

    channel.keep_sending(size)


def _sha256(file: Path) -> str:
    summary = hashlib.sha256()
    with file.open("rb") as stream:
        while block := stream.read(1 << 20):
            summary.update(block)
    return summary.hexdigest()


def _fetch_resumably(url: str, size: int, folder: Path) -> None:
    """Put a large file among the cache's blobs, going on from where an earlier download ended.

    huggingface_hub would start anew. It finds the blob afterwards, or downloads one that proved damaged.
    """
    from huggingface_hub import get_hf_file_metadata
    from huggingface_hub.file_download import http_get
    from huggingface_hub.utils import WeakFileLock, build_hf_headers

    if not (name := get_hf_file_metadata(url).etag):
        return
    blob, lock = folder / "blobs" / name, folder.parent / ".locks" / folder.name / f"{name}.lock"
    for path in (blob, lock):
        path.parent.mkdir(parents=True, exist_ok=True)
    with WeakFileLock(lock):
        for abandoned in blob.parent.glob(f"{glob.escape(name)}.*.incomplete"):  # The library's, which nothing resumes.
            abandoned.unlink()
        if blob.exists():
            return
        with (part := Path(f"{blob}.incomplete")).open("ab") as stream:
            if (kept := stream.tell()) < size:
                http_get(url, stream, resume_size=kept, headers=build_hf_headers(), expected_size=size)
        is_checksum = re.fullmatch("[0-9a-f]{64}", name)  # A mirror may make up tags of its own.
        if kept > size or (kept and is_checksum and _sha256(part) != name):
            part.unlink()
        else:
            part.replace(blob)


def _from_huggingface(repository: str, kind: str, patterns: list[str], patience: int) -> str:
    from huggingface_hub import HfApi, constants, get_hf_file_metadata, hf_hub_url, snapshot_download

    info = _promptly(lambda: HfApi().repo_info(repository, repo_type=kind, files_metadata=True), patience)
    wanted = [file for file in info.siblings or () if any(fnmatch(file.rfilename, pattern) for pattern in patterns)]
    urls = [hf_hub_url(repository, file.rfilename, repo_type=kind, revision=info.sha) for file in wanted]
    # A mirror may list nothing but names.
    sizes = [file.size or get_hf_file_metadata(url).size or 0 for file, url in zip(wanted, urls, strict=True)]
    channel.send(total=sum(sizes))
    _report_growth(folder := Path(constants.HF_HUB_CACHE, f"{kind}s--{repository.replace('/', '--')}"))
    for file, url, size in zip(wanted, urls, sizes, strict=True):
        cached = Path(folder, "snapshots", info.sha, file.rfilename).exists()
        if LARGE_BYTES < size <= constants.MAX_HTTP_DOWNLOAD_SIZE and not cached:
            _fetch_resumably(url, size, folder)
    return str(snapshot_download(repository, repo_type=kind, allow_patterns=patterns))


def _from_modelscope(repository: str, kind: str, patterns: list[str]) -> str:
    from modelscope.hub.snapshot_download import snapshot_download

    cache = Path(os.environ.get("MODELSCOPE_CACHE") or "~/.cache/modelscope").expanduser()
    _report_growth(cache / f"{kind}s" / repository.replace("/", "--"))
    return str(snapshot_download(repository, repo_type=kind, allow_patterns=patterns))


def run(source: str, repository: str, kind: str, patterns: list[str], patience: int) -> None:
    try:
        if source == "modelscope":
            channel.send(folder=_from_modelscope(repository, kind, patterns))
        else:
            channel.send(folder=_from_huggingface(repository, kind, patterns, patience))
    except ImportError:
        raise
    except Exception as error:
        raise _explain(error) from error
