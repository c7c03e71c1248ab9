"""The command lines of pip, uv and conda, and how to put a ROCm torch into one."""

import re
from collections.abc import Iterator, Sequence
from functools import partial
from urllib.parse import unquote

from packaging.requirements import Requirement

from rocm_doctor.core.files.places import Edits, Place, Spot
from rocm_doctor.core.files.written_job import InstallCommand, Requested, Switch, ToPip, TorchSource
from rocm_doctor.core.versions import parsed
from rocm_doctor.files.formats import shell_environments as environments
from rocm_doctor.files.formats.requirement_lists import include_requirements
from rocm_doctor.files.scope import Scope, Word
from rocm_doctor.projects.conda_specs import from_conda
from rocm_doctor.projects.requirements import index_options

_LONG_NAMES = {
    "-U": "--upgrade", "-I": "--force-reinstall", "--ignore-installed": "--force-reinstall", "-y": "--yes",
    "--reinstall": "--force-reinstall", "-i": "--index-url", "--default-index": "--index-url", "-f": "--find-links",
    "--index": "--extra-index-url", "-r": "--requirement", "--requirements": "--requirement", "-c": "--constraint",
    "-e": "--editable", "-t": "--target", "-p": "--python", "-P": "--upgrade-package", "-C": "--config-settings",
    "--constraints": "--constraint", "--no-dependencies": "--no-deps", "--override": "--constraint",
    "--overrides": "--constraint", "--excludes": "--constraint",
}  # fmt: skip
_WITH_VALUE = {
    "--index-url", "--extra-index-url", "--find-links", "--requirement", "--constraint", "--editable", "--target",
    "--python", "--upgrade-package", "--upgrade-strategy", "--torch-backend", "--trusted-host", "--timeout",
    "--cache-dir", "--prefix", "--index-strategy", "--only-binary", "--no-binary", "--proxy", "--retries",
    "--config-settings", "--root-user-action", "--progress-bar", "--default-timeout", "--prerelease", "--link-mode",
}  # fmt: skip
_FROM_VARIABLES = {
    "PIP_INDEX_URL": "--index-url", "PIP_EXTRA_INDEX_URL": "--extra-index-url", "PIP_FIND_LINKS": "--find-links",
    "PIP_CONSTRAINT": "--constraint", "UV_INDEX_URL": "--index-url", "UV_DEFAULT_INDEX": "--index-url",
    "UV_EXTRA_INDEX_URL": "--extra-index-url", "UV_INDEX": "--extra-index-url", "UV_FIND_LINKS": "--find-links",
    "UV_CONSTRAINT": "--constraint", "UV_OVERRIDE": "--constraint", "UV_TORCH_BACKEND": "--torch-backend",
}  # fmt: skip
_KEPT_FOR_TORCH = (
    "--no-cache-dir", "--no-cache", "--system", "--break-system-packages", "--user", "--python", "--prefix", "-q",
)  # fmt: skip
_CHOOSE_THE_ENVIRONMENT = ("PATH", "VIRTUAL_ENV", "UV_SYSTEM_PYTHON")
_CONDA_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "-c", "--channel", "-f", "--file", "--solver")


def read_pip(scope: Scope, words: Sequence[Word], at: int, own: dict[str, Word], place: Place) -> None:
    """Read one command of pip's. `at` is the word that names pip."""
    texts = [word.text for word in words]
    if texts[at + 1 : at + 3] == ["config", "set"] and len(words) > at + 4:
        name = "PIP_" + texts[at + 3].rpartition(".")[2].upper().replace("-", "_")
        scope.variables[name] = words[at + 4]
    verb = next((i for i in range(at + 1, len(words)) if texts[i] in ("install", "uninstall", "sync")), None)
    if verb is None:
        return
    is_uv = any(text.rpartition("/")[2] == "uv" for text in texts[:at])
    command = InstallCommand(place, "uninstall" if texts[verb] == "uninstall" else "install", "uv" if is_uv else "pip")
    _add_words(command, words[verb + 1 :])
    for name, word in (scope.variables | own).items():
        option = _FROM_VARIABLES.get(name)
        if option and name.startswith(command.tool.upper()) and word.text and not command.has(option):
            command.options.append(Switch(option, word.text, word.place._replace(whole=None)))
    choosing = {name: word for name, word in own.items() if name in _CHOOSE_THE_ENVIRONMENT and word not in words}
    ahead = [f"{name}={word.place.expression.text}" for name, word in choosing.items() if word.place.expression]
    lead = " ".join([*ahead, *map(_as_written, words[:verb])])
    command.rewrite = partial(_rewrite, command, lead, words[verb + 1 :], scope.apart())
    include_requirements(scope, command, command.values("--requirement"))
    python = environments.named_by(words[at:], ("--python", "-p"))
    named = environments.holding(python) or (environments.name_of(python) if _is_a_folder(python) else "")
    if not named and not is_uv:
        named = next(filter(None, (environments.holding(text) for text in texts[: at + 1][::-1][:3])), "")
    implied = environments.implied(scope, scope.variables | own, uv=is_uv and not command.has("--system"))
    _add_command(environments.acting_on(scope, named or implied), command)


def _is_a_folder(python: str) -> bool:
    """Tell whether --python names a folder, since it also takes a version or a program."""
    return not re.fullmatch(r"(.*/)?(c?python)?[\d.]*", python)


def _as_written(word: Word) -> str:
    return word.place.tail.text if word.place.tail else word.text


def _add_command(scope: Scope, command: InstallCommand) -> None:
    command.environment = "" if scope.active in scope.environments else scope.active
    scope.setup.commands.append(command)


def _add_words(command: InstallCommand, words: Sequence[Word]) -> None:
    rest = iter(words)
    for word in rest:
        if word.text.startswith("-"):
            command.options += _switches(word, rest)
        elif not (wanted := pip_requirement(word.text)):
            command.opaque = True
        elif word.redirects:
            command.unquoted.append(Requested(wanted, word.place))
            command.wanted.append(Requested(Requirement(wanted.name), word.place))
        else:
            command.wanted.append(Requested(wanted, word.place))
    command.opaque |= command.has("--editable")


def _switches(word: Word, rest: Iterator[Word]) -> Iterator[Switch]:
    """Split a word into switches. Short ones come in clusters, and the last may hold its value: -qUrreq.txt."""
    name, _equals, value = word.text.partition("=")
    letters = [(f"-{letter}", word.text[i + 1 :]) for i, letter in enumerate(word.text) if i]
    for short, attached in [(name, value)] if name.startswith("--") else letters:
        if (option := _LONG_NAMES.get(short, short)) not in _WITH_VALUE:
            yield Switch(option, "", word.place)
        elif attached or not (following := next(rest, None)):
            yield Switch(option, attached, word.place._replace(value=None))
            return
        else:
            yield Switch(option, following.text, joined(word.place, following.place))


def joined(option: Place, value: Place) -> Place:
    """An option and its value go together."""
    whole = option.whole._replace(end=value.whole.end) if option.whole and value.whole else None
    return value._replace(whole=whole)


def pip_requirement(text: str) -> Requirement | None:
    wheel = re.fullmatch(r"(?:\S*/)?(\w+)-[^/\s]+\.whl", unquote(text))
    repository = re.fullmatch(r"git\+\S+/([\w-]+)(\.git)?(@\S+)?", text)
    variable = re.fullmatch(r"([\w.-]+)(\[\S*\])?[=<>~]=?.*\$.*", text)
    named = wheel or repository or variable
    found = parsed([f"{named[1]} @ file:{text.replace(' ', '')}" if named else text])
    return found[0] if found and not text.endswith((".txt", ".gz", ".zip")) else None


def read_conda(scope: Scope, words: Sequence[Word], place: Place) -> None:
    verb = words[1].text if words[1:] else ""
    path = environments.named_by(words)
    if verb == "create":
        environments.make(scope, path, inherits=any(word.text == "--clone" for word in words))
    if verb == "env":
        scope.may_install(place)
    if verb not in ("install", "create", "update"):
        return
    command, rest = InstallCommand(place, tool="conda"), iter(words[2:])
    for word in rest:
        if word.text in _CONDA_WITH_VALUE and (value := next(rest, None)):
            name = "--channel" if word.text == "-c" else word.text
            command.options.append(Switch(name, value.text, joined(word.place, value.place)))
        elif word.text == "--no-deps":
            command.options.append(Switch(word.text, "", word.place))
        elif wanted := conda_requirement(word.text):
            command.wanted.append(Requested(wanted, word.place))
    if verb == "install":  # After `create`, pip would install into the environment that is still active.
        option = "-p" if environments.named_by(words, ("-p", "--prefix")) else "-n"
        written = next((_as_written(word) for word in words if word.text == path), path)
        pip = f"{_as_written(words[0])} run {option} {written} pip" if path else "pip"
        command.rewrite = partial(_rewrite, command, pip, words[2:], scope.apart())
    _add_command(environments.acting_on(scope, environments.name_of(path)), command)


def conda_requirement(text: str) -> Requirement | None:
    """Read a conda requirement under PyPI's name. Its URL is the whole text, which may tell the kind of torch."""
    if found := from_conda(text):
        found.url = f"conda:{text.replace(' ', '')}"
    return found


def _rewrite(
    command: InstallCommand,
    pip: str,
    words: Sequence[Word],
    scope: Scope,
    parts: Sequence[Requested | Switch],
    torch: TorchSource | None,
) -> Edits:
    """Rewrite an install command. Parts that came from a requirements file are taken out of that file."""
    whole, own = command.place.whole, {word.place.tail for word in words}
    if not whole or not all(part.place.whole or isinstance(part, Switch) for part in parts):
        return ()
    removals = {part.place.whole: part.place.removed() for part in parts}
    elsewhere = [edit for part in parts if part.place.tail not in own for edit in removals[part.place.whole]]

    def install(*texts: str) -> str:
        quoted = (f"{whole.quote}{text}{whole.quote}" if re.search(r"[\[<>*$&?]", text) else text for text in texts)
        return " ".join([pip, "install", *quoted])

    ahead, export = _set_variables(scope, command.place, whole, torch) if torch else ((), "")
    first = ""
    if torch:
        own_options = (o for o in command.options if o.name in _KEPT_FOR_TORCH and command.tool != "conda")
        kept = [word for option in own_options for word in (option.name, option.value) if word]
        source = (word for option in index_options(torch.origin, "--index-url") for word in option)
        first = export + install(*kept, *torch.requirements, *source)
    moved = [f"{part.requirement.name}{part.requirement.specifier}" for part in parts if isinstance(part, ToPip)]
    last = install(*moved) if moved else ""
    magic = re.match(r"\s*%", command.place.text)  # %pip takes no other command.
    then = f"\n{magic[0]}" if magic else " && "
    if not (command.opaque or command.has("--requirement")) and all(wanted in parts for wanted in command.wanted):
        names = " ".join(wanted.requirement.name for wanted in command.wanted)
        is_torch = any(wanted.requirement.name == "torch" for wanted in command.wanted)
        note = "echo Keeping the ROCm torch that is installed" if is_torch else f"echo Not installed on ROCm - {names}"
        instead = then.join(filter(None, (first, last))) or ("pip show torch" if magic else note)
        return (*ahead, *whole.replaced(instead), *elsewhere)
    around = (*(whole.preceded(first + then) if first else ()), *(whole.followed(then + last) if last else ()))
    return (*ahead, *around, *(edit for edits in removals.values() for edit in edits))


def _set_variables(scope: Scope, place: Place, whole: Spot, torch: TorchSource) -> tuple[Edits, str]:
    """Set the build's variables so that they outlast the command: by edits, or else by words ahead of it."""
    values = {name: word.text for name, word in scope.variables.items()}
    if not (lacking := [f"{name}={value}" for name, value in torch.variables if values.get(name) != value]):
        return (), ""
    if scope.instruction:
        return scope.instruction.preceded(f"ENV {' '.join(lacking)}\n"), ""
    magic = re.match(r"(\s*)([!%]\s*)", place.text) if whole.cell else None
    if magic and (column := place.text.find(whole.text.splitlines()[0].rstrip())) >= 0:
        line = whole._replace(start=whole.start - column)
        return line.preceded("".join(f"{magic[1]}%env {each}\n" for each in lacking)), ""
    return (), "" if magic else f"export {' '.join(lacking)} && "
