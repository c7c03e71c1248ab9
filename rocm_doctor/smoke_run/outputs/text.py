"""A smoke result as plain lines."""

from collections.abc import Iterator, Sequence

from rocm_doctor.core.i18n import N_, _
from rocm_doctor.core.text import size
from rocm_doctor.reports.lines import MARKS, Line, Tone, cells, finding_lines, next_line, pad, paragraph, table_lines
from rocm_doctor.smoke_run.outputs.row_text import account_lines, answer_lines, recall_table
from rocm_doctor.smoke_run.result import SmokeResult

BARS = "▁▂▃▄▅▆▇█"
MOST_RECALLS = 12
WIDEST_MATRIX = 10  # The page has room for more labels than a terminal.
GATE_LOOKS: dict[str, tuple[str, Tone]] = {
    "passed": (MARKS["ok"], "ok"),
    "failed": (MARKS["error"], "error"),
    "undecided": ("?", "warning"),
    "skipped": (MARKS["skipped"], "dim"),
}
OUTCOMES: dict[str, tuple[str, Tone]] = {
    "passed": (N_("PASSED"), "ok"),
    "failed": (N_("FAILED"), "error"),
    "undecided": (N_("UNDECIDED"), "warning"),
    "not-run": (N_("NOT RUN"), "error"),
}
FILES = {
    "report.html": N_("this result, with plots"),
    "train.py": N_("a training script with the settings that worked"),
    "adapter": N_("the LoRA adapter, with its tokenizer; README.md there shows how to use it"),
    "result.json": N_("this result as JSON"),
}


def sparkline(values: Sequence[float], width: int = 40) -> str:
    count = min(width, len(values))
    parts = [values[at * len(values) // count : (at + 1) * len(values) // count] for at in range(count)]
    means = [sum(part) / len(part) for part in parts]
    top = max(means, default=0) or 1
    return "".join(BARS[round(max(mean, 0) / top * (len(BARS) - 1))] for mean in means)


def score_table(result: SmokeResult) -> list[list[str]]:
    """With its header. Empty when nothing was evaluated."""
    rows = []
    for title, name, shape in (
        (_("Accuracy"), "accuracy", "{:.3f}"),
        (_("Macro-F1"), "macro_f1", "{:.3f}"),
        (_("Invalid answers"), "invalid", "{}"),
        (_("Held-out loss"), "loss", "{:.3f}"),
        (_("Latency per answer"), "latency_ms", "{:.1f} ms"),
    ):
        values = [getattr(scores, name) for scores in (result.before, result.after)]
        if values[0] is not None:
            rows.append([title, *("-" if value is None else shape.format(value) for value in values)])
    header = [_("{rows} held-out rows").format(rows=result.before.rows), _("Before"), _("After")]
    return [header, *rows] if rows else []


def uncertainty(result: SmokeResult) -> Iterator[str]:
    before, after = result.before, result.after
    if result.baseline and after.accuracy_interval:
        low, high = after.accuracy_interval
        message = _("With {rows} test rows, the accuracy after training lies between {low:.2f} and {high:.2f} (95%).")
        yield message.format(rows=after.rows, low=low, high=high)
        message = _("Always answering “{label}” would score {accuracy:.3f}.")
        yield message.format(label=result.baseline.label, accuracy=result.baseline.accuracy)
    elif result.loss_margin is not None and before.loss is not None and after.loss is not None:
        message = _("The held-out loss changed by {change:+.3f} ± {margin:.3f} (95%).")
        yield message.format(change=after.loss - before.loss, margin=result.loss_margin)


def confusion_table(result: SmokeResult) -> list[list[str]]:
    rows = [[label, *map(str, counts)] for label, counts in zip(result.labels, result.confusion, strict=False)]
    return [[_("Label \\ answer"), *result.labels, _("invalid")], *rows] if rows else []


def figures(result: SmokeResult) -> Iterator[str]:
    yield _("Data: {data}").format(data=result.data or _("built-in, model-written sentences"))
    if training := result.training:
        yield _("Training: {steps} steps of {batch} × {accumulation} rows, {speed:,.0f} tokens per second").format(
            steps=training.steps,
            batch=training.batch,
            accumulation=training.accumulation,
            speed=training.tokens_per_second,
        )
    if (saved := result.savings) and saved.weights_in_ram_bytes:
        yield _("Weights kept in RAM: {size}").format(size=size(saved.weights_in_ram_bytes))
    if saved and saved.positions_left_out:
        share = saved.positions_left_out / saved.positions
        yield _("Work saved in the last layers, with the same result: {share:.0%}").format(share=share)
    peaks = {"VRAM": result.peak_vram_bytes, "RAM": result.peak_ram_bytes}
    if memory := ", ".join(f"{size(count)} {name}" for name, count in peaks.items() if count):
        yield _("Peak memory: {memory}").format(memory=memory)
    if result.estimated_vram_bytes:
        yield _("Estimated for these settings: {memory} VRAM").format(memory=size(result.estimated_vram_bytes))
    if result.shapes_skipped:
        yield _("No run at real shapes: {reason}").format(reason=result.shapes_skipped)
    yield _("Time: {seconds:.0f} s").format(seconds=result.seconds)
    if result.download_seconds:
        yield _("Downloads, apart from that: {seconds:.0f} s").format(seconds=result.download_seconds)


def gate_lines(result: SmokeResult) -> Iterator[Line]:
    width = max((cells(gate.title) for gate in result.gates), default=0)
    for gate in result.gates:
        mark, tone = GATE_LOOKS[gate.status]
        yield Line(f"{mark} {pad(gate.title, width)}  {gate.detail}", tone)


def measurement_lines(result: SmokeResult) -> Iterator[Line]:
    if result.data and result.rows:
        yield from account_lines(result.rows)
    yield from table_lines(score_table(result))
    if doubts := " ".join(uncertainty(result)):
        yield from (*paragraph(doubts, "  "), Line())
    yield from table_lines(recall_table(result, MOST_RECALLS))
    if len(result.labels) <= WIDEST_MATRIX:
        yield from table_lines(confusion_table(result))
    yield from answer_lines(result)
    if losses := result.losses:
        curve = f"{losses[0]:.2f} {sparkline(losses)} {losses[-1]:.2f}"
        yield Line("  " + _("Training loss: {curve}").format(curve=curve))
    yield from (Line(f"  {figure}") for figure in figures(result))


def verdict_lines(result: SmokeResult) -> Iterator[Line]:
    word, tone = OUTCOMES[result.outcome]
    yield from paragraph(f"{_(word)}: {result.summary}", tone=tone)
    if result.not_proven:
        yield Line(_("Not proven:"), "strong")
        for text in result.not_proven:
            yield from paragraph(f"- {text}", "  ")
    if result.next_command:
        yield from (Line(), next_line(result.next_command))


def result_lines(result: SmokeResult) -> Iterator[Line]:
    for earlier in result.earlier:
        yield from paragraph(f"{MARKS['ok']} {earlier.recipe}: {earlier.summary}", tone="ok")
        yield Line()
    for finding in result.findings:
        if result.outcome != "undecided" or finding.message != result.summary:
            yield from finding_lines(finding)
            yield Line()
    if result.folder:
        yield Line(_("Smoke run of {recipe}").format(recipe=result.recipe), "strong")
        yield from gate_lines(result)
        yield Line()
        yield from measurement_lines(result)
        yield Line()
        yield Line(_("Saved in {folder}").format(folder=result.folder), "strong")
        yield from (Line(f"  {name:<12} {_(FILES[name])}") for name in result.files)
        yield Line()
    yield from verdict_lines(result)
