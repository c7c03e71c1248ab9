"""Cures for weights that do not learn: out of the input's reach, frozen, in no optimizer, or too narrow."""

import ast
import re
from itertools import product

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.findings import NewSetting
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import argument, keyword_of, names_in, says
from rocm_doctor.rules.files.training_rules import text_targets

_ADAPTING = r"get_peft_model|add_adapter|inject_adapter_in_model|PeftModel\w*\.from_pretrained"
_OWN_ADAPTING = r"(?i:(?!\w*config)\w*(lora|adapter)\w*)"
_FP16 = r"^(torch\.(float16|half)|'(float16|fp16)')$"


def _aimed_at_text(fault: Fault, *, has_towers: bool) -> Cures:
    reason = _("Put the adapters on the layers of the language model.")
    for setting in fault.job.settings:
        if setting.name == "lora_target":
            yield reason, fault.harmless(setting.place.set_to("all"))
        elif setting.name in ("target_modules", "lora_target_modules") and setting.callee == "LoraConfig":
            targets = text_targets(setting.value) if has_towers else "all-linear"
            spot = setting.place.expression
            yield reason, setting.place.set_to(targets) or (spot.replaced(spot.literal(targets)) if spot else ())


def _moved_behind(code: Code, made: ast.Call, adapting: ast.Call) -> Edits:
    """Move the optimizer behind the adapters, with the lists of weights that it is given and what is made from it."""
    block, own = code.block(made), code.statement(made)
    anchor = next((each for each in block[block.index(own) + 1 :] if each in code.around(adapting)), None)
    if not anchor:
        return ()
    moving = [own]
    for statement in reversed(block[: block.index(own)]):
        needed = set().union(*map(names_in, moving))
        if code.target(statement) in needed and says(statement, r"parameters\(\)"):
            moving.insert(0, statement)
    for statement in block[block.index(own) + 1 : block.index(anchor)]:
        if names_in(statement) & {code.target(each) for each in moving}:
            moving.append(statement)
    return code.moved(moving, anchor)


def _thawed(code: Code) -> Cures:
    reason = _("Leave the adapters trainable.")
    for call in code.calls(r"\w*Config"):
        if says(keyword_of(call, "inference_mode"), "True"):
            yield reason, code.with_keyword(call, "inference_mode", "False")
    for call in code.calls(r"(Auto)?PeftModel\w*\.from_pretrained")[:1]:
        yield reason, code.with_keyword(call, "is_trainable", "True")
    for adapting in code.calls(_ADAPTING)[:1]:
        later = [s for s in code.all(ast.stmt) if code.is_before(adapting, s) and not hasattr(s, "body")]
        for statement in (each for each in later if code.scope(each) is code.scope(adapting)):
            if says(statement, r"\.requires_grad( = False$|_\(False\)$)"):
                yield reason, code.removed(statement)
            elif says(statement, r"prepare_model_for_\w+_training\("):  # It freezes every weight that is there.
                yield reason, code.moved([statement], adapting, ahead=True)


def reach_weights(fault: Fault) -> Cures:
    code, record = fault.code, fault.record
    if any(update.outside for update in record.updates) or "empty parameter list" in fault.error:
        reason = _("Make the optimizer after the adapters, so that it holds their weights.")
        # Either may be in a function of its own.
        made, adapting = (
            [each for call in calls for each in (call, *code.callers(call))]
            for calls in (fault.seen("optimizer"), code.calls(_ADAPTING) or code.calls(_OWN_ADAPTING))
        )
        yield from ((reason, _moved_behind(code, *pair)) for pair in product(made, adapting))
    if any(update.with_gradient for update in record.updates):
        return
    if re.search("vision|visual|audio", "".join(record.model.first_trainable)):
        yield from _aimed_at_text(fault, has_towers=True)
    elif not record.model.trainable:
        yield from _thawed(code)


def not_reentrant(fault: Fault) -> Cures:
    code, reason = fault.code, _("Use the checkpointing that is not reentrant, whose gradients are right.")
    yield reason, fault.changed(*(fault.finding.fix.settings if fault.finding.fix else ()))
    stated = [
        setting for setting in fault.job.settings if setting.name == "use_reentrant" and setting.value is not False
    ]
    spots = (setting.place.expression for setting in stated)
    yield reason, sum((spot.replaced(spot.literal(False)) for spot in spots if spot), ())
    for setting in fault.job.settings:  # A flag has it as JSON.
        if setting.name == "gradient_checkpointing_kwargs" and isinstance(setting.value, str):
            yield reason, setting.place.respelt("[Tt]rue", "false")
    if not stated:
        calls = code.calls(r"gradient_checkpointing_enable|prepare_model_for_kbit_training")
        value = '{"use_reentrant": False}'
        edits = [code.with_keyword(call, "gradient_checkpointing_kwargs", value) for call in calls if not call.args[1:]]
        edits += [code.with_keyword(call, "use_reentrant", "False") for call in code.calls("checkpoint")]
        yield reason, sum(edits, ())


def _without_cast(code: Code, cast: ast.Call) -> Edits:
    assert isinstance(cast.func, ast.Attribute)
    held, statement = code.text(cast.func.value), code.statement(cast)
    is_alone = getattr(statement, "value", None) is cast and code.target(cast) in ("", held)
    if is_alone and not isinstance(statement, ast.Return) and not isinstance(cast.func.value, ast.Call):
        return code.removed(statement)
    return code.replaced(cast, held)


def wider_floats(fault: Fault) -> Cures:
    code, record = fault.code, fault.record
    narrow = {record.model.precision, *(update.dtype for update in record.updates)}
    is_unreached = fault.finding.id == "nothing-learns" and not any(update.with_gradient for update in record.updates)
    if is_unreached or not (narrow & {"float16", "bfloat16"} or "unscale FP16" in fault.error):
        return
    reason = _("Keep the adapters in float32, which holds their small steps.")
    for call in code.calls(_ADAPTING):
        yield reason, code.without_keyword(call, "autocast_adapter_dtype")
    if "float16" not in narrow and "unscale FP16" not in fault.error:
        casts = [
            call for call in code.calls("to|bfloat16") if says(call, r"\.(to\((dtype=)?torch.bfloat16|bfloat16\()\)$")
        ]
        late = [cast for cast in casts if any(code.is_before(call, cast) for call in code.calls(_ADAPTING))]
        yield from ((reason, _without_cast(code, cast)) for cast in late[:1])
        return
    yield from _without_fp16(fault)


def _without_fp16(fault: Fault) -> Cures:
    code = fault.code
    training = [*fault.seen("backward"), *fault.seen("train")]

    def is_in_training(node: ast.AST) -> bool:
        """What follows the training, such as a merge, may rightly use float16."""
        return not any(code.scope(node) is code.scope(call) and code.is_before(call, node) for call in training)

    casts = [call for call in code.calls("half") if isinstance(call.func, ast.Attribute)]
    casts += [c for c in code.calls("to") if len(c.args + c.keywords) == 1 and says(argument(c, 0, "dtype"), _FP16)]
    casts = list(filter(is_in_training, casts))
    reason = _("Leave out the cast to float16, in which the optimizer's small numbers become 0.")
    yield reason, sum((_without_cast(code, cast) for cast in casts), ())
    if not fault.has_bf16:
        return
    types = [n for n in (*code.all(ast.Attribute), *code.all(ast.Constant)) if says(n, _FP16) and is_in_training(n)]
    types = [n for n in types if not isinstance(code.parents[n], ast.Compare | ast.List | ast.Dict | ast.Subscript)]
    wider = {"float16": "bfloat16", "half": "bfloat16", "fp16": "bf16"}
    edits = [code.replaced(n, re.sub("|".join(wider), lambda found: wider[found[0]], code.text(n))) for n in types]
    halves = (cast.func for cast in casts if isinstance(cast.func, ast.Attribute) and cast.func.attr == "half")
    edits += [code.replaced(half, code.text(half).removesuffix("half") + "bfloat16") for half in halves]
    autocasts = (call for call in code.calls("autocast") if not argument(call, 1, "dtype") and is_in_training(call))
    edits += [code.with_keyword(call, "dtype", "torch.bfloat16") for call in autocasts]
    for setting in fault.job.settings:
        if setting.name == "fp16" and setting.value is True:
            has_both = "bf16" in setting.siblings
            swapped = (NewSetting(("fp16",), False), NewSetting(("bf16",), True))
            edits.append(fault.changed(*swapped) if has_both else setting.place.renamed("bf16"))
        elif setting.value in ("float16", "fp16") and not fault.is_code(setting):
            edits.append(setting.place.set_to(wider[str(setting.value)]))
    yield _("Train in bfloat16, which has the range of float32."), sum(edits, ())


def after_a_crash(fault: Fault) -> Cures:
    if re.search("Target modules? .* not (found|supported)|No modules were targeted", fault.error):
        is_gemma4 = fault.finding.id == "peft-gemma4-target" or "Gemma4" in fault.error
        yield from _aimed_at_text(fault, has_towers=is_gemma4)
    elif re.search("does not require grad|empty parameter list|No inf checks", fault.error):
        yield from reach_weights(fault)
    elif "unscale FP16" in fault.error:
        yield from wider_floats(fault)
