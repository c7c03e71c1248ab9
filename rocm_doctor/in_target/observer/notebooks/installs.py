"""Keep a notebook from installing or removing packages, and from running the doctor. All else in its commands runs."""

from __future__ import annotations

import inspect
import os
import re
import subprocess
from collections.abc import Iterator, Sequence
from typing import Any

from ...cutting import beginning
from ..patching import around, tell_once

_CHANGES = {
    "pip": "install uninstall",
    "pipx": "install uninstall inject upgrade",
    "uv": "install uninstall sync add remove",
    "conda mamba micromamba": "install uninstall remove update upgrade create",
    "poetry pdm pipenv pixi": "install uninstall sync add remove update",
    "apt apt-get aptitude": "install reinstall remove purge autoremove update upgrade dist-upgrade full-upgrade",
    "yum dnf zypper": "install reinstall remove update upgrade",
    "dpkg": "-i --install -r --remove -P --purge",
    "setup.py": "install develop",
}
_VERBS = {tool: set(verbs.split()) for tools, verbs in _CHANGES.items() for tool in tools.split()}
_DOCTOR = ("rocm-doctor", "rocm_doctor")
_PREFIXES = ("sudo", "env", "xargs", "nohup", "timeout", "command", "exec", "nice")
_KEYWORDS = ("if", "then", "elif", "else", "do", "while", "until", "time", "!", "{")
_SHELLS = ("sh", "bash", "zsh", "dash")
_TOKEN = re.compile(
    r"""(?P<gap>(?:[ \t]|\\\n)+|\#.*)
      | (?P<document><<<|<<-?[ \t]*['"\\]?(?P<mark>\w+)['"]?)
      | (?P<word>(?:\d*[<>]&|&>|\\.|'[^']*'|"(?:\\[\s\S]|[^"\\])*"|[^\s;&|()`'"\\<]|<(?!<))+)
      | (?P<end>[\s\S])""",
    re.VERBOSE,
)


def _program(word: str) -> str:
    """The name without its folder and version, so `pip` for /usr/bin/pip3.11, and for $PIP."""
    return re.sub(r"[\d.]+$", "", os.path.basename(word).strip("${}").lower())


def _is_unwanted(words: Sequence[str]) -> bool:
    if not words:
        return False
    program, rest = _program(words[0]), list(words[1:])
    if re.match(r"\w+=", words[0]):
        return _is_unwanted(rest)
    if program in _PREFIXES or (program in _VERBS and rest[:1] == ["run"]):
        for at in range(1 if program in _PREFIXES else 2, len(words)):
            if _is_unwanted(words[at:]):
                return True
            if not (re.match(r"-|\d", words[at]) or words[at - 1].startswith("-")):  # Neither option nor its value.
                break
        return False
    if program.startswith("python") or (words[0].startswith("$") and program not in _VERBS):
        at = next((at for at, word in enumerate(rest) if not word.startswith("-")), len(rest))
        return _is_unwanted(rest[at:])  # The module or the script.
    if program in _SHELLS:
        return bool(rest) and _is_the_doctors_installer(rest[0])
    return program in _DOCTOR or _is_the_doctors_installer(words[0]) or not _VERBS.get(program, set()).isdisjoint(rest)


def _is_the_doctors_installer(path: str) -> bool:
    folder, name = os.path.split(os.path.expanduser(os.path.expandvars(path)))
    ours = os.path.isdir(os.path.join(folder, "rocm_doctor")) or os.path.basename(folder).startswith(_DOCTOR)
    return name in ("install.py", "install.sh") and ours


def report(command: str) -> None:
    tell_once("withheld", beginning(re.sub(r"://[^/\s]*@", "://", command), 100))


def withholds(words: Sequence[str]) -> bool:
    """Whether this command is not to run. If so, the doctor is told."""
    if unwanted := _is_unwanted(words):
        report(" ".join(words))
    return unwanted


def _commands(script: str) -> Iterator[list[re.Match[str]]]:
    """The words of each simple command, without the keywords before it. Here-documents are passed over."""
    at = 0
    words: list[re.Match[str]] = []
    marks: list[str] = []
    while token := _TOKEN.match(script, at):
        at = token.end()
        if token["word"] and (words or token["word"] not in _KEYWORDS):
            words.append(token)
        elif token["mark"]:
            marks.append(token["mark"])
        elif token["end"]:
            yield words
            words = []
            while marks and token["end"] == "\n":
                last = re.compile(rf"^\t*{marks.pop(0)}$", re.MULTILINE).search(script, at)
                at = last.end() if last else at
    yield words


def _places(script: str) -> Iterator[int]:
    for tokens in _commands(script):
        words = [re.sub("['\"]", "", token[0]) for token in tokens]
        if withholds(words):
            yield tokens[0].start()
        elif (inner := _script_among(words)) and tokens[inner][0][0] in "'\"":
            yield from (tokens[inner].start() + 1 + at for at in _places(tokens[inner][0][1:-1]))


def _script_among(words: Sequence[str]) -> int | None:
    """The place of the script in `bash -c SCRIPT`."""
    flags = (at for at, word in enumerate(words[:-1]) if re.fullmatch("-[a-z]*c", word))
    return next((at + 1 for at in flags if any(_program(word) in _SHELLS for word in words[:at])), None)


def without_installs(script: str) -> str:
    """The shell script, with each unwanted command made the arguments of `true`."""
    for at in reversed(list(_places(script))):
        script = f"{script[:at]}true {script[at:]}"
    return script


def _start(original: Any, /, *args: Any, **kwargs: Any) -> Any:
    call = inspect.signature(original).bind(*args, **kwargs)
    command = call.arguments["args"]
    if isinstance(command, str) and call.arguments.get("shell"):
        call.arguments["args"] = without_installs(command)
    elif isinstance(command, (list, tuple)):
        words = [os.fsdecode(word) for word in command]
        if withholds(words):
            call.arguments.update(args=["true"], executable=None)
        elif inner := _script_among(words):
            call.arguments["args"] = [*command[:inner], without_installs(words[inner]), *command[inner + 1 :]]
    return original(*call.args, **call.kwargs)


def install() -> None:
    """Covers `!` lines, and what a cell's Python starts by itself."""
    around(subprocess.Popen, "__init__", _start)
    around(os, "system", lambda original, command: original(without_installs(os.fsdecode(command))))
