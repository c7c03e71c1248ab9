"""HTML that needs no network and runs no script. All text is redacted and escaped."""

from collections.abc import Iterable, Sequence
from html import escape

from rocm_doctor.core.redaction import redact
from rocm_doctor.core.text import printable
from rocm_doctor.reports.commands import spelt
from rocm_doctor.reports.lines import Line, Tone

INK, GREY = "#3b7ddd", "#808890"
TONES: dict[Tone | None, str] = {  # Readable on a light page and on a dark one.
    "error": "color: #d43c3c; font-weight: bold",
    "warning": "color: #b87d00; font-weight: bold",
    "info": f"color: {INK}",
    "ok": "color: #1a8a4a",
    "command": "color: #1a8c9c",
    "strong": "font-weight: bold",
    "dim": "opacity: .65",
    None: "",
}
_STYLE = """
:root { color-scheme: light dark }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 60rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin-top: 2rem; font-size: 1.1rem } section { overflow-x: auto }
table { border-collapse: collapse } th, td { padding: .25rem .7rem; border-bottom: 1px solid #8884; text-align: left }
.numbers td + td, .numbers th + th { text-align: right; font-variant-numeric: tabular-nums }
pre, td { white-space: pre-wrap; overflow-wrap: break-word; vertical-align: top }
"""


def element(tag: str, text: object, attributes: str = "") -> str:
    return f"<{' '.join(filter(None, [tag, attributes]))}>{escaped(text)}</{tag}>"


def escaped(text: object) -> str:
    return escape(printable(redact(str(text))))


def section(title: str, body: str) -> str:
    return f"<section>{element('h2', title)}{body}</section>\n" if body else ""


def bullets(items: Iterable[str]) -> str:
    return f"<ul>{body}</ul>" if (body := "".join(element("li", item) for item in items)) else ""


def table(header: Sequence[str], rows: Iterable[Iterable[object]], kind: str = "") -> str:
    """Make a table, or nothing if it has no rows. A cell that is a pair is a text and its style."""

    def cell(value: object) -> str:
        return element("td", value[0], f'style="{value[1]}"') if isinstance(value, tuple) else element("td", value)

    head = "".join(element("th", title) for title in header)
    body = "".join(f"<tr>{''.join(map(cell, row))}</tr>\n" for row in rows)
    return f'<table class="{kind}"><tr>{head}</tr>\n{body}</table>' if body else ""


def lines_in_a_cell(lines: Iterable[Line]) -> str:
    """Show a plain report in a notebook. Its commands are redacted so that they still run."""
    spans = (f'<span style="{TONES[line.tone]}">{escape(spelt(line, for_a_cell=True))}</span>' for line in lines)
    return '<pre style="white-space: pre-wrap">' + "\n".join(spans) + "</pre>"


def page(title: str, notes: Iterable[str], sections: Iterable[str], tone: Tone | None = None) -> str:
    head = '<!doctype html>\n<meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    top = element("h1", title, f'style="{TONES[tone]}"') + "".join(element("p", note) for note in notes)
    return f"{head}{element('title', title)}<style>{_STYLE}</style>\n{top}\n{''.join(sections)}"
