"""Read an edit before it is tried, for signs that it silences a symptom, or makes a choice that is the user's."""

import re
from collections import Counter
from collections.abc import Sequence

from rocm_doctor.core.files.written_job import ModelUse, WrittenJob
from rocm_doctor.core.i18n import N_, _
from rocm_doctor.healing.draft import changed_lines
from rocm_doctor.tables.tutorials import text_of

_NEVER_ADDED = {
    N_("It would catch an error, and not cure it."): r"\bexcept\b|\bsuppress\(|\|\| *(true\b|:)|\bset \+e",
    N_("It would replace NaN, and not cure it."): r"nan_to_num|\bisnan\(|\bisfinite\(",
    N_("It would drop rows."): r"\.(select|filter|take|skip|head|dropna)\(|\b(islice|Subset)\(|drop_last\W+[Tt]rue",
    N_("It would shorten the training."): r"\b(break|continue)\b|\bexit\b",
}
_NEVER_REMOVED = r"\b(evaluate|predict|save\w*|push_to_hub)\("
# Each group holds the spellings of one setting, so that a renamed argument keeps its value.
_WORKLOAD = (
    r"(num_(train_)?)?epochs", r"max_(train_)?steps", r"max_(train_|eval_)?samples", r"eval(uation)?_strategy",
    r"eval_steps", r"do_eval", r"val_(set_)?size", r"save_strategy", r"save_steps", r"compute_metrics",
    r"eval_dataset", r"load_best_model_at_end",
)  # fmt: skip
_DATA = r"dataset(s|_name)?|data_files|train_file"


def _values(job: WrittenJob, names: str) -> set[str]:
    return {text_of(setting.value) for setting in job.settings if re.fullmatch(names, setting.name)}


def _gained(diff: Sequence[str], pattern: str) -> int:
    """Count the matches that the code has after an edit, less those that it had."""
    counts = Counter[str]()
    for sign in "+-":
        counts[sign] = sum(len(re.findall(pattern, line.partition("#")[0])) for line in changed_lines(diff, sign))
    return counts["+"] - counts["-"]


def silencing(before: WrittenJob, after: WrittenJob, diff: Sequence[str]) -> str | None:
    """Say how an edit would hide a symptom, if its text shows that."""
    if reason := next((text for text, pattern in _NEVER_ADDED.items() if _gained(diff, pattern) > 0), None):
        return _(reason)
    if _gained(diff, _NEVER_REMOVED) < 0 or any(_values(before, name) != _values(after, name) for name in _WORKLOAD):
        return _("It would change how much the job trains, evaluates or saves.")
    return None


def _trains_otherwise(old: ModelUse, new: ModelUse, stated_lengths: set[str]) -> bool:
    is_cut = bool(old.length and new.length and new.length < old.length and str(new.length) not in stated_lengths)
    is_quantized = (new.bits or 16) < min(old.bits or 16, 16)
    return is_cut or is_quantized or (old.model, old.method, old.rank) != (new.model, new.method, new.rank)


def is_users_choice(before: WrittenJob, after: WrittenJob) -> bool:
    """Tell whether an edit takes another model or other data, cuts the rows, or changes what is trained."""
    lengths, uses = _values(before, r"\w*len(gth)?"), zip(before.uses, after.uses, strict=False)
    return _values(before, _DATA) != _values(after, _DATA) or any(_trains_otherwise(*pair, lengths) for pair in uses)
