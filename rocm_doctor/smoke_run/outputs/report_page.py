"""A smoke result as one page that needs no network and runs no script."""

from collections.abc import Iterable, Iterator, Sequence

from rocm_doctor.core.i18n import _
from rocm_doctor.reports.html import GREY, INK, TONES, bullets, element, escaped, page, section, table
from rocm_doctor.smoke_run.outputs.row_text import account_sentences, account_table, recall_table
from rocm_doctor.smoke_run.outputs.text import GATE_LOOKS, OUTCOMES, confusion_table, figures, score_table, uncertainty
from rocm_doctor.smoke_run.result import SmokeResult

WIDTH, HEIGHT, LEFT, TOP, BOTTOM = 760, 220, 44, 10, 24


def _numbers(rows: list[list[str]]) -> str:
    return table(rows[0], rows[1:], "numbers") if rows else ""


def _confusion(result: SmokeResult) -> str:
    def shaded(counts: Sequence[str]) -> Iterator[tuple[str, str]]:
        total = max(1, sum(map(int, counts)))
        return ((count, f"background: rgb(59 125 221 / {0.7 * int(count) / total:.2f})") for count in counts)

    header, *rows = confusion_table(result) or [[]]
    return table(header, ([label, *shaded(counts)] for label, *counts in rows), "numbers")


def _svg(shapes: Iterable[str], height: int, title: str) -> str:
    look = f'viewBox="0 0 {WIDTH} {height}" style="width: 100%; max-width: {WIDTH}px" font-size="12"'
    return f'<svg {look} fill="currentColor" role="img" aria-label="{escaped(title)}">{"".join(shapes)}</svg>'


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
        yield f'<text x="{x}" y="{HEIGHT - 6}" text-anchor="{anchor}">{escaped(label)}</text>'


def _score_shapes(result: SmokeResult) -> Iterator[str]:
    bars = [
        (f"{title} · {when}", getattr(scores, name), colour)
        for title, name in ((_("Accuracy"), "accuracy"), (_("Macro-F1"), "macro_f1"))
        for when, scores, colour in ((_("Before"), result.before, GREY), (_("After"), result.after, INK))
    ]
    for row, (title, value, colour) in enumerate(bars):
        top, length = 12 + 24 * row, value * (WIDTH - 200)
        yield f'<text x="130" y="{top + 13}" text-anchor="end">{escaped(title)}</text>'
        yield f'<rect x="140" y="{top}" width="{length + 1:.1f}" height="18" fill="{colour}"/>'
        yield f'<text x="{148 + length:.1f}" y="{top + 13}">{value:.3f}</text>'


def plots(result: SmokeResult) -> tuple[str, str]:
    """Draw the scores and the loss curve as SVG. Either is empty if the run did not get there."""
    scored = result.before.accuracy is not None and result.after.accuracy is not None
    bars = _svg(_score_shapes(result), 112, _("Before and after")) if scored else ""
    return bars, _svg(_loss_shapes(result.losses), HEIGHT, _("Training loss")) if result.losses else ""


def html_page(result: SmokeResult) -> str:
    word, tone = OUTCOMES[result.outcome]
    looks = ((gate, *GATE_LOOKS[gate.status]) for gate in result.gates)
    gates = (((f"{mark} {gate.title}", TONES[look]), gate.detail) for gate, mark, look in looks)
    answers = ((one.text, one.expected, one.before, one.after) for one in result.answers)
    (bars, curve), rows = plots(result), result.rows
    versions = ", ".join(f"{name} {version}" for name, version in result.versions.items())
    sections = [
        section(_("Not proven"), bullets(result.not_proven)),
        section(_("Findings"), bullets(" ".join([f"{f.id}: {f.message}", *f.evidence]) for f in result.findings)),
        section(_("Gates"), table((), gates)),
        section(_("Before and after"), _numbers(score_table(result)) + bullets(uncertainty(result)) + bars),
        section(_("Recall by class"), _numbers(recall_table(result))),
        section(_("Some answers"), table([_("Text"), _("Expected"), _("Before"), _("After")], answers)),
        section(_("The prompt, before and after"), element("pre", result.prompt) if result.prompt else ""),
        section(_("Your rows"), _numbers(account_table(rows)) + bullets(account_sentences(rows)) if rows else ""),
        section(_("Training loss"), curve),
        section(_("Confusion matrix"), _confusion(result)),
        section(_("The run"), bullets(filter(None, [*figures(result), versions]))),
    ]
    return page(f"{_(word)}: {result.recipe}", [result.summary], sections, tone)
