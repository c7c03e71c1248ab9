"""Cures for labels that are shifted twice, or not at all."""

import ast
import re
from itertools import takewhile

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault, together
from rocm_doctor.files.cures.labels import LABELS, label_values
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import argument, says, within, without_calls

_FROM_SECOND, _TO_LAST, _LAST = (rf"\[((:|\.\.\.), )?{part}\]$" for part in ("1:", ":-1", "-1:?"))
_COPY = r"(\.clone\(\)|\.copy\(\)|\[:])$"
_RESHAPES = "view|reshape|flatten|transpose|permute|contiguous|float|long|to"


def _unshifted(code: Code, node: ast.AST) -> str | None:
    """Give the code of a shift without the shift, or None if the node is none. What was a copy stays one."""
    match node:
        case ast.Call(ast.Attribute(ast.Name("torch"), "roll"), [whole, *_]) | ast.Call(ast.Attribute(whole, "roll")):
            return f"{code.operand(whole)}.clone()"
        case ast.BinOp(ast.Subscript(whole) as part, ast.Add(), ast.List([_])) if says(part, _FROM_SECOND):
            return f"{code.text(whole)}.copy()"
        case ast.Call(
            ast.Attribute(attr="cat" | "pad"),
            [ast.List([ast.Subscript(whole) as part, _]) | ast.Tuple([ast.Subscript(whole) as part, _]), *_]
            | [ast.Subscript(whole) as part, *_],
        ) if says(part, _FROM_SECOND):
            return f"{code.text(whole)}.clone()"
        case ast.Subscript(whole, index, context) if says(node, f"{_FROM_SECOND}|{_TO_LAST}"):
            if isinstance(index, ast.Tuple):
                return code.text(whole) + "[:]" * isinstance(context, ast.Store)
            # Other lists and texts are sliced like this too.
            return f"{code.text(whole)}[:]" if says(whole, rf"{LABELS}|ids|mask|tokens") else None
    return None


def _without_shifts(code: Code, node: ast.AST) -> Edits:
    if text := _unshifted(code, node):
        return code.replaced(node, text)
    return sum((_without_shifts(code, child) for child in ast.iter_child_nodes(node)), ())


def _undone(code: Code, statement: ast.stmt) -> Edits:
    """Take the shifts out of a statement, or the statement out if it does nothing else."""
    if isinstance(statement, ast.Assign):
        target, value = statement.targets[0], without_calls(statement.value, "clone|contiguous|copy")
        whole, source = _unshifted(code, target) or code.text(target), _unshifted(code, value) or ""
        fills_the_gap = says(target, LABELS) and says(target, _LAST)
        if fills_the_gap or re.sub(_COPY, "", source) == re.sub(_COPY, "", whole):
            return code.removed(statement)
        for shorter in within(target, ast.BinOp) if says(target, LABELS) and says(target, r":[^,]* - 1]$") else ():
            return code.replaced(shorter, code.text(shorter.left))  # The prompt's mask was shifted to match.
    return () if hasattr(statement, "body") else _without_shifts(code, statement)


def shift_once(fault: Fault) -> Cures:
    code, rows = fault.code, [row for batch in fault.record.batches for row in batch.rows if row.labels]
    if sum(row.agreement(1) - row.agreement(-1) for row in rows) > 0:
        for value in label_values(code):
            # What follows the logits is the one shift that a loss of the job's own needs.
            ahead = list(takewhile(lambda each: hasattr(each, "body") or not says(each, "logits"), code.block(value)))
            if code.statement(value) in ahead and _without_shifts(code, value):
                edits = sum((_undone(code, statement) for statement in ahead), ())
                yield _("Leave the labels unshifted, since they are shifted where the loss is taken."), edits
        return
    for call in fault.seen("loss"):
        logits, targets = argument(call, 0, "input"), argument(call, 1, "target")
        if logits and targets and without_calls(call, _RESHAPES) is call:
            edits = together(_sliced(code, logits, "[:, :-1]"), _sliced(code, targets, "[:, 1:]"))
            yield _("Compare each position's logits with the token that follows it."), edits


def _sliced(code: Code, node: ast.expr, part: str) -> Edits:
    node = code.meaning(node) if says(code.meaning(node), r"\.(view|reshape|flatten)\(") else node
    whole = without_calls(node, _RESHAPES)
    return code.spot(whole).followed(part + ".contiguous()" * says(node, r"\.view\("))
