"""The notebook's page, for a command that `%rocm_doctor` started. The kernel's side is notebook/child.py."""

import json
import os

import msgspec

from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line


class Page(msgspec.Struct, frozen=True):
    """Click's `obj`. Each request is a line of JSON, and the answer to a question is one letter."""

    channel: int
    can_ask: bool

    def confirm(self, question: str) -> bool:
        self._send(question=spelt(Line(question)))
        return os.read(self.channel, 1) == b"y"

    def draw(self, result: object) -> None:
        """Show the plots of a result that holds a smoke run."""
        from rocm_doctor.display.results import plots_of

        if drawn := plots_of(result):
            self._send(html=drawn)

    def _send(self, **request: str) -> None:
        with open(self.channel, "w", closefd=False) as channel:
            print(json.dumps(request), file=channel)


def connect() -> Page | None:
    """Take the page over from the extension, so that no child of ours inherits it."""
    if not (given := os.environ.pop("ROCM_DOCTOR_PAGE", None)):
        return None
    page = Page(**json.loads(given))
    os.set_inheritable(page.channel, False)
    return page
