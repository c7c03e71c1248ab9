"""Cures for labels that mask too much or too little."""

import ast
import re
from collections.abc import Iterator

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import argument, keyword_of, says, within, without_calls

LABELS = r"(?i)label|target|^(y|tgt|lbl)s?\b"
_COPIES = "clone|copy|detach|to|cuda|long|contiguous"
_MASK, _PAD = r"(?i)att\w*_mask|^masks?$|^m$", r"(?i)pad\w*_id$|^pad$"
# What opens the model's turn in the chat templates of Gemma 4, earlier Gemmas, Qwen, Llama 3 and Phi.
_ANSWER_MARKS = (
    "<|turn>model", "<start_of_turn>model", "<|im_start|>assistant",
    "<|start_header_id|>assistant<|end_header_id|>", "<|assistant|>",
)  # fmt: skip


def is_ignored(code: Code, node: ast.expr | None) -> bool:
    return bool(node and (says(code.meaning(node), r"^(torch\.\w+\((.*, )?)?-100\)?$") or says(node, "(?i)ignore_")))


def label_values(code: Code) -> Iterator[ast.expr]:
    """List the expressions that become labels: by an assignment, a key, a keyword or `append`."""
    for node in code.all(ast.AST):
        match node:
            case ast.Assign(targets=[target], value=value) if says(target, LABELS):
                yield value
            case ast.keyword(arg="labels", value=value):
                yield value
            case ast.Dict(keys=keys, values=values):
                yield from (value for key, value in zip(keys, values, strict=True) if says(key, "^'labels'$"))
            case ast.Call(func=ast.Attribute(value=owner, attr="append"), args=[value]) if says(owner, LABELS):
                yield value


def _maskings(code: Code) -> Iterator[tuple[ast.expr, bool]]:
    """List the conditions that decide on a label of -100, each with whether it masks where it holds."""
    for node in code.all(ast.AST):
        match node:
            case ast.Assign(targets=[ast.Subscript(slice=test)], value=value) if is_ignored(code, value):
                yield code.meaning(test), True
            case ast.Call(ast.Attribute(attr="masked_fill" | "masked_fill_"), [test, value]) if is_ignored(code, value):
                yield code.meaning(test), True
            case ast.Call(ast.Attribute(attr="where"), [test, one, other]) | ast.IfExp(test, one, other):
                if is_ignored(code, one) != is_ignored(code, other):
                    yield code.meaning(test), is_ignored(code, one)


def _compared(test: ast.expr) -> tuple[ast.expr, ast.expr | None]:
    match test:
        case ast.Compare(left=left, comparators=[right]) | ast.Call(ast.Attribute(left, "eq" | "ne"), [right]):
            return left, right
        case ast.UnaryOp(operand=operand):
            return without_calls(operand, "bool"), None
    return without_calls(test, "bool"), None


def inverted_mask(fault: Fault) -> Cures:
    code, reason = fault.code, _("Mask the padding, and not the tokens that are to be learned.")
    for test, masks in _maskings(code):
        (left, right), sign = _compared(test), "==" if masks else "!="
        finds_padding = says(test, r"== 0$|!= 1$|< 1$|^~|^not |\.eq\(0|\.ne\(1")
        if right and says(right, _PAD) and says(test, r"==|\.eq\(") != masks:
            yield reason, code.replaced(test, f"{code.text(left)} {sign} {code.text(right)}")
        elif says(left, _MASK) and not isinstance(left, ast.BinOp | ast.BoolOp) and finds_padding != masks:
            yield reason, code.replaced(test, f"{code.text(left)} {sign} 0")


def lost_answer(fault: Fault) -> Cures:
    """Cure a search for the answer that fails: by another model's marker, or by a wrong length of the prompt."""
    code, shown = fault.code, "".join(span.text for span in fault.record.last("example") or ())
    if real := next((mark for mark in _ANSWER_MARKS if mark in shown), None):
        wrong = "|".join(re.escape(mark) for mark in _ANSWER_MARKS if mark not in shown)
        marks = [text for text in code.all(ast.Constant) if re.fullmatch(rf"\s*({wrong})\s*", str(text.value))]
        edits = (code.replaced(mark, re.sub(wrong, real, code.text(mark))) for mark in marks)
        yield _("Look for the answer behind {marker}, which is what the rows hold.").format(marker=real), sum(edits, ())
    prompts = [c for c in fault.tokenizer_calls() if re.search("(?i)prompt|source|instr|question", code.target(c))]
    for call in (call for call in prompts if says(keyword_of(call, "padding"), "max_length")):
        yield _("Measure the prompt without padding, so that only it is masked."), code.without_keyword(call, "padding")
    for length in code.calls("len"):
        text, calls = length.args[0], fault.tokenizer_calls()
        is_text = isinstance(code.meaning(text), ast.JoinedStr) or says(code.meaning(text), "tokenize=False")
        for call in [call for call in calls if is_text and code.scope(call) is code.scope(length)][:1]:
            special = keyword_of(call, "add_special_tokens")
            arguments = ", ".join(map(code.text, filter(None, (text, special))))
            counted = code.replaced(text, f"{code.text(call.func).removesuffix('.encode')}.encode({arguments})")
            yield _("Count the prompt's tokens, not its characters."), counted


def _mask_beside(code: Code, ids: ast.expr) -> str | None:
    """Give the code of the attention mask that belongs to some token ids."""
    mask = code.text(ids).replace("input_ids", "attention_mask")
    if mask != code.text(ids) and (not isinstance(ids, ast.Name) or code.is_known_at(mask, ids)):
        return mask
    for call in (call for call in code.all(ast.Call) if code.scope(call) is code.scope(ids)):
        tokens, given = argument(call, 0, "input_ids"), keyword_of(call, "attention_mask")
        if tokens and given and code.text(without_calls(tokens, _COPIES)) == code.text(ids):
            return code.text(without_calls(given.value, _COPIES))
    origin = without_calls(code.meaning(ids), _COPIES)
    if origin is ids or not says(origin, "input_ids") or isinstance(origin, ast.Call):
        return None
    moved = f".to({code.text(ids)}.device)" if says(code.meaning(ids), r"\.(to|cuda)\(") else ""
    return code.text(origin).replace("input_ids", "attention_mask") + moved


def mask_by_attention(fault: Fault) -> Cures:
    code = fault.code
    for test, masks in _maskings(code):
        left, right = _compared(test)
        if says(right, "eos_token_id") or (fault.special.pad in fault.special.stops and says(right, _PAD)):
            copied = (without_calls(v, _COPIES) for v in label_values(code) if code.target(v) == code.text(left))
            for mask in filter(None, (_mask_beside(code, ids) for ids in (left, *copied))):
                reason = _("Mask the padding by attention_mask, so that the stop token keeps its label.")
                yield reason, code.replaced(test, f"{mask} {'==' if masks else '!='} 0")


def _padded_with_a_token(code: Code) -> Edits:
    """Pad labels with -100, where they are padded by hand with what the inputs are."""
    fillers: list[ast.expr | None] = [k.value for k in code.all(ast.keyword) if k.arg == "label_pad_token_id"]
    edits: Edits = ()
    for value in label_values(code):
        for node in within(value, ast.expr):
            parent = code.parents[node]
            is_compared = isinstance(parent, ast.Compare) or says(getattr(parent, "func", None), r"\.(eq|ne)$")
            is_token = isinstance(node, ast.Name | ast.Attribute) and says(node, _PAD)
            if (is_token and not is_compared) or (says(node, "^0$") and says(parent, r"^\[0]$|mask.*] = 0$")):
                fillers.append(node)
    for call in code.calls("pad_sequence"):
        if says(argument(call, 0, "sequences"), LABELS):
            fillers.append(filler := argument(call, 2, "padding_value"))
            edits += () if filler else code.with_keyword(call, "padding_value", "-100")
    wrong = (filler for filler in dict.fromkeys(fillers) if filler and not is_ignored(code, filler))
    return sum((code.replaced(filler, "-100") for filler in wrong), edits)


def _masked_copies(code: Code, value: ast.expr, ids: str, mask: str) -> list[str]:
    """List ways to mask the padding. The code does not always tell a tensor from a row or a list of rows."""
    tensor = f"{ids}.masked_fill({mask} == 0, -100)"
    if says(value, r"\.(clone|to|cuda)\(") or isinstance(code.parents[value], ast.keyword):
        return [tensor]
    row = "[token if real else -100 for token, real in zip({}, {})]"
    lists = [row.format(ids, mask), f"[{row.format('ids', 'mask')} for ids, mask in zip({ids}, {mask})]"]
    lists = lists[::-1] if any(says(keyword, "^batched=True") for keyword in code.all(ast.keyword)) else lists
    return [tensor] if says(code.scope(value), "return_tensors='pt'") else lists


def mask_padding(fault: Fault) -> Cures:
    code, reason = fault.code, _("Give the padding the label -100, which leaves it out of the loss.")
    yield reason, _padded_with_a_token(code)
    for call in code.calls("masked_fill"):
        if isinstance(code.parents[call], ast.Expr):  # Its result is thrown away.
            yield reason, code.spot(call.func).followed("_")
    for value in label_values(code):
        copy = value
        while isinstance(copy, ast.Call) and without_calls(copy, "to|cuda") is not copy:
            copy = without_calls(copy, "to|cuda")
        ids = without_calls(copy, _COPIES)
        if isinstance(ids, ast.Call) and says(ids.func, "^(list|(copy.)?(deep)?copy)$") and ids.args:
            ids = ids.args[0]
        if isinstance(ids, ast.Name | ast.Subscript | ast.Attribute) and (mask := _mask_beside(code, ids)):
            yield from ((reason, code.replaced(copy, new)) for new in _masked_copies(code, value, code.text(ids), mask))
        elif says(copy, r"\.clone\(\)$") and (pad := _padding_id(fault, copy)):
            yield reason, code.replaced(copy, f"{code.text(ids)}.masked_fill({code.text(ids)} == {pad}, -100)")
    masks_a_prompt = any(is_ignored(code, number) for number in code.all(ast.UnaryOp))
    for call in code.calls("cross_entropy|CrossEntropyLoss") if fault.seen("loss") and not masks_a_prompt else ():
        if pad := _padding_id(fault, call):
            yield _("Leave the padding token out of the loss."), code.with_keyword(call, "ignore_index", pad)


def _padding_id(fault: Fault, node: ast.AST) -> str:
    """Give the code for the padding token at a node, unless that is also the stop token."""
    names = (name for name in fault.tokenizers if fault.code.is_known_at(name, node))
    return next((f"{name}.pad_token_id" for name in names if fault.special.pad not in fault.special.stops), "")
