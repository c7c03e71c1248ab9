"""Errors that are meant for the user. Anything else is a bug in the doctor, and exits with 3."""

import threading

from rocm_doctor.core.i18n import _
from rocm_doctor.core.text import size


class DoctorError(Exception):
    """The job could not be done, or was refused. The message names the cause."""

    status = 1


class InputError(DoctorError):
    """Wrong usage, or input that cannot be read."""

    status = 2


class Cancelled(DoctorError):
    """The user stopped the work."""

    status = 130


def stop_if_cancelled(cancel: threading.Event | None) -> None:
    if cancel and cancel.is_set():
        raise Cancelled(_("Cancelled."))


def cannot_read(path: object, error: Exception) -> InputError:
    return InputError(_("Cannot read {path}: {error}").format(path=path, error=getattr(error, "strerror", error)))


def environment_changed() -> DoctorError:
    return DoctorError(_("The environment has changed since it was examined. Try again."))


def file_changed(path: object) -> DoctorError:
    return DoctorError(_("{path} has changed since it was read. Try again.").format(path=path))


def change_cut_short() -> DoctorError:
    return DoctorError(_("A change to this environment was cut short. `rocm-doctor undo` takes it back."))


def refuse_past(limit: int, count: int, path: object) -> None:
    if count > limit:
        raise InputError(_("{path} is larger than {limit}.").format(path=path, limit=size(limit)))
