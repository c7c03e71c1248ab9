"""Cures for a crash at a name that the libraries do not know: of an argument, a metric or an attribute."""

import ast
import re
from difflib import get_close_matches

from rocm_doctor.core.findings import Edit, NewSetting
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault
from rocm_doctor.rules.files.training_rules import without_removed
from rocm_doctor.tables.removed_arguments import removal

_REFUSED = "unexpected keyword argument|not used by the HfArgumentParser|unrecognized arguments|has no attribute"
_OF_A_PREDICTION = {"logits": "predictions", "preds": "predictions", "labels": "label_ids"}


def renamed(fault: Fault) -> Cures:
    """Python names only the first argument that it refuses, so the next rehearsal finds any other."""
    refused = re.findall(r"\w+", " ".join(re.findall(f"(?:{_REFUSED})(.*)", fault.error)).replace("-", "_"))
    edits, names = list[Edit](), list[str]()
    for setting in fault.job.settings:
        callees = (setting.callee,) if fault.is_code(setting) else ("TrainingArguments", "SFTConfig")
        removed = next(filter(None, (removal(callee, setting.name) for callee in callees)), None)
        if removed and setting.name in {name.lstrip("_") for name in refused}:
            edits += without_removed(setting, removed, fault.job)
            names.append(setting.name)
    reason = _("Write {names} as the installed release takes it.").format(names=", ".join(dict.fromkeys(names)))
    yield reason, tuple(edits)


def metrics(fault: Fault) -> Cures:
    code = fault.code
    if found := re.search(r"'EvalPrediction' object has no attribute '(\w+)'", fault.error):
        line, real = fault.finding.location, _OF_A_PREDICTION.get(found[1])
        uses = [use for use in code.all(ast.Attribute) if line and (use.attr, use.lineno) == (found[1], line.line)]
        for use in uses if real else ():
            alike = (
                a for a in code.all(ast.Attribute) if a.attr in _OF_A_PREDICTION and code.scope(a) is code.scope(use)
            )
            alike = (each for each in alike if code.text(each.value) == code.text(use.value))
            edits = (code.replaced(a, f"{code.text(a.value)}.{_OF_A_PREDICTION[a.attr]}") for a in alike)
            yield _("Read {name}, which is what the Trainer calls it.").format(name=real), sum(edits, ())
    if found := re.search(r"metric_for_best_model.* is set to '(\w+)'.* are: \[(.*)", fault.error):
        usual = r"loss|runtime|per_second|entropy|num_tokens|mean_token_accuracy|^epoch$"
        own = [name for name in re.findall(r"'([\w/]+)'", found[2]) if not re.search(usual, name)]
        wanted = found[1].removeprefix("eval_")
        alike_names = [name for name in own if wanted in name or name.removeprefix("eval_") in wanted]
        if len(names := alike_names or get_close_matches(found[1], own, 1, 0.85)) == 1:
            reason = _("Choose the best model by {name}, which is what the evaluation calls it.").format(name=names[0])
            yield reason, fault.trainer_given(metric_for_best_model=names[0])
        elif not own:  # Among metrics of the job's own, the choice is the user's.
            reason = _("Choose the best model by its loss, since the job computes no {name}.").format(name=wanted)
            stated = any(s.name == "greater_is_better" and s.value is not False for s in fault.job.settings)
            lower = [NewSetting(("greater_is_better",), False)] * stated
            yield reason, fault.changed(NewSetting(("metric_for_best_model",), "eval_loss"), *lower)
