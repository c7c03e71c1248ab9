"""The API's keyword arguments, which are the fields of the values that workflows take, as the CLI's options are."""

import functools
import inspect
import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, TypeVar, get_args, get_origin

import msgspec
from msgspec.structs import fields

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.i18n import _, set_language
from rocm_doctor.machine.diagnosis import Request
from rocm_doctor.rules.pages import known_ids
from rocm_doctor.system.notebook_kernel import extension_kernel, remembered_language
from rocm_doctor.wheels.resolving.mirrors import Mirrors
from rocm_doctor.workflows.dialogue import Consent
from rocm_doctor.workflows.other_builds import BuildOptions

Result = TypeVar("Result")
_SHARED = {field.name: field for kind in (Request, Mirrors, Consent, BuildOptions) for field in fields(kind)}
_SHARED["gpu"] = _SHARED.pop("gpus")
_NOT_OPTIONS = ("named", "mirrors", "bounds")
_DEFAULTS = {"gpu": None, "labels": ()}  # Where they are not the field's.


def with_options(
    own: type[msgspec.Struct], shared: str, *more: type[msgspec.Struct]
) -> Callable[[Callable[..., Result]], Callable[..., Result]]:
    """Replace a function's `**given` by the fields of `own` and `more`, the `shared` options, and the callbacks."""
    options = {name: _SHARED[name] for name in shared.split()}
    options |= {
        field.encode_name: field for kind in (*more, own) for field in fields(kind) if field.name not in _NOT_OPTIONS
    }
    keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
    added = [keyword(name, default=_DEFAULTS.get(name, field.default)) for name, field in options.items()]
    added += [keyword(name, default=None) for name in ("ask", "on_event", "cancel")]

    def decorate(function: Callable[..., Result]) -> Callable[..., Result]:
        written = inspect.signature(function)
        signature = written.replace(parameters=[*list(written.parameters.values())[:-1], *added])

        @functools.wraps(function)
        def call(*arguments: Any, **keywords: Any) -> Result:
            speak_as_the_notebook()
            given = {"python": sys.executable}
            for name, value in signature.bind(*arguments, **keywords).arguments.items():
                if name not in options:
                    given[name] = value
                elif value is not None:
                    given[options[name].name] = checked(name, value, options[name].type)
            return function(**given)

        call.__signature__ = signature  # type: ignore[attr-defined]
        return call

    return decorate


def checked(name: str, value: Any, kind: Any) -> Any:
    """Convert an argument to the form in which the command line gives it, or refuse it."""
    if kind is bool and not isinstance(value, bool):  # The text "n" is true to Python, and must not pass for consent.
        raise InputError(_("{name} must be True or False, not {value}.").format(name=name, value=repr(value)))
    choices = [word for part in (kind, *get_args(kind)) if get_origin(part) is Literal for word in get_args(part)]
    if choices and value not in choices:
        message = _("{name} must be one of {choices}, not {value}.")
        raise InputError(message.format(name=name, choices=", ".join(choices), value=repr(value)))
    if Path in get_args(kind):
        return Path(value).expanduser()
    if get_origin(kind) is tuple or name == "labels":
        words = (value,) if isinstance(value, str) else tuple(value)
        if name == "labels":
            return ",".join(words) or None
        return known_ids(words) if name in ("ids", "only", "ignore") else words
    if name == "columns" and isinstance(value, Mapping):
        return ",".join(f"{role}={column}" for role, column in value.items())
    try:
        return msgspec.convert(os.fspath(value) if isinstance(value, os.PathLike) else value, kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}") from error


def speak_as_the_notebook() -> None:
    if extension_kernel():
        set_language(remembered_language())
