"""Name what is wrong with an index, from its answer or from the words of whoever failed to reach it."""

import re
from http.client import responses
from typing import Literal, NamedTuple

from rocm_doctor.core.errors import DoctorError
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.machine.torch_family import TorchIndex
from rocm_doctor.core.redaction import hide_secrets

Kind = Literal["login", "forbidden", "proxy", "busy", "portal", "absent", "certificate", "timeout", "unreachable"]
_STATUSES: dict[int, Kind] = {
    401: "login", 403: "forbidden", 404: "absent", 407: "proxy", 408: "timeout", 410: "absent", 429: "busy",
    511: "portal",
}  # fmt: skip
_WORDS: dict[Kind, str] = {
    "timeout": r"timed out|timeout",
    "certificate": r"certificate|unknownissuer|unknown.?ca\b",
    "proxy": r"proxy|tunnel",
    "login": r"missing credentials",
}
# What happened, and what to do about it.
_TEXTS: dict[Kind, tuple[str, str]] = {
    "login": (N_("The index {url} refused the login ({detail})."), N_("Give it a valid password or token.")),
    "forbidden": (N_("The index {url} refused access ({detail})."), N_("Check its address and your login.")),
    "proxy": (
        N_("The proxy did not let a request to {url} through ({detail})."),
        N_("Check the proxy's address and login, in pip's `proxy` setting or in HTTPS_PROXY."),
    ),
    "busy": (N_("The index {url} refuses so many requests ({detail})."), N_("Try again later.")),
    "portal": (
        N_("The index {url} answered with a web page that lists no packages, such as a login portal's ({detail})."),
        N_("Check its address, or sign in to the network first."),
    ),
    "absent": (N_("The index {url} has no such page or file ({detail})."), N_("Check its address.")),
    "certificate": (
        N_("A certificate was not accepted when connecting to {url} ({detail})."),
        N_("PIP_CERT names the file of its authority, and PIP_CLIENT_CERT that of your own certificate."),
    ),
    "timeout": (N_("The index {url} timed out ({detail})."), N_("UV_HTTP_TIMEOUT sets the seconds to wait.")),
    "unreachable": (N_("The index {url} could not be reached ({detail})."), N_("Check its address, or try later.")),
}


class Fault(NamedTuple):
    kind: Kind
    detail: str

    @classmethod
    def of_status(cls, status: int) -> "Fault":
        return cls(_STATUSES.get(status, "unreachable"), f"HTTP {status} {responses.get(status, '')}".strip())

    @classmethod
    def told_by(cls, report: str) -> "Fault":
        """Read an error of uv or of our own client, whose last line is the cause."""
        if status := re.search(r"HTTP status \w+ error \((\d{3})|ProxyError: (407)", report):
            return cls.of_status(int(status[1] or status[2]))
        words = re.sub(r"\w+://\S+", "", report).lower()
        kind = next((kind for kind, pattern in _WORDS.items() if re.search(pattern, words)), None)
        cause = report.partition("hint:")[0].strip().splitlines()[-1].strip().removeprefix("cause: ")
        return cls(kind or "unreachable", cause)

    @property
    def may_mean_absent(self) -> bool:
        """Whether a sound index may answer so for a package that it lacks. The vendors answer 403."""
        return self.kind in ("absent", "forbidden", "portal")

    @property
    def is_an_answer(self) -> bool:
        """Whether a server said it, so that uv is told the same."""
        return self.kind == "portal" or self.detail.startswith("HTTP ")

    def about(self, url: str) -> str:
        return hide_secrets(_(_TEXTS[self.kind][0]).format(url=TorchIndex(url).public.url, detail=self.detail))


class IndexFault(DoctorError):
    """An index refused, could not be reached, or answered with something else. No choice of versions mends that."""

    def __init__(self, url: str, fault: Fault, *more: str) -> None:
        super().__init__(" ".join([fault.about(url), _(_TEXTS[fault.kind][1]), *more]))
        self.url, self.fault = url, fault
