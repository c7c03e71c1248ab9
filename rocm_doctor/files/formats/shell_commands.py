"""What one command does for a job: it installs, starts a container, changes the environment, or trains."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from rocm_doctor.core.files.places import Place
from rocm_doctor.core.files.written_job import Image
from rocm_doctor.files.formats import shell_environments as environments
from rocm_doctor.files.formats.docker_runs import read_docker_run
from rocm_doctor.files.formats.install_lines import read_conda, read_pip
from rocm_doctor.files.formats.launch_lines import is_launcher, read_launch
from rocm_doctor.files.scope import UNKNOWN, Scope, Word

_WRAPPERS = ("sudo", "env", "time", "nohup", "exec", "command", "timeout", "srun", "nice", "stdbuf")
_MAKERS = ("venv", "virtualenv")
_CONDAS = ("conda", "mamba", "micromamba")
# What follows runs in an environment that the file does not describe.
_ELSEWHERE = re.compile(r"singularity|apptainer|enroot|--container-image.*|--container(=.*)?")
_BUILDS = re.compile(r"make|.*setup\.py (install|develop).*|uv (sync|add)|(poetry|pdm|pixi) (install|add|sync)")


def run_command(scope: Scope, words: Sequence[Word], own: dict[str, Word], place: Place) -> None:
    """Read one simple command. `own` are the variables that are set for it alone."""
    scope.job.strings += [(word.text.rpartition("=")[2], word.place) for word in words]
    names = [word.text.rpartition("/")[2] for word in words]
    if any(_ELSEWHERE.fullmatch(name) for name in names[:12]) and names[0] != "echo":
        scope.apart().enter("unknown", Image(UNKNOWN, place))
        return
    if names[0] in _WRAPPERS or (names[0] in (*_CONDAS, "uv", "poetry") and names[1:2] == ["run"]):
        programs = (i for i, name in enumerate(names[1:], 1) if _is_program(name))
        at = next(
            (i for i in programs if names[i - 1] not in environments.NAMING_OPTIONS or "run" not in names[:i]), None
        )
        if at is None:
            return
        own = own | {w.text.partition("=")[0]: w._replace(text=w.text.partition("=")[2]) for w in words[:at]}
        scope.job.calls += [("uv run", place)] * (names[0] == "uv")
        if "run" in names[:at] and any(name in _CONDAS for name in names[:at]):
            scope = environments.acting_on(scope, environments.name_of(environments.named_by(words[:at])))
        lead, words, names = words[:at], words[at:], names[at:]
    else:
        lead = []
    program = names[0]
    scope.job.calls.append((program, words[0].place if len(words) == 1 else place._replace(value=None)))
    pip = next((i for i, name in enumerate(names[:4]) if re.fullmatch(r"(-m)?pip[\d.]*", name)), None)
    if program in ("echo", "printf"):
        return
    if program in ("docker", "podman", "nvidia-docker") and "run" in names[1:3]:
        inside, command = read_docker_run(scope, words[names.index("run") :], place)
        if command:
            run_command(inside, command, {}, command[0].place)
    elif pip is not None or (program.startswith("$") and names[1:2] == ["install"]):
        read_pip(scope, [*lead, *words], len(lead) + (pip or 0), own, place)
    elif program in ("source", ".", *_CONDAS) and "activate" in names[1:2]:
        named = next((word.text for word in words[2:] if not word.text.startswith("-")), "")
        environments.activate(scope, environments.name_of(named) or environments.holding(words[1].text))
    elif "deactivate" in names[:2]:
        environments.activate(scope, "")
    elif program in _CONDAS:
        read_conda(scope, words, place)
    elif program == "virtualenv" or (re.match(r"python|uv$|\$", program) and set(_MAKERS) & set(names[1:3])):
        environments.make_venv(scope, words[1 + next(i for i, name in enumerate(names) if name in _MAKERS) :])
    elif program in ("bash", "sh", "zsh", "source", ".") or program.endswith(".sh"):
        _run_script(scope, words if program.endswith(".sh") else words[1:], place, apart=program not in ("source", "."))
    elif program == "cd" and words[1:] and not re.match(r"[/~$-]", words[1].text):
        scope.folders = [path for folder in scope.folders if os.path.isdir(path := folder / words[1].text)]
    elif (
        names[:2] == ["module", "load"] or _BUILDS.fullmatch(" ".join(names[:2])) or _BUILDS.fullmatch(" ".join(names))
    ):
        scope.may_install(place)
    elif is_launcher(program):
        read_launch(scope, words, own, place)


def _is_program(name: str) -> bool:
    return is_launcher(name) or bool(re.fullmatch(r"pip[\d.]*|uv|conda|mamba|docker|podman|bash|sh|.*\.(sh|py)", name))


def _run_script(scope: Scope, words: Sequence[Word], place: Place, apart: bool) -> None:
    child = scope.apart() if apart else scope
    script = next((word for word in words if not word.text.startswith("-")), None)
    if script and script.inner and any(re.fullmatch(r"-\w*c", word.text) for word in words):
        child.read("shell", script.inner())
    elif not (script and child.follow(script.text, place, "shell")) and not Path(script.text if script else "").match(
        ".*rc"
    ):
        scope.may_install(place)
