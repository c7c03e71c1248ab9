"""The Python API, for training scripts and notebooks. Import its functions from `rocm_doctor`.

Arguments are named as the options of the commands. Nothing here prints or prompts: `on_event` hears what is going on,
and `ask` answers for whatever needs consent.
"""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import msgspec

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.facts.recipe import Precision
from rocm_doctor.core.findings import Report
from rocm_doctor.diagnosis.finding_pages import known_ids
from rocm_doctor.diagnosis.logs.causes import Explanation
from rocm_doctor.diagnosis.logs.log_input import explain_stream, explain_text, open_log
from rocm_doctor.diagnosis.machine import Request, diagnose
from rocm_doctor.display import render as render
from rocm_doctor.proof.smoke_plan import DEFAULT_BUDGET, SmokeOptions, Source
from rocm_doctor.proof.smoke_result import SmokeResult
from rocm_doctor.wheels.pinning import Pin, PinOptions
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows import fix as fixing
from rocm_doctor.workflows import heal as healing
from rocm_doctor.workflows import pin as pinning
from rocm_doctor.workflows import smoke as proving
from rocm_doctor.workflows.dialogue import Consent, Dialogue, Event, Question
from rocm_doctor.workflows.fix import FixOptions, FixResult
from rocm_doctor.workflows.heal import HealResult
from rocm_doctor.workflows.option_values import gathered

PathLike = str | os.PathLike[str]
OnEvent = Callable[[Event], None]
Ask = Callable[[Question], bool]


def check(*, python: PathLike | None = None, static: bool = True, model: str | None = None) -> Report:
    """Examine an interpreter, by default the one that is running. `report.errors` is empty when training can start.

    With `static=False`, child processes also import torch and compute on the GPU.
    """
    return diagnose(Request(python=os.fspath(python or sys.executable), static=static, model=model)).report


def explain(
    failure: BaseException | PathLike,
    *,
    log_only: bool = False,
    python: PathLike | None = None,
) -> Explanation:
    """The causes, likeliest first, of an exception, of a log given as a str, or of a log file given as a Path."""
    diagnosis = None if log_only else diagnose(Request(python=os.fspath(python or sys.executable), static=True))
    if isinstance(failure, BaseException):
        failure = "".join(traceback.format_exception(failure))
    if isinstance(failure, str):
        return explain_text(failure, diagnosis)
    with open_log(Path(failure)) as stream:
        return explain_stream(stream, os.fspath(failure), diagnosis)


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
    python: PathLike | None = None,
    gpu: str | None = None,
    driver: str | None = None,
    python_version: str | None = None,
    profile: str = "lora",
    recipe: str | None = None,
    extras: Sequence[str] = (),
    fresh: bool = False,
    offline: bool = False,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> Pin:
    """Choose the torch build for this machine, or for another, and pin the stack around it. It changes nothing."""
    given = _options(locals())
    return pinning.pin(
        gathered(Request, given), gathered(PinOptions, given), gathered(Mirrors, given), _dialogue(given)
    )


def smoke(
    *,
    python: PathLike | None = None,
    recipe: str | None = None,
    model: str | None = None,
    data: PathLike | None = None,
    labels: Sequence[str] = (),
    download: bool = False,
    source: Source = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    dtype: Precision | None = None,
    budget: int = DEFAULT_BUDGET,
    steps: int | None = None,
    seed: int = 0,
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


def heal(
    *,
    python: PathLike | None = None,
    yes: bool = False,
    allow_system: bool = False,
    static: bool = False,
    recipe: str | None = None,
    model: str | None = None,
    data: PathLike | None = None,
    labels: Sequence[str] = (),
    download: bool = False,
    source: Source = "auto",
    device: Literal["auto", "cpu", "cuda"] = "auto",
    dtype: Precision | None = None,
    budget: int = DEFAULT_BUDGET,
    steps: int | None = None,
    seed: int = 0,
    output: PathLike | None = None,
    index_url: str | None = None,
    torch_index: PathLike | None = None,
    tables: PathLike | None = None,
    ask: Ask | None = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> HealResult:
    """The whole job: `fix`, then `smoke`. `result.passed`: the run passed, and no error is left."""
    given = _options(locals())
    request, mirrors = gathered(Request, given), gathered(Mirrors, given)
    return healing.heal(request, gathered(SmokeOptions, given), mirrors, _dialogue(given))


def _options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """In the forms in which the command line gives them."""
    given = {name: value for name, value in arguments.items() if value is not None}
    for name in given.keys() & {"named", "only", "ignore", "extras", "labels"}:
        words = (given[name],) if isinstance(given[name], str) else tuple(given[name])
        given[name] = words if name == "extras" else ",".join(words) or None if name == "labels" else known_ids(words)
    given |= {name: Path(given[name]).expanduser() for name in given.keys() & {"data", "output", "tables"}}
    given |= {name: os.fspath(given[name]) for name in given.keys() & {"python", "torch_index"}}
    plain = {name: given[name] for name in given.keys() & {"source", "device", "dtype", "budget", "steps", "seed"}}
    try:
        msgspec.convert(plain, SmokeOptions)
    except msgspec.ValidationError as error:
        raise InputError(str(error)) from error
    return {"python": sys.executable, "gpus": (given["gpu"],) if "gpu" in given else ()} | given


def _dialogue(given: Mapping[str, Any]) -> Dialogue:
    on_event = given.get("on_event", lambda event: None)
    return Dialogue(gathered(Consent, given), on_event, given.get("ask"), given.get("cancel"))
