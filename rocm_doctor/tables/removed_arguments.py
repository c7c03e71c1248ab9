"""The trainer arguments that transformers and trl have removed, for tutorials and for logs."""

from functools import cache
from typing import NamedTuple

import msgspec

from rocm_doctor.core.i18n import _
from rocm_doctor.core.tables import Row
from rocm_doctor.tables.sets import read_table

# The subclasses that hand their keywords on to a class of the table.
_BASES = {
    **{f"{method}Config": "TrainingArguments" for method in ("SFT", "DPO", "GRPO", "KTO", "ORPO", "Reward")},
    "Seq2SeqTrainingArguments": "TrainingArguments",
    "Seq2SeqTrainer": "Trainer",
}


class _Release(Row, frozen=True):
    package: str
    since: str
    of: str
    use: dict[str, str] = msgspec.field(default_factory=dict)  # Argument -> what to write in its place.
    drop: tuple[str, ...] = ()


class Removal(NamedTuple):
    argument: str
    package: str
    since: str
    replacement: str | None

    @property
    def advice(self) -> str:
        if self.replacement:
            return _("Replace {argument} with {replacement}").format(**self._asdict())
        return _("Remove {argument}; no argument replaces it.").format(argument=self.argument)


@cache
def _releases() -> list[_Release]:
    return read_table("tutorials/removed_arguments.toml", dict[str, list[_Release]])["removed"]


def removal(callee: str, argument: str) -> Removal | None:
    for release in _releases():
        if release.of in (callee, _BASES.get(callee)) and argument in (*release.use, *release.drop):
            return Removal(argument, release.package, release.since, release.use.get(argument))
    return None
