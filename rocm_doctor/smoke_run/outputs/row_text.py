"""What a report says of the rows: where each went, how each class fared, and a few answers."""

from collections.abc import Iterator

from rocm_doctor.core.i18n import _
from rocm_doctor.core.redaction import redact
from rocm_doctor.core.runs.row_account import REASONS, RowAccount
from rocm_doctor.reports.lines import Line, cells, pad, paragraph, table_lines
from rocm_doctor.smoke_run.result import SmokeResult

MOST_CLASSES = 12  # In a terminal.
LONGEST_TEXT = 200


def account_table(account: RowAccount, most: int | None = None) -> list[list[str]]:
    """With more than `most` classes, only their sum."""
    counts = [(one.read, one.trained, one.tested, one.cut, sum(one.left_out.values())) for one in account.classes]
    rows = [
        [one.label or _("(no label)"), *(f"{count:,}" for count in row)]
        for one, row in zip(account.classes, counts, strict=True)
    ]
    total = [_("All"), *(f"{sum(column):,}" for column in zip(*counts, strict=True))]
    header = [_("Rows"), _("Read"), _("Trained"), _("Tested"), _("Cut"), _("Left out")]
    return [header, *(rows if 1 < len(rows) <= (most or len(rows)) else ()), total]


def account_sentences(account: RowAccount, most: int | None = None) -> Iterator[str]:
    for reason, count in account.left_out.most_common():
        classes = [
            f"{one.label}: {one.left_out[reason]:,}" for one in account.classes if one.label and reason in one.left_out
        ]
        by_class = f" ({'; '.join(classes)})" if 0 < len(classes) <= (most or len(classes)) else ""
        yield _("Left out, {count:,}: {reason}").format(count=count, reason=_(REASONS[reason])) + by_class
    if account.columns:
        columns = ", ".join(f"{role}={name}" for role, names in account.columns.items() for name in names)
        yield _("Columns: {columns}").format(columns=columns)
    if account.unused_columns:
        yield _("Columns that were not used: {columns}").format(columns=", ".join(account.unused_columns))
    yield from account.notes


def account_lines(account: RowAccount) -> Iterator[Line]:
    yield from table_lines(account_table(account, MOST_CLASSES))
    for sentence in account_sentences(account, MOST_CLASSES):
        yield from paragraph(sentence, "  ")
    yield Line()


def recall_table(result: SmokeResult, most: int | None = None) -> list[list[str]]:
    """With more than `most` classes, the worst."""
    before, after = result.before.recall, result.after.recall
    tested = dict(zip(result.labels, map(sum, result.confusion), strict=False))
    labels, title = list(after), _("Recall")
    if most and len(labels) > most:
        labels = sorted(labels, key=after.__getitem__)[:most]
        title = _("Recall: the lowest {most} of {count}").format(most=most, count=len(after))
    rows = [[label, str(tested[label]), f"{before[label]:.2f}", f"{after[label]:.2f}"] for label in labels]
    return [[title, _("Tested"), _("Before"), _("After")], *rows] if rows else []


def _one_line(text: str) -> str:
    text = redact(text)  # Before the cut, which could leave half of a secret.
    return text[:LONGEST_TEXT].replace("\n", "↵") + "…" * (len(text) > LONGEST_TEXT) or _("(nothing)")


def answer_lines(result: SmokeResult) -> Iterator[Line]:
    if not result.answers:
        return
    titles = (_("Prompt"), _("Text"), _("Expected"), _("Before"), _("After"))
    prompt, *titles_of_a_row = (pad(title, max(map(cells, titles))) for title in titles)
    yield from (Line(f"  {prompt}  {_one_line(result.prompt or '')}", "dim", wraps=True), Line())
    for one in result.answers[: None if result.data else 2]:
        for title, text in zip(titles_of_a_row, (one.text, one.expected, one.before, one.after), strict=True):
            yield Line(f"  {title}  {_one_line(text)}", wraps=True)
        yield Line()
