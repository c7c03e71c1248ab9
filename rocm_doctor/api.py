"""The Python API, for training scripts and notebooks. Import its functions from `rocm_doctor`.

Arguments are named as the options of the commands. Nothing here prints or prompts: `on_event` hears what is going on,
and `ask` answers for whatever needs consent.
"""

import io
import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec

from rocm_doctor.attempts.job import words_of
from rocm_doctor.attempts.monitor import PATIENCE, TIME_LIMIT
from rocm_doctor.core.errors import InputError
from rocm_doctor.core.findings import Report
from rocm_doctor.core.i18n import _, set_language
from rocm_doctor.core.models.recipe import Precision
from rocm_doctor.display import render as render
from rocm_doctor.kernels.plan import KernelOptions
from rocm_doctor.kernels.result import KernelResult
from rocm_doctor.logs.causes import Explanation, explain_scan
from rocm_doctor.logs.log_input import open_log, scan_stream
from rocm_doctor.machine.diagnosis import Request, diagnose
from rocm_doctor.rehearsal.result import RehearsalResult
from rocm_doctor.rules.pages import known_ids
from rocm_doctor.smoke.plan import DEFAULT_BUDGET, SmokeOptions, Source
from rocm_doctor.smoke.result import SmokeResult
from rocm_doctor.system.notebook_kernel import extension_kernel, remembered_language
from rocm_doctor.wheels.pinning import Pin, PinOptions
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows import fix as fixing
from rocm_doctor.workflows import heal as healing
from rocm_doctor.workflows import kernels as trying
from rocm_doctor.workflows import pin as pinning
from rocm_doctor.workflows import rehearse as rehearsing
from rocm_doctor.workflows import smoke as proving
from rocm_doctor.workflows.dialogue import Consent, Dialogue, Event, Question
from rocm_doctor.workflows.explain import kernel_log_around
from rocm_doctor.workflows.fix import FixOptions, FixResult
from rocm_doctor.workflows.heal import HealResult
from rocm_doctor.workflows.job_files import for_job
from rocm_doctor.workflows.option_values import gathered
from rocm_doctor.workflows.other_builds import BuildOptions
from rocm_doctor.workflows.pin_file import pin_file

PathLike = str | os.PathLike[str]
Files = PathLike | Sequence[PathLike]
OnEvent = Callable[[Event], None]
Ask = Callable[[Question], bool]
Form = Literal["requirements", "constraints", "pyproject", "environment", "pylock", "dockerfile"]
_CHOICES = {
    "source": get_args(Source),
    "device": ("auto", "cpu", "cuda"),
    "dtype": get_args(Precision),
    "format": get_args(Form),
}


def check(
    *, python: PathLike | None = None, static: bool = True, model: str | None = None, files: Files = ()
) -> Report:
    """Examine an interpreter, by default the one that is running. `report.errors` is empty when training can start.

    With `static=False`, child processes also import torch and compute on the GPU. `files` are read, never run.
    """
    _speak_as_the_notebook()
    request = Request(python=os.fspath(python or sys.executable), static=static, model=model)
    if not files:
        return diagnose(request).report
    from rocm_doctor.files.checking import for_files, with_job

    request, job = for_files(request, _paths(files))
    return with_job(diagnose(request), job)


def explain(
    failure: BaseException | PathLike,
    *,
    log_only: bool = False,
    python: PathLike | None = None,
) -> Explanation:
    """The causes, likeliest first, of an exception, of a log given as a str, or of a log file given as a Path."""
    _speak_as_the_notebook()
    diagnosis = None if log_only else diagnose(Request(python=os.fspath(python or sys.executable), static=True))
    if isinstance(failure, BaseException):
        failure = "".join(traceback.format_exception(failure))
    if isinstance(failure, str):
        scan, ended = scan_stream(io.BytesIO(failure.encode(errors="replace")), _("The text")), None
    else:
        with open_log(Path(failure)) as stream:
            scan, ended = scan_stream(stream, os.fspath(failure)), os.fstat(stream.fileno()).st_mtime
    return explain_scan(scan, diagnosis, kernel_log="" if log_only else kernel_log_around(ended))


def fix(
    ids: Sequence[str] = (),
    *,
    python: PathLike | None = None,
    only: Sequence[str] = (),
    ignore: Sequence[str] = (),
    dry_run: bool = False,
    yes: bool = False,
    allow_system: bool = False,
    static: bool = False,
    recipe: str | None = None,
    model: str | None = None,
    gpu: str | None = None,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> FixResult:
    """Repair what `check` finds, as one change that `rocm-doctor undo` takes back. `result.ok`: no error is left.

    Without `yes` or `ask`, nothing is changed. `yes` covers the safe fixes; one that needs consent must be among `ids`.
    """
    given = _options(locals() | {"named": ids})
    return fixing.fix(gathered(Request, given), gathered(FixOptions, given), _dialogue(given))[0]


def pin(
    *,
    files: Files = (),
    python: PathLike | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    python_version: str | None = None,
    profile: str = "lora",
    recipe: str | None = None,
    extras: Sequence[str] = (),
    fresh: bool = False,
    offline: bool = False,
    torch: str | None = None,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    output: PathLike | None = None,
    format: Form | None = None,
    yes: bool = False,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> Pin:
    """Choose the torch build for this machine, or for another, and pin the stack around it. It installs nothing.

    With `output` it writes that file, or merges into it. A file of your own needs `yes`, or `ask` to agree.
    """
    given = _options(locals())
    request = for_job(gathered(Request, given), _paths(files), _dialogue(given))
    choice = (request, gathered(PinOptions, given), gathered(Mirrors, given), _dialogue(given))
    return pin_file(*choice, given["output"], format).pin if output else pinning.pin(*choice)


def smoke(
    *,
    python: PathLike | None = None,
    recipe: str | None = None,
    model: str | None = None,
    data: PathLike | None = None,
    labels: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
    dataset: str | None = None,
    encoding: str | None = None,
    download: bool = False,
    source: Source = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    dtype: Precision | None = None,
    budget: int = DEFAULT_BUDGET,
    steps: int | None = None,
    seed: int = 0,
    gpus: int = 1,
    output: PathLike | None = None,
    tables: PathLike | None = None,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> SmokeResult:
    """Fine-tune for at most `budget` seconds in a child process, and judge the run. See `result.passed`.

    A model is downloaded only with `download`, or if `ask` agrees.
    """
    given = _options(locals())
    return proving.smoke(gathered(Request, given), gathered(SmokeOptions, given), Mirrors(), _dialogue(given))


def kernels(
    *,
    python: PathLike | None = None,
    model: str | None = None,
    device: Literal["auto", "cpu", "cuda"] = "auto",
    dtype: Precision | None = None,
    apply: bool = False,
    other_builds: bool = False,
    switch: bool = False,
    yes: bool = False,
    allow_system: bool = False,
    gpu: str | None = None,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> KernelResult:
    """Try each operation of a model against float64, and search for cures. They hold only with `apply`, and consent."""
    given = _options(locals())
    options, builds = gathered(KernelOptions, given), gathered(BuildOptions, given)
    return trying.kernels(gathered(Request, given), options, _dialogue(given), builds)


def rehearse(
    command: PathLike | Sequence[PathLike],
    *,
    python: PathLike | None = None,
    to_end: bool = True,
    steps: int | None = None,
    time_limit: int = TIME_LIMIT,
    patience: int = PATIENCE,
    allow_network: bool = False,
    uncontained: bool = False,
    apply: bool = False,
    yes: bool = False,
    allow_system: bool = False,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> RehearsalResult:
    """Run a training job for a few steps without a trace, judge it, and forecast the whole run. See `result.passed`.

    `command` is its words, a line for a shell, or the Path of a script or a notebook.
    """
    given = _options(locals() | {"steps": None}) | {"steps": steps}
    try:
        options = msgspec.convert(given, rehearsing.RehearsalOptions)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    words = (
        words_of(command) if isinstance(command, str) else [command] if isinstance(command, os.PathLike) else command
    )
    return rehearsing.rehearse([os.fspath(word) for word in words], options, _dialogue(given))


def heal(
    *,
    files: Files = (),
    repair_file: PathLike | None = None,
    wheels: PathLike | None = None,
    replace_sdk: bool = False,
    python: PathLike | None = None,
    yes: bool = False,
    allow_system: bool = False,
    static: bool = False,
    recipe: str | None = None,
    model: str | None = None,
    data: PathLike | None = None,
    labels: Sequence[str] = (),
    columns: Mapping[str, str] | str | None = None,
    dataset: str | None = None,
    encoding: str | None = None,
    download: bool = False,
    source: Source = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    dtype: Precision | None = None,
    budget: int = DEFAULT_BUDGET,
    steps: int | None = None,
    seed: int = 0,
    gpus: int = 1,
    output: PathLike | None = None,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> HealResult:
    """The whole job: `fix`, `kernels`, then `smoke`. `result.passed`: the run passed, and no error is left."""
    given = _options(locals())
    request, mirrors = gathered(Request, given), gathered(Mirrors, given)
    options = gathered(SmokeOptions, given)
    return healing.heal(request, options, mirrors, _dialogue(given), _paths(files), given.get("repair_file"))


def _speak_as_the_notebook() -> None:
    if extension_kernel():
        set_language(remembered_language())


def _paths(files: Files) -> list[Path]:
    return [Path(path).expanduser() for path in ([files] if isinstance(files, str | os.PathLike) else files)]


def _options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """In the forms in which the command line gives them."""
    _speak_as_the_notebook()
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() & {
        "yes",
        "allow_system",
        "download",
        "apply",
        "dry_run",
        "to_end",
        "other_builds",
        "replace_sdk",
        "switch",
    }:
        _true_or_false(name, given[name])
    for name in given.keys() & _CHOICES.keys():
        if given[name] not in _CHOICES[name]:
            message = _("{name} must be one of {choices}, not {value}.")
            raise InputError(message.format(name=name, choices=", ".join(_CHOICES[name]), value=repr(given[name])))
    if not isinstance(given.get("python_version", ""), str):  # As a number, 3.10 would be 3.1.
        raise InputError(_('python_version must be text, such as "3.12".'))
    for name in given.keys() & {"named", "only", "ignore", "extras", "labels"}:
        words = (given[name],) if isinstance(given[name], str) else tuple(given[name])
        given[name] = words if name == "extras" else ",".join(words) or None if name == "labels" else known_ids(words)
    if isinstance(columns := given.get("columns"), Mapping):
        given["columns"] = ",".join(f"{role}={name}" for role, name in columns.items())
    given |= {
        name: Path(given[name]).expanduser()
        for name in given.keys() & {"data", "output", "tables", "repair_file", "wheels"}
    }
    given |= {name: os.fspath(given[name]) for name in given.keys() & {"python", "torch_index"}}
    plain = {name: given[name] for name in given.keys() & {"budget", "steps", "seed", "gpus"}}
    try:
        msgspec.convert(plain, SmokeOptions)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    given["ranks"], gpus = given.pop("gpus", 1), given.get("gpu", ())
    return {"python": sys.executable, "gpus": (gpus,) if isinstance(gpus, str) else tuple(gpus)} | given


def _dialogue(given: Mapping[str, Any]) -> Dialogue:
    on_event = given.get("on_event", lambda event: None)

    def ask(question: Question) -> bool:
        return _true_or_false("ask(…)", given["ask"](question))

    return Dialogue(gathered(Consent, given), on_event, ask if "ask" in given else None, given.get("cancel"))


def _true_or_false(name: str, value: object) -> bool:
    """The text "n" is true to Python, and must not pass for consent."""
    if not isinstance(value, bool):
        raise InputError(_("{name} must be True or False, not {value}.").format(name=name, value=repr(value)))
    return value
