"""What a run made of its rows."""

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.scores import predictions
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.rules.base import Findings, found, manual, rule


@rule("model")
def answers_truncated(record: Record) -> Findings:
    """The length limit cuts answers short.

    A cut answer loses its end and its stop token, so the model learns neither how such an answer ends nor to stop.

    Repair: Raise the length limit, or shorten the rows.

    Source: docs/your-rows.md
    """
    if (use := record.observed.planned_use) and use.answers_cut:
        message = _("The limit of {limit} tokens cuts off the end of the answer in {count:,} of {rows:,} rows.")
        message = message.format(limit=record.job.max_length, count=use.answers_cut, rows=sum(use.rows.values()))
        yield found("warning", message, fix=manual(_("Raise training.max_length in a recipe, or in train.py.")))


@rule("model")
def class_never_predicted(record: Record) -> Findings:
    """The trained model never answers one of the labels.

    Its accuracy can look good while a whole class is lost. The usual causes are a class with few rows, a run that is
    too short, and two labels that mean nearly the same.

    Repair: Train for longer with the run's train.py, or add rows of that class.

    Source: docs/your-rows.md
    """
    after, trained = record.observed.after, record.observed.trained
    if not (record.job.labels and after) or (trained and trained.steps < record.min_steps):
        return
    truths, answered = record.truths[: after.rows], set(predictions(after.answers, record.job.labels))
    if lost := [label for label in record.job.labels if label in truths and label not in answered]:
        message = _("After training, the model never answers {count} of the {total} labels on the test rows.")
        evidence = (
            _("{label}: 0 of {rows} right").format(label=label, rows=truths.count(label)) for label in lost[:10]
        )
        yield found("warning", message.format(count=len(lost), total=len(record.job.labels)), evidence, subject=lost)
