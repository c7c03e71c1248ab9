"""Cures for a plain loop's calls of `step` and `zero_grad`, and for its scheduler."""

import ast
from itertools import takewhile

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import says, within

_SCHEDULERS = r"get_\w*schedule\w*|\w+LR|CosineAnnealingWarmRestarts"
_AFTER_A_STEP = r"^[\w.]+\.(update|step)\(\)$"
_ROUNDS = (ast.For, ast.While, ast.FunctionDef)
_BEFORE_A_STEP = r"clip_grad|\.unscale_\("
_READS_GRADIENTS = r"\.grad\b|grad(ient)?s?_?norm\w*\("


def _step(fault: Fault) -> ast.Call | None:
    return next((call for call in fault.seen("step") if says(call.func, r"step$")), None)


def _optimizer(code: Code, step: ast.Call) -> str:
    """Name the optimizer of `optimizer.step()`, or of `scaler.step(optimizer)`."""
    if step.args and (says(step.func, "(?i)scaler") or says(step.args[0], "(?i)opt")):
        return code.text(step.args[0])
    return code.text(step.func).rpartition(".")[0]


def _last_of(code: Code, first: ast.AST, pattern: str) -> ast.stmt:
    """Give the last of the statements that directly follow one and match a pattern, or else that one."""
    block, last = code.block(first), code.statement(first)
    for statement in block[block.index(last) + 1 :]:
        if not says(statement, pattern) or says(statement, r"\.zero_grad\(|\.step\(.*\n"):
            break
        last = statement
    return last


def _place_to_clear(code: Code, step: ast.Call) -> ast.stmt | None:
    """Give the statement behind which a step's gradients are no longer read, if every such step comes to it."""
    readers = [rf"\b{each.name}\(" for each in code.all(ast.FunctionDef) if says(each, _READS_GRADIENTS)]
    reads, last = "|".join([_READS_GRADIENTS, *readers]), _last_of(code, step, _AFTER_A_STEP)
    following: list[ast.stmt] = []
    for outer in takewhile(lambda node: not isinstance(node, _ROUNDS), code.around(last)):
        if isinstance(outer, ast.stmt):
            following += code.block(outer)[code.block(outer).index(outer) + 1 :]
    following = list(takewhile(lambda statement: not says(statement, r"backward\("), following))
    while following and not says(following[-1], reads):
        following.pop()
    if any(
        each not in code.block(step) or within(each, ast.Continue) or within(each, ast.Return) for each in following
    ):
        return None
    return following[-1] if following else last


def _called(code: Code, method: str) -> Edits:
    """Add the brackets to a method that is only named."""
    named = (each for each in code.all(ast.Expr) if isinstance(each.value, ast.Attribute) and each.value.attr == method)
    return sum((code.spot(each).followed("()") for each in named), ())


def clear_gradients(fault: Fault) -> Cures:
    code, reason = fault.code, _("Clear the gradients after each step.")
    yield reason, _called(code, "zero_grad")
    if step := _step(fault):
        others = [
            c for c in code.calls("step") if code.block(c) is code.block(step) and says(c, "(?i)^(?!.*sched).*opt")
        ]
        names = dict.fromkeys(_optimizer(code, call) for call in (step, *others))
        if last := _place_to_clear(code, max((step, *others), key=lambda call: call.lineno)):
            yield reason, code.after(last, "\n".join(f"{name}.zero_grad()" for name in names))


def keep_gradients(fault: Fault) -> Cures:
    """Move `zero_grad` into the `if` that steps at every few batches, unless the job may sum gradients by itself."""
    code, step = fault.code, _step(fault)
    if not step or not isinstance(due := code.parents[code.statement(step)], ast.If) or not says(due.test, "%"):
        return
    block = code.block(due)
    early = [each for each in block if says(each, r"^[\w.]+\.zero_grad\(.*\)$")]
    sums = any(says(each, r"\.grad\b") for each in block[: block.index(due)]) or says(due, r"\.grad(\.data)? \S?= ")
    if early and not sums and (last := _place_to_clear(code, step)):
        edits = code.moved(early, last) or code.moved(early, due.body[-1])  # A comment cannot go before a semicolon.
        yield _("Clear the gradients after the step, not before it."), edits


def reorder(fault: Fault) -> Cures:
    code, step = fault.code, _step(fault)
    if not (backward := next((call for call in fault.seen("backward") if says(call.func, "backward$")), None)):
        return
    clearing = [call for call in code.calls("zero_grad") if code.scope(call) is code.scope(step or backward)]
    later = [call for call in clearing if code.is_before(backward, call)]
    if step and code.is_before(step, backward) and code.block(step) is code.block(backward):
        edits = code.moved([code.statement(step)], _last_of(code, backward, _BEFORE_A_STEP))
        yield _("Step after the backward pass, when the gradients are there."), edits
    elif step and (early := [code.statement(call) for call in later if code.is_before(call, step)]):
        place = _place_to_clear(code, step)
        edits = code.moved(early, place) if place else ()
        yield _("Clear the gradients after the step, not before it."), edits
    elif fault.record.ranks_with("never-steps"):
        reason = _("Step the optimizer, which is what changes the weights.")
        yield reason, _called(code, "step")
        names = [code.text(call.func).rpartition(".")[0] for call in clearing if says(call, "(?i)opt")]
        for name in [*names, *filter(None, map(code.target, fault.seen("optimizer")))][:1]:
            scaler = ast.unparse(backward).partition(".scale(")[0] if says(backward, r"\.scale\(") else ""
            text = f"{scaler}.step({name})" if scaler else f"{name}.step()"
            following = [c for c in code.calls(r"step|\w*scaler\.update") if code.scope(c) is code.scope(backward)]
            following = [c for c in code.all(ast.Call) if c in (*following, *later) and code.is_before(backward, c)]
            # Beside those, it is inside the condition that accumulates gradients.
            last = _last_of(code, backward, _BEFORE_A_STEP)
            yield reason, code.before(following[0], text) if following else code.after(last, text)


def step_scheduler(fault: Fault) -> Cures:
    code, step = fault.code, _step(fault)
    if not step or any(update.rate for update in fault.record.updates):
        return
    reason = _("Step the scheduler with the optimizer, so that the learning rate leaves 0.")
    yield reason, _called(code, "step")
    for made in (call for call in code.calls(_SCHEDULERS) if code.target(call)):
        name, last = code.target(made), _last_of(code, step, _AFTER_A_STEP)
        elsewhere = [code.statement(call) for call in code.calls("step") if code.text(call.func) == f"{name}.step"]
        if not elsewhere and code.is_known_at(name, step):
            yield reason, code.after(last, f"{name}.step()")
        elif len(elsewhere) == 1 and elsewhere[0] not in code.block(step) and says(made, "_steps|^get_"):
            yield reason, code.moved(elsewhere, last)  # It counts steps, and was stepped once in an epoch.
