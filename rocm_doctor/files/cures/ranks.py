"""Cures for a job of several processes: their gradients, their rows, and the calls in which they meet."""

import ast
import re

from rocm_doctor.core.files.places import Edits
from rocm_doctor.core.i18n import _
from rocm_doctor.files.cures.fault import Cures, Fault, together
from rocm_doctor.files.cures.rewriting import Code
from rocm_doctor.files.cures.source import argument, keyword_of, names_in, says, within

_WRAPPER = "DistributedDataParallel"
_COLLECTIVES = r"barrier|wait_for_everyone|all_reduce|all_gather\w*|(dist|accel)\w*\.(broadcast|gather|reduce)\w*"
_OF_THE_RANK = r"(?i)rank|is_(local_)?(main|master)|process_(index|zero)|master_process"


def _models_called(fault: Fault) -> list[ast.expr]:
    """List the expressions that give the model of the forward pass: there, and where its function is called."""
    code, calls = fault.code, fault.seen("forward")
    likely = [call for call in calls if says(call.func, r"(?i)(model|net|module|forward)\w*$")]
    likely += [call for call in calls if any(keyword.arg in (None, "input_ids") for keyword in call.keywords)]
    for call in (likely or calls)[:1]:
        scope = code.scope(call)
        names = (
            [each.arg for each in scope.args.args if each.arg != "self"] if isinstance(scope, ast.FunctionDef) else []
        )
        name = code.text(call.func)
        given = (argument(caller, names.index(name), name) for caller in code.callers(call) if name in names)
        return [call.func, *filter(None, given)]
    return []


def _if_distributed(code: Code) -> str:
    """Give the test for several ranks, in a job that also runs as one process."""
    starts = code.calls(r"\w+\.init_process_group")
    optional = (
        call
        for call in starts
        if says(getattr(code.parents[code.statement(call)], "test", None), "(?i)rank|dist|world|ddp")
    )
    return next((code.text(call.func).replace("init_process_group", "is_initialized()") for call in optional), "")


def call_the_wrapper(fault: Fault) -> Cures:
    code, reason = fault.code, _("Call the model through the wrapper that averages the gradients of all ranks.")
    wrappers, models = code.calls(_WRAPPER) or code.calls(r"\w*accelerator\.prepare"), _models_called(fault)
    for model in (model for model in models if says(model, r"\.module(\.forward)?$")):
        yield reason, code.replaced(model, code.text(model).rpartition(".module")[0])
    for wrapper in wrappers:
        name = code.target(wrapper).strip("()").split(",")[0]
        if not name and wrapper.args and isinstance(code.parents[wrapper], ast.Expr):
            yield reason, code.spot(wrapper).preceded(f"{', '.join(map(code.text, wrapper.args))} = ")
        yield from ((reason, code.replaced(model, name)) for model in models[::-1] if code.is_known_at(name, model))
    for model in () if wrappers else models:
        loops = [outer for outer in code.around(model) if isinstance(outer, ast.For | ast.While)]
        if loops and code.scope(loops[-1]) in map(code.scope, fault.seen("optimizer")):
            # It gets a name of its own, so that the model is still saved as it was.
            plain, test = code.text(model), _if_distributed(code)
            wrapping = f"parallel_model = {_WRAPPER}({plain})" + f" if {test} else {plain}" * bool(test)
            edits = together(code.before(loops[-1], wrapping), code.replaced(model, "parallel_model"))
            yield reason, edits and edits + code.importing(model, "torch.nn.parallel", _WRAPPER)


def _reshuffled(code: Code, loader: ast.Call, test: str) -> Edits:
    """Tell the sampler of each epoch, without which it repeats the first one's order."""
    name = code.target(loader)
    for loop in code.all(ast.For) if name and not code.calls("set_epoch") else ():
        if isinstance(loop.target, ast.Name) and says(loop.iter, "range") and name in names_in(loop):
            return code.before(
                loop.body[0], f"if {test}:\n    " * bool(test) + f"{name}.sampler.set_epoch({loop.target.id})"
            )
    return ()


def _with_sampler(code: Code, loader: ast.Call, rows: ast.expr) -> Edits:
    """Give a loader the job's DistributedSampler, or a new one that shuffles if the loader did."""
    shuffle, given, test = keyword_of(loader, "shuffle"), keyword_of(loader, "sampler"), _if_distributed(code)
    shuffles = says(given and code.meaning(given.value), "Random") or bool(shuffle and not says(shuffle, "=False"))
    made = (call for call in code.calls("DistributedSampler") if says(call, rf"[(=]{re.escape(ast.unparse(rows))}[,)]"))
    sampler = next((code.target(call) for call in made if code.is_known_at(code.target(call), loader)), "")
    edits = _reshuffled(code, loader, test) if shuffles else ()
    if not sampler:
        sampler = f"DistributedSampler({code.text(rows)}{'' if shuffles else ', shuffle=False'})"
        sampler += f" if {test} else {code.text(given.value) if given else None}" * bool(test)
        edits += code.importing(loader, "torch.utils.data", "DistributedSampler")
    if shuffle and not given:  # A loader takes one or the other.
        return edits + code.replaced(shuffle, f"shuffle=not {test}, " * bool(test and shuffles) + f"sampler={sampler}")
    return edits + code.with_keyword(loader, "sampler", sampler)


def share_rows(fault: Fault) -> Cures:
    code, reason = fault.code, _("Give each rank its own share of the rows.")
    for fixed in (call for call in code.calls("DistributedSampler") if says(keyword_of(call, "rank"), r"=\d+$")):
        yield reason, code.without_keyword(fixed, "rank") + code.without_keyword(fixed, "num_replicas")
    for loader in code.calls("DataLoader"):
        rows, name = argument(loader, 0, "dataset"), code.target(loader)
        if not rows or says(code.statement(loader), r"(?i)(\b|_)(e?val|test)|batch_sampler="):
            continue
        for prepare in code.calls(r"\w*accelerator\.prepare")[:1]:
            if name and code.scope(prepare) is code.scope(loader):
                last = prepare if code.is_before(loader, prepare) else loader
                yield reason, code.after(last, f"{name} = {code.text(prepare.func)}({name})")
        given = keyword_of(loader, "sampler")
        if not given or says(code.meaning(given.value), r"(\bRandom|Sequential)Sampler\(|^None$"):
            yield reason, _with_sampler(code, loader, rows)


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
