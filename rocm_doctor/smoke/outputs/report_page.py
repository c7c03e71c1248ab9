"""A smoke result as one page that needs no network and runs no script."""

from collections.abc import Iterable, Iterator, Sequence
from html import escape

from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.text import printable
from rocm_doctor.smoke.outputs.row_text import account_sentences, account_table, recall_table
from rocm_doctor.smoke.outputs.text import (
    GATE_LOOKS,
    OUTCOMES,
    confusion_table,
    figures,
    score_table,
    uncertainty,
)
from rocm_doctor.smoke.result import SmokeResult

STYLE = """
:root { color-scheme: light dark; --ok: #1a8a4a; --error: #d43c3c; --warning: #b87d00; --dim: #808890 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 50rem; margin: 2rem auto; padding: 0 1rem }
h1 { margin-bottom: 0 } h2 { margin-top: 2rem; font-size: 1.1rem } section { overflow-x: auto }
table { border-collapse: collapse } th, td { padding: .25rem .7rem; border-bottom: 1px solid #8884; text-align: left }
.numbers td, .numbers th + th { text-align: right; font-variant-numeric: tabular-nums }
pre, .answers td { white-space: pre-wrap; overflow-wrap: anywhere; vertical-align: top }
.ok { color: var(--ok) } .error { color: var(--error) } .warning { color: var(--warning) } .dim { color: var(--dim) }
"""
INK, GREY = "#3b7ddd", "#808890"
WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 760, 220, 44, 10, 24


def _text(text: str) -> str:
    return escape(printable(redact(text)))


def _section(title: str, body: str) -> str:
    return f"<section><h2>{_text(title)}</h2>{body}</section>" if body else ""


def _list(items: Iterable[str]) -> str:
    return f"<ul>{body}</ul>" if (body := "".join(f"<li>{_text(item)}</li>" for item in items)) else ""


def _table(table: list[list[str]], *, shaded: bool = False) -> str:
    def cell(value: str, row: Sequence[str]) -> str:
        share = int(value) / max(1, sum(map(int, row))) if shaded else 0
        return f'<td style="background: rgb(59 125 221 / {0.7 * share:.2f})">{_text(value)}</td>'

    if not table:
        return ""
    header = "".join(f"<th>{_text(title)}</th>" for title in table[0])
    rows = (f"<tr><th>{_text(name)}</th>{''.join(cell(value, row) for value in row)}</tr>" for name, *row in table[1:])
    return f'<table class="numbers"><tr>{header}</tr>{"".join(rows)}</table>'


def _answers(result: SmokeResult) -> str:
    header = "".join(f"<th>{_text(title)}</th>" for title in (_("Text"), _("Expected"), _("Before"), _("After")))
    rows = "".join(
        "<tr>"
        + "".join(f"<td>{_text(text)}</td>" for text in (one.text, one.expected, one.before, one.after))
        + "</tr>"
        for one in result.answers
    )
    return f'<table class="answers"><tr>{header}</tr>{rows}</table>' if rows else ""


def _svg(shapes: Iterable[str], height: int, title: str) -> str:
    look = f'style="width: 100%; max-width: {WIDTH}px" font-size="12" fill="currentColor"'
    return f'<svg viewBox="0 0 {WIDTH} {height}" {look} role="img" aria-label="{_text(title)}">{"".join(shapes)}</svg>'


def _loss_shapes(losses: Sequence[float]) -> Iterator[str]:
    top, floor = max(losses) or 1.0, HEIGHT - BOTTOM

    def y(loss: float) -> float:
        return floor - loss / top * (floor - TOP)

    for level in (top * quarter / 4 for quarter in range(5)):
        yield f'<line x1="{LEFT}" x2="{WIDTH}" y1="{y(level):.1f}" y2="{y(level):.1f}" stroke="#8884"/>'
        yield f'<text x="{LEFT - 6}" y="{y(level) + 4:.1f}" text-anchor="end">{level:.2f}</text>'
    stride = (WIDTH - LEFT) / max(1, len(losses) - 1)
    points = " ".join(f"{LEFT + step * stride:.1f},{y(loss):.1f}" for step, loss in enumerate(losses))
    yield f'<polyline points="{points}" fill="none" stroke="{INK}" stroke-width="1.5"/>'
    for step, x, anchor in ((1, LEFT, "start"), (len(losses), WIDTH, "end")):
        label = _("step {step}").format(step=step)
        yield f'<text x="{x}" y="{HEIGHT - 6}" text-anchor="{anchor}">{_text(label)}</text>'


def _score_shapes(result: SmokeResult) -> Iterator[str]:
    bars = [
        (f"{title} · {when}", getattr(scores, name), colour)
        for title, name in ((_("Accuracy"), "accuracy"), (_("Macro-F1"), "macro_f1"))
        for when, scores, colour in ((_("Before"), result.before, GREY), (_("After"), result.after, INK))
    ]
    for row, (title, value, colour) in enumerate(bars):
        top, length = 12 + 24 * row, value * (WIDTH - 200)
        yield f'<text x="130" y="{top + 13}" text-anchor="end">{_text(title)}</text>'
        yield f'<rect x="140" y="{top}" width="{length + 1:.1f}" height="18" fill="{colour}"/>'
        yield f'<text x="{148 + length:.1f}" y="{top + 13}">{value:.3f}</text>'


def plots(result: SmokeResult) -> tuple[str, str]:
    """The scores and the loss curve, as SVG that needs no style sheet. Either is empty if the run did not get there."""
    scored = result.before.accuracy is not None and result.after.accuracy is not None
    bars = _svg(_score_shapes(result), 112, _("Before and after")) if scored else ""
    return bars, _svg(_loss_shapes(result.losses), HEIGHT, _("Training loss")) if result.losses else ""


def html_page(result: SmokeResult) -> str:
    word, tone = OUTCOMES[result.outcome]
    title = _text(f"{_(word)}: {result.recipe}")
    gates = "".join(
        f'<tr><th class="{GATE_LOOKS[gate.status][1]}">{GATE_LOOKS[gate.status][0]} {_text(gate.title)}</th>'
        f"<td>{_text(gate.detail)}</td></tr>"
        for gate in result.gates
    )
    (bars, curve), rows = plots(result), result.rows
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    sections = [
        _section(_("Not proven"), _list(result.not_proven)),
        _section(_("Findings"), _list(" ".join([f"{f.id}: {f.message}", *f.evidence]) for f in result.findings)),
        _section(_("Gates"), f"<table>{gates}</table>"),
        _section(_("Before and after"), _table(score_table(result)) + _list(uncertainty(result)) + bars),
        _section(_("Recall by class"), _table(recall_table(result))),
        _section(_("Some answers"), _answers(result)),
        _section(_("The prompt, before and after"), f"<pre>{_text(result.prompt)}</pre>" if result.prompt else ""),
        _section(_("Your rows"), _table(account_table(rows)) + _list(account_sentences(rows)) if rows else ""),
        _section(_("Training loss"), curve),
        _section(_("Confusion matrix"), _table(confusion_table(result), shaded=True)),
        _section(_("The run"), _list(filter(None, [*figures(result), versions]))),
    ]
    return (
        '<!doctype html>\n<html><head><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
        f"<title>{title}</title><style>{STYLE}</style></head>\n"
        f'<body><h1 class="{tone}">{title}</h1><p>{_text(result.summary)}</p>\n'
        + "\n".join(sections)
        + "</body></html>\n"
    )
