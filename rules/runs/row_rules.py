"""What would spoil a fine-tune, and shows in the rows alone."""

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.row_account import UNUSABLE, RowAccount
from rocm_doctor.rules.base import Findings, found, rule

FEWEST_OF_A_CLASS = 10
MOST_EVIDENCE = 5


@rule("model")
def rows_unusable(account: RowAccount) -> Findings:
    """Some rows cannot be trained on.

    A row that lacks its text or its answer, or that needs tools or images, is left out. When that happens to one
    kind of row, the model never learns that kind.

    Repair: Look at the lines that are named. Fill in what they lack, or name other columns with `--columns`.

    Source: docs/your-rows.md
    """
    if counts := {reason: count for reason, count in account.left_out.items() if reason in UNUSABLE}:
        message = _("{count:,} of {read:,} rows cannot be trained on, and are left out.")
        evidence = (f"{_(UNUSABLE[why])} ({n:,}): {', '.join(account.places[why])}" for why, n in counts.items())
        yield found("warning", message.format(count=sum(counts.values()), read=account.read), evidence)


@rule("model")
def rows_misread(account: RowAccount) -> Findings:
    """The file may not have been read as it was meant.

    It is valid, but its rows look like the result of a stray quote or a missing header.

    Repair: Look at the place that is named. Mend the file, or give `--columns`.

    Source: docs/your-rows.md
    """
    for doubt in account.doubts:
        yield found("warning", doubt)


@rule("model")
def duplicates_across_split(account: RowAccount) -> Findings:
    """Training rows repeat the text of a test row.

    A model that has been trained on a test text scores better than it will on new ones. Case and spacing are ignored.
    The smoke run leaves these rows out of training; your own job would not.

    Repair: Remove the duplicates before you split the data.

    Source: docs/your-rows.md
    """
    if count := account.left_out["also-held-out"]:
        message = _(
            "Training rows with the text of a test row: {count:,}. They would flatter the score, and are left out."
        )
        yield found("warning", message.format(count=count), [", ".join(account.places["also-held-out"])])


@rule("model")
def labels_conflict(account: RowAccount) -> Findings:
    """The same text has different labels.

    No model can be right about both rows, so they cap its accuracy and teach it to hesitate. They are kept.

    Repair: Decide on one label for each of these texts.

    Source: docs/your-rows.md
    """
    if account.conflicts:
        message = _("Texts that have more than one label: {count:,}.").format(count=len(account.conflicts))
        yield found("warning", message, account.conflicts[:MOST_EVIDENCE])


@rule("model")
def class_too_small(account: RowAccount) -> Findings:
    """A class has too few rows to be learned or tested.

    With fewer than ten training rows a model seldom answers that label, and the few test rows cannot show it. A tiny
    class is often a mistyped label.

    Repair: Add rows of that class, merge it into another, or correct its spelling.

    Source: docs/your-rows.md
    """
    if small := [rows for rows in account.classes if rows.label and rows.trained < FEWEST_OF_A_CLASS]:
        message = _("Classes with fewer than {least} rows to train on: {count}.")
        evidence = ", ".join(f"{rows.label} ({rows.trained})" for rows in small[: 4 * MOST_EVIDENCE])
        subject = [rows.label for rows in small]
        yield found("warning", message.format(least=FEWEST_OF_A_CLASS, count=len(small)), [evidence], subject=subject)
