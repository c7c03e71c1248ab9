"""The last crash in a log: its chain of exceptions, as Python, IPython or Rich printed them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from rocm_doctor.diagnosis.logs.scanner import LogLine

_HEADER = re.compile(r"Traceback \(most recent call last\)")
_FRAME = re.compile(
    r'\s*File "(?P<python>[^"]+)", line \d'
    r"|(?:File )?\[?(?P<ipython>[~/<]\S+|[A-Za-z]:\\\S+?)(?::\d+|\]\(\S+\))?(?:,? in \S|$)"
    r"|(?P<cell>(?:Cell|Input) In ?\[)"
    r"|│ (?P<rich>\S+):\d+ in "
)
_EXCEPTION = re.compile(r"(?:[A-Za-z_]\w*\.)*(?P<type>(?:[A-Z]\w*)?(?:Error|Exception|Interrupt|Iteration))(?::|$)")
_LIBRARY = re.compile(r"(?i)(?:site|dist)-packages|[/\\]lib[/\\]python|<frozen |\.pyx$|^/opt/rocm")
# A launcher's own traceback says only that the worker above it died.
_LAUNCHERS = {"ChildFailedError", "CalledProcessError", "ProcessExitedException"}
# Compiled code has no frames, so its errors seem to come from the caller. These types are seldom its own.
_SLIPS = {
    "AssertionError", "AttributeError", "FileNotFoundError", "IndentationError", "IndexError", "JSONDecodeError",
    "KeyError", "NameError", "SyntaxError", "TabError", "TypeError", "UnboundLocalError", "UnicodeDecodeError",
    "ValueError", "ZeroDivisionError",
}  # fmt: skip
_BAD_DATA = {"FileNotFoundError", "JSONDecodeError", "UnicodeDecodeError"}


class Raised(NamedTuple):
    type: str
    line: LogLine
    frame: str  # The file of its innermost frame; empty when the log has none.

    @property
    def in_script(self) -> bool:
        return not _LIBRARY.search(self.frame)

    @property
    def is_slip(self) -> bool:
        """An ordinary mistake in the user's own code or data."""
        return self.type in _BAD_DATA or (self.type in _SLIPS and self.in_script)


class Crash(NamedTuple):
    start: int  # The number of its first line.
    root: Raised
    last: Raised

    def wraps_root_at(self, line_number: int) -> bool:
        return self.root.line.number < line_number == self.last.line.number


def last_crash(lines: Iterable[LogLine]) -> Crash | None:
    """An exception that was being handled is no root: only `raise … from …` carries the cause along."""
    crashes: list[Crash] = []
    start, frame, link = 0, "", ""
    for line in lines:
        if line.text.startswith(("The above exception was the direct", "During handling of the above")):
            link = line.text
        elif _HEADER.search(line.text):
            start, frame = line.number, ""
        elif found := _FRAME.match(line.text):
            frame = found[found.lastgroup or 0]
        elif found := _EXCEPTION.match(line.text):
            raised = Raised(found["type"], line, frame)
            if link and crashes:
                earlier = crashes.pop()
                crashes.append(Crash(earlier.start, earlier.root if "direct" in link else raised, raised))
            elif start or (found["type"] != "Error" and (not crashes or frame)):
                crashes.append(Crash(start or line.number, raised, raised))
            start, frame, link = 0, "", ""
    own = [crash for crash in crashes if crash.last.type not in _LAUNCHERS]
    return (own or crashes)[-1] if crashes else None
