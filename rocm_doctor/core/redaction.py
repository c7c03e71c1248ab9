"""Take names and secrets out of whatever is shown or saved."""

import os
import re
from collections.abc import Callable, Sequence
from typing import Any

import msgspec

from rocm_doctor.core.text import shell

HIDDEN = "****"
_SECRET_NAME = r"(?:token|key|passw(?:or)?d|pwd|secret|signature|sig|auth|credentials?)"
_SECRET_VARIABLE = r"(?:_(?:TOKEN|KEY|SECRET|PASSWORD|PASSWD)|(?i:(?:\b|_)api[_-]?key|\bpassword))"
_LITERAL = r"""(?![$<{*]|os\.|None\b)[^\s'",;&)]{6,}"""
_AUTHORIZATION = r"""(?:Bearer|Authorization['"]?:\s*['"]?(?:Basic|Token))"""
_SECRETS = [
    (re.compile(r"(?<=://)[^/\s]+@"), "****@"),
    (re.compile(r"\b(?:hf_|gh[pousr]_|sk-)[A-Za-z0-9]{16,}"), HIDDEN),
    (re.compile(r"\b(?:github_pat_|glpat-|pypi-Ag|sk-[a-z]{2,8}-|wandb_v1_|ms-[0-9a-f]{8}-)[\w-]{16,}"), HIDDEN),
    (re.compile(rf"(?i)([?&][\w-]{{0,30}}{_SECRET_NAME}=)[^&\s'\"]+"), r"\1****"),
    (re.compile(rf"(?i)\b({_AUTHORIZATION}\s+)(?=[a-z]*[^a-z\s])[\w.~+/=-]{{8,}}"), r"\1****"),
    # NAME=value and its spellings in Python, JSON and YAML. A reference to another variable is no secret.
    (re.compile(rf"""({_SECRET_VARIABLE}(?:['"]\]?)? ?(?:=|: ) ?['"]?){_LITERAL}"""), r"\1****"),
]
_URL_PATH = re.compile(r"(https?://[^/\s'\"]+)(/[^\s'\"<>]*)")
# Their paths hold hashes and the names of repositories, and never a token.
_PUBLIC_HOSTS = ("github.com", "githubusercontent.com", "huggingface.co", "pythonhosted.org", "pytorch.org", "amd.com")
_OTHER_HOMES = re.compile(r"(/home/|/Users/|\\Users\\)(?!\$USER\b)[^/\\\s'\":]+")
# Names that identify nobody, and that are folders of the stack too.
_COMMON_NAMES = {"", "root", "rocm", "amd", "python", "torch", "conda", "venv", "lib", "bin", "dev", "localhost"}


def _looks_like_token(word: str) -> bool:
    if re.fullmatch(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|\w*(tok(en)?|secret|key)[-_]\w*\d[\w-]*", word, re.I):
        return True
    runs = [] if re.search(r"\.\w{1,8}$", word) and len(word) < 200 else re.findall(r"[A-Za-z0-9]{12,}", word)
    return any(
        len(re.findall(r"[a-z]+|[A-Z]+|[0-9]+", run)) >= max(4, len(run) // 6) and not run.istitle() for run in runs
    )


def _hide_in_url(url: re.Match[str]) -> str:
    """Private indexes take their token as a folder of the path, or as a parameter of any name."""
    if url[1].endswith(_PUBLIC_HOSTS):
        return url[0]
    path, mark, fragment = url[2].partition("#")
    path = re.sub(r"(?<=/t/)[^/]+|(?<=/token/)[^/]+", HIDDEN, path)
    hidden = re.sub(r"[^/?&=]+", lambda word: HIDDEN if _looks_like_token(word[0]) else word[0], path)
    return url[1] + hidden + mark + fragment


def hide_secrets(text: str) -> str:
    text = _URL_PATH.sub(_hide_in_url, text)
    for pattern, replacement in _SECRETS:
        text = pattern.sub(replacement, text)
    return text


def _names() -> list[tuple[str, str]]:
    home = os.path.expanduser("~").rstrip("/")
    users = {os.path.basename(home), os.environ.get("USER", ""), os.environ.get("LOGNAME", "")} - _COMMON_NAMES
    hosts = {os.uname().nodename, os.uname().nodename.split(".")[0]} - _COMMON_NAMES
    end = r"(?![\w.@-]*\w)"
    return [
        *([(rf"(?<![\w/.~-]){re.escape(home)}{end}", "~")] if home else []),
        *((rf"(?<=[\w~]/){re.escape(user)}{end}", "$USER") for user in users),
        *((rf"(?:(?<=[\w~]/)|(?<=@)|(?<=//)){re.escape(host)}{end}", "HOST") for host in sorted(hosts, reverse=True)),
    ]


def redact(text: str) -> str:
    """Paths come out as `~/…` and `…/$USER/…`, so a redacted command still runs for its owner."""
    if "/" in text or "@" in text or "\\" in text:
        for pattern, replacement in _names():
            text = re.sub(pattern, replacement, text)
        text = _OTHER_HOMES.sub(r"\1USER", text)
    return hide_secrets(text)


def redact_command(text: str) -> str:
    """For a command that its reader is to run: only what the shell puts back is taken out, and secrets."""
    for pattern, replacement in _names():
        text = text if replacement == "HOST" else re.sub(pattern, replacement, text)
    return hide_secrets(text)


def command_without_secrets(words: Sequence[str]) -> tuple[str, list[str]]:
    """A command in which a variable stands for each URL with a secret; and those variables that are not set yet."""
    shown, unset = [], []
    for before, word in zip(["", *words], words, strict=False):
        option, equals, value = word.partition("=") if word.startswith("--") else ("", "", word)
        if hide_secrets(value) == value:
            shown.append(shell(word))
            continue
        holders = [name for name, known in sorted(os.environ.items()) if known == value and name.isidentifier()]
        name = holders[0] if holders else (option or before).strip("-").upper().replace("-", "_") or "URL"
        unset += [] if holders else [name]
        shown.append(f'{option}{equals}"${{{name}:?}}"')
    return " ".join(shown), unset


def map_strings(document: Any, change: Callable[[str], str]) -> Any:
    """A struct as JSON-like data, with each string changed."""

    def walk(value: Any) -> Any:
        if isinstance(value, dict):
            return {change(key) if isinstance(key, str) else key: walk(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [walk(item) for item in value]
        return change(value) if isinstance(value, str) else value

    return walk(msgspec.to_builtins(document, enc_hook=os.fspath))
