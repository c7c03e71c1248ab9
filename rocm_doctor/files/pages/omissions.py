"""The lines that tutorials take for granted: common imports, and the tokenizer of their one model."""

import ast
from collections.abc import Iterator
from dataclasses import replace

from rocm_doctor.files.pages.blocks import Block
from rocm_doctor.files.pages.python_lines import parsed

_MODULES = ("torch", "os", "sys", "json", "re", "math", "time", "random")
_EXPORTS = {
    "transformers": "AutoModelForCausalLM AutoTokenizer AutoProcessor BitsAndBytesConfig Trainer TrainingArguments",
    "peft": "LoraConfig PeftModel TaskType get_peft_model prepare_model_for_kbit_training",
    "trl": "SFTConfig SFTTrainer",
    "datasets": "Dataset load_dataset",
}
_IMPORTS = {
    **{name: f"import {name}" for name in _MODULES},
    **{name: f"from {module} import {name}" for module, names in _EXPORTS.items() for name in names.split()},
}


def with_omissions(blocks: list[Block]) -> list[Block]:
    """Put each line that the page lacks ahead of the block that first needs it."""
    trees = [parsed(block.code.text) if block.is_meant and block.kind == "python" else None for block in blocks]
    defined, models, completed = set[str](), list[str](), []
    for block, tree in zip(blocks, trees, strict=True):
        nodes = list(ast.walk(tree)) if tree else []
        defined.update(_bound(nodes))
        used = dict.fromkeys(node.id for node in nodes if isinstance(node, ast.Name) and node.id not in defined)
        added = [_IMPORTS[name] for name in used if name in _IMPORTS]
        if "tokenizer" in used and len(set(models)) == 1:
            added += [_IMPORTS["AutoTokenizer"]] * ("AutoTokenizer" not in {*defined, *used})
            added.append(f"tokenizer = AutoTokenizer.from_pretrained({models[0]})")
        defined.update(used)
        models += _loaded_models(nodes)
        code = block.code.dedented() if added else block.code
        lines = [*(f"{line}  # The page leaves this out." for line in added), *code.lines]
        completed.append(
            block._replace(code=replace(code, lines=lines, starts=code.starts[:1] * len(added) + code.starts))
        )
    return completed


def _bound(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.alias(name=name, asname=other):
                yield other or name.partition(".")[0]
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name) | ast.FunctionDef(name=name):
                yield name
            case ast.ClassDef(name=name):
                yield name


def _loaded_models(nodes: list[ast.AST]) -> Iterator[str]:
    for node in nodes:
        match node:
            case ast.Call(func=ast.Attribute(value=ast.Name(id=owner), attr="from_pretrained"), args=[model, *_]):
                yield from [ast.unparse(model)] * owner.startswith("AutoModel")
