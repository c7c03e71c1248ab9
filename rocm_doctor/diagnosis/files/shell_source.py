"""Shell lines, read for what they would install."""

import re
import shlex
from collections.abc import Iterator, Sequence
from itertools import pairwise
from urllib.parse import unquote

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from rocm_doctor.core.facts.user_file import PipCommand, Place, Requested
from rocm_doctor.core.versions import requirement

LONGEST_COMMAND = 20_000
_LONG_NAMES = {
    "-U": "--upgrade", "-I": "--force-reinstall", "--ignore-installed": "--force-reinstall", "-y": "--yes",
    "--reinstall": "--force-reinstall", "-i": "--index-url", "--default-index": "--index-url", "-f": "--find-links",
    "--index": "--extra-index-url", "-r": "--requirement", "--requirements": "--requirement", "-c": "--constraint",
    "-e": "--editable", "-t": "--target", "-p": "--python", "-P": "--upgrade-package",
}  # fmt: skip
_WITH_VALUE = {
    "--index-url", "--extra-index-url", "--find-links", "--requirement", "--constraint", "--editable", "--target",
    "--python", "--upgrade-package", "--upgrade-strategy", "--torch-backend", "--trusted-host", "--timeout",
    "--cache-dir", "--prefix", "--index-strategy", "--only-binary", "--no-binary", "--proxy", "--retries",
}  # fmt: skip


def joined_lines(lines: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each line with its continuations, and the index at which it starts."""
    held: list[str] = []
    for index, line in enumerate(lines):
        held.append(line.rstrip().removesuffix("\\"))
        if not line.rstrip().endswith("\\") or index == len(lines) - 1:
            yield index - len(held) + 1, " ".join(held)
            held = []


def split_words(line: str) -> list[str]:
    lexer = shlex.shlex(re.sub(r"(^|\s)#.*", "", line[:LONGEST_COMMAND]), posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # An open quote: the shell would not run it either.
        return []


def pip_commands(words: Sequence[str], place: Place) -> Iterator[PipCommand]:
    ends = [index for index, word in enumerate(words) if word in (";", "&&", "||", "|", "&", "(", ")")]
    for start, end in pairwise([-1, *ends, len(words)]):
        part = words[start + 1 : end]
        at = next((index for index, word in enumerate(part) if re.search(r"(^|/)pip[\d.]*$", word)), len(part))
        verb = next((word for word in part[at + 1 :] if word in ("install", "uninstall")), None)
        if verb and part[0] not in ("echo", "printf"):
            command = PipCommand(place, verb, uv=any(word.rpartition("/")[2] == "uv" for word in part[:at]))
            _add_words(command, _without_redirections(part[part.index(verb, at) + 1 :], command), place)
            yield command


def _without_redirections(words: Sequence[str], command: PipCommand) -> list[str]:
    kept: list[str] = []
    rest = iter(words)
    continues = False
    for word in rest:
        if not word or word.strip("<>&"):
            kept.append(word)
            continues = False
            continue
        target = next(rest, "")
        is_version = word in ("<", ">") and re.fullmatch(r"=?[0-9][\w.*+]*(,.*)?|=", target)
        if is_version and continues:
            command.unquoted[-1] += word + target
        elif is_version and kept and requirement(kept[-1].rstrip(",")):
            command.unquoted.append(kept[-1] + word + (target + next(rest, "") if target == "=" else target))
            continues = True
    return kept


def _add_words(command: PipCommand, words: Sequence[str], place: Place) -> None:
    rest = iter(words)
    for word in rest:
        if not word.startswith("-"):
            if wanted := _requirement(word):
                command.wanted.append(Requested(wanted, place))
            continue
        name, _equals, value = word.partition("=")
        for option in [name] if name.startswith("--") else [f"-{letter}" for letter in name[1:]]:
            option = _LONG_NAMES.get(option, option)
            command.options.append((option, value or (next(rest, "") if option in _WITH_VALUE else "")))


def _requirement(word: str) -> Requirement | None:
    wheel = re.fullmatch(r"(?:\S*/)?(\w+)-[^/\s]+\.whl", unquote(word))
    found = requirement(f"{wheel[1]} @ file:{word}" if wheel else word)
    if found:
        found.name = canonicalize_name(found.name)
    return found
