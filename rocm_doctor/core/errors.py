"""Errors that are meant for the user. Anything else is a bug in the doctor, and exits with 3."""


class DoctorError(Exception):
    """The job could not be done, or was refused. The message names the cause."""

    status = 1


class InputError(DoctorError):
    """Wrong usage, or input that cannot be read."""

    status = 2


class Cancelled(DoctorError):
    """The user stopped the work."""

    status = 130
