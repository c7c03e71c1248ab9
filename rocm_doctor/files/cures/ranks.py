"""Cures for a job of several processes: their gradients, their rows, and the calls in which they meet."""

import ast

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault, together
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import argument, keyword_of, names_in, says, within

_WRAPPER = "DistributedDataParallel"
_COLLECTIVES = r"barrier|wait_for_everyone|all_reduce|all_gather\w*|broadcast\w*|gather\w*|reduce"
_OF_THE_RANK = r"(?i)rank|is_(local_)?(main|master)|process_(index|zero)|master_process"


def call_the_wrapper(fault: Fault) -> Cures:
    code, reason = fault.code, _("Call the model through the wrapper that averages the gradients of all ranks.")
    passes = [call for call in fault.seen("forward") if not says(call.func, r"\.(to|cuda|items|get|backward)$")]
    wrappers = code.calls(_WRAPPER) or code.calls(r"\w*accelerator\.prepare")
    for call in passes[:1]:
        model = code.text(call.func)
        if says(call.func, r"\.module(\.forward)?$"):
            yield reason, code.replaced(call.func, model.rpartition(".module")[0])
        for wrapper in wrappers:
            name = code.target(wrapper).strip("()").split(",")[0]
            if not name and wrapper.args and isinstance(code.parents[wrapper], ast.Expr):
                yield reason, code.spot(wrapper).preceded(f"{', '.join(map(code.text, wrapper.args))} = ")
            elif name and code.is_known_at(name, call):
                yield reason, code.replaced(call.func, name)
        loops = [
            o for o in code.around(call) if isinstance(o, ast.For | ast.While) and code.scope(o) is code.scope(call)
        ]
        if loops and not wrappers:  # Under a name of its own, so that the model is still saved as it was.
            edits = together(
                code.before(loops[-1], f"parallel_model = {_WRAPPER}({model})"),
                code.replaced(call.func, "parallel_model"),
            )
            yield reason, edits and edits + code.importing(call, "torch.nn.parallel", _WRAPPER)


def _reshuffled(code: Code, loader: ast.Call) -> Edits:
    """Tell the sampler of each epoch, without which it repeats the first one's order."""
    name = code.target(loader)
    for loop in code.all(ast.For) if name and not code.calls("set_epoch") else ():
        if isinstance(loop.target, ast.Name) and says(loop.iter, "range") and name in names_in(loop):
            return code.before(loop.body[0], f"{name}.sampler.set_epoch({loop.target.id})")
    return ()


def share_rows(fault: Fault) -> Cures:
    code, reason = fault.code, _("Give each rank its own share of the rows.")
    samplers = code.calls("DistributedSampler")
    for fixed in (call for call in samplers if says(keyword_of(call, "rank"), r"=\d+$")):
        yield reason, code.without_keyword(fixed, "rank") + code.without_keyword(fixed, "num_replicas")
    loaders = [call for call in code.calls("DataLoader") if not says(code.statement(call), r"(?i)(\b|_)(e?val|test)")]
    for loader in loaders:
        rows, name, shuffle = argument(loader, 0, "dataset"), code.target(loader), keyword_of(loader, "shuffle")
        given = keyword_of(loader, "sampler")
        if (
            not rows
            or keyword_of(loader, "batch_sampler")
            or (given and not says(given, "=(Random|Sequential)Sampler"))
        ):
            continue
        for prepare in code.calls(r"\w*accelerator\.prepare")[:1]:
            if name and code.scope(prepare) is code.scope(loader):
                last = prepare if code.is_before(loader, prepare) else loader
                yield reason, code.after(last, f"{name} = {code.text(prepare.func)}({name})")
        shuffles = says(given, "Random") or bool(shuffle and not says(shuffle, "=False"))
        made = [code.target(call) for call in samplers if code.is_before(call, loader) and says(call, r"\(.")]
        made = [sampler for sampler in made if sampler and code.is_known_at(sampler, loader)]
        new = f"DistributedSampler({code.text(rows)}{'' if shuffles else ', shuffle=False'})"
        sampler = made[0] if made else new
        edits = (
            code.replaced(shuffle, f"sampler={sampler}") if shuffle else code.with_keyword(loader, "sampler", sampler)
        )
        edits += () if made else code.importing(loader, "torch.utils.data", "DistributedSampler")
        yield reason, edits + (_reshuffled(code, loader) if shuffles else ())


def meet_on_every_rank(fault: Fault) -> Cures:
    code, reason = fault.code, _("Have every rank make this call, since each waits in it for all the others.")
    for call in code.calls(_COLLECTIVES):
        statement, branch = code.statement(call), code.parents[code.statement(call)]
        if not (isinstance(branch, ast.If) and statement in branch.body) or any(
            says(other, _COLLECTIVES) for other in branch.orelse
        ):
            continue
        test = branch.test
        terms = test.values if isinstance(test, ast.BoolOp) and isinstance(test.op, ast.And) else [test]
        shared = [term for term in terms if not says(term, _OF_THE_RANK) and not says(code.meaning(term), _OF_THE_RANK)]
        if len(shared) == len(terms):
            continue
        condition = " and ".join(code.operand(t) if within(t, ast.BoolOp) else code.text(t) for t in shared)
        if len(branch.body) == 1 and not branch.orelse:
            lifted = code.replaced(test, condition) if shared else code.replaced(branch, code.lifted(statement))
            yield reason, lifted
            continue
        text = f"if {condition}:\n    {code.lifted(statement)}" if shared else code.lifted(statement)
        # A barrier waits for the branch's work, and that work needs what any other collective gives.
        is_ahead = statement is branch.body[0] or not says(call.func, "barrier|wait")
        added = code.before(branch, text) if is_ahead else code.after(branch, text)
        if statement is branch.body[-1] and not is_ahead and not branch.orelse:
            added = code.after(branch, text, line_of=branch.body[-2])
        yield reason, together(added, code.removed(statement, with_comment=True))
