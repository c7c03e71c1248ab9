"""The account of the rows once the run is over: of those that were on offer, the ones that it really used."""

from collections import Counter

from msgspec.structs import replace

from rocm_doctor.core.i18n import _
from rocm_doctor.core.runs.row_account import ClassRows, RowAccount
from rocm_doctor.core.runs.smoke_record import Record
from rocm_doctor.recipes.trainer.protocol import Use


def settled(record: Record) -> RowAccount | None:
    if not record.account:
        return None
    training, test = record.observed.training_use or Use(), record.observed.test_use or Use()

    def used(offered: ClassRows) -> ClassRows:
        label, too_long = offered.label, record.observed.too_long.get(offered.label, 0)
        trained, tested = training.rows.get(label, 0), test.rows.get(label, 0)
        unused = {"too-long": too_long, "not-reached": offered.trained + offered.tested - trained - tested - too_long}
        left_out = dict(Counter(offered.left_out) + Counter(unused))
        cut = training.cut.get(label, 0) + test.cut.get(label, 0)
        return replace(offered, trained=trained, tested=tested, cut=cut, left_out=left_out)

    notes = list(record.account.notes)
    if cut := sum(training.cut.values()) + sum(test.cut.values()):
        message = _("Rows cut to fit {limit} tokens: {count}. They lose their oldest turns, or the end of their text.")
        notes.append(message.format(count=cut, limit=record.job.max_length))
    if trimmed := training.trimmed + test.trimmed:
        message = _("Texts whose outer white space the model's chat template takes off: {count}.")
        notes.append(message.format(count=trimmed))
    if spelt := training.spelt + test.spelt:
        notes.append(_("Rows that spell a special token, which was taken as text: {count}.").format(count=spelt))
    return replace(record.account, classes=list(map(used, record.account.classes)), notes=notes)
