"""Plain reports are lists of toned lines, which the CLI and the TUI both draw."""

import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from rocm_doctor.core.findings import Finding, Fix, Layer, LayerSummary
from rocm_doctor.core.i18n import N_, _

Tone = Literal["error", "warning", "info", "ok", "command", "strong", "dim"]

MARKS = {"error": "✗", "warning": "!", "info": "i", "ok": "✓", "skipped": "-"}
SEVERITY_NAMES = {"error": N_("error"), "warning": N_("warning"), "info": N_("info")}
LEVEL_NAMES = {"safe": N_("safe"), "consent": N_("needs consent"), "manual": N_("manual")}
LAYER_NAMES: dict[Layer, str] = {
    "gpu": N_("GPU"),
    "driver": N_("Driver"),
    "rocm": N_("ROCm"),
    "torch": N_("torch"),
    "libraries": N_("Libraries"),
    "model": N_("Model"),
    "system": N_("System"),
}
# A command for a cell is not broken, so that it can be pasted.
_BREAKS = (
    r"(?:[^\s\u4e00-\u9fff]*`[%!][^`]*`[.,;:)]*|（?[\u4e00-\u9fff]|[^\s\u4e00-\u9fff，。；：、）？]+|\S)"
    r"[，。；：、）？]*\s*"
)
_HANGS = re.compile(r"[-✓✗!i] \S+ {2,}| *[-?✓✗!] ")  # A row of a table, or an item of a list.


class Line(NamedTuple):
    text: str = ""
    tone: Tone | None = None
    wraps: bool = False  # Commands never do, so that they can be copied.


class Remark(NamedTuple):
    """A sentence for the user, with the names that it lists and the commands that it offers."""

    text: str
    tone: Tone | None = None
    items: Sequence[str] = ()
    commands: Sequence[str] = ()
    new_topic: bool = False


def cells(text: str) -> int:
    return sum(2 if unicodedata.east_asian_width(char) in "WF" else 1 for char in text)


def pad(text: str, width: int) -> str:
    return text + " " * (width - cells(text))


def paragraph(text: str, indent: str = "", tone: Tone | None = None) -> Iterator[Line]:
    yield Line(indent + " ".join(text.split()).replace("。 ", "。"), tone, wraps=True)


def wrapped(text: str, width: int, *, fold: bool = False) -> Iterator[str]:
    """Wrap a text and keep its indent. Chinese may break after any character, but never before punctuation."""
    indent = text[: len(text) - len(text.lstrip())]
    line, hang = indent, " " * cells(hanging[0]) if (hanging := _HANGS.match(text)) else indent
    words, room = re.findall(_BREAKS, text.lstrip()), max(1, width - len(hang))
    if fold:  # A path that is longer than a line.
        words = [word[at : at + room] for word in words for at in range(0, len(word), room)]
    for word in words:
        if line.strip() and cells((line + word).rstrip()) > width:
            yield line.rstrip()
            line = hang
        line += word
    yield line


def table_lines(table: list[list[str]]) -> Iterator[Line]:
    """Align a table whose first row is its header, and whose other rows are a title and numbers."""
    widths = [max(map(cells, column)) for column in zip(*table, strict=True)]
    for number, (title, *values) in enumerate(table):
        aligned = (" " * (width - cells(value)) + value for value, width in zip(values, widths[1:], strict=True))
        yield Line("  " + "  ".join([pad(title, widths[0]), *aligned]), None if number else "strong")
    if table:
        yield Line()


def layer_tone(layer: LayerSummary) -> Tone:
    return "dim" if layer.status == "skipped" else layer.status


def fix_lines(fix: Fix) -> Iterator[Line]:
    level = _("an edit") if fix.edits else _(LEVEL_NAMES[fix.level])
    yield from paragraph(_("Fix ({level}): {summary}").format(level=level, summary=fix.summary), "  ")
    for command in fix.commands:
        yield Line(f"    {command}", "command")
    yield from (Line(f"    {line}", "command" if line.startswith("+") else "dim") for line in fix.diff)


def finding_lines(finding: Finding) -> Iterator[Line]:
    yield Line(f"{MARKS[finding.severity]} {_(SEVERITY_NAMES[finding.severity])}  {finding.id}", finding.severity)
    yield from paragraph(finding.message, "  ")
    for evidence in finding.evidence:
        yield Line("    " + evidence.replace("\n", " "), "dim")
    if finding.fix:
        yield from fix_lines(finding.fix)


def remark_lines(*remarks: Remark) -> Iterator[Line]:
    for remark in remarks:
        yield from (*[Line()] * remark.new_topic, *paragraph(remark.text, tone=remark.tone))
        yield from (Line(f"    {item}") for item in remark.items)
        yield from (Line(f"    {command}", "command") for command in remark.commands)


def secret_lines(variables: Sequence[str]) -> Iterator[Line]:
    """Say to set the variables that a command names in place of secrets."""
    note = _("First set {name} to the value that you gave. It holds a secret, so it is not shown.")
    return (line for name in variables for line in paragraph(note.format(name=name)))


def unset_secret_lines(command: str) -> Iterator[Line]:
    """Say to set those variables of a command that stand for secrets, and that the shell does not have."""
    names = dict.fromkeys(re.findall(r'"\$\{(\w+):\?\}"', command))
    return secret_lines([name for name in names if name not in os.environ])


def next_line(command: str) -> Line:
    return Line(_("Next: {command}").format(command=command), "command")
