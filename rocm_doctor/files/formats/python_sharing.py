"""Who reads a script's constants, options and dictionaries. One that has several readers is not edited itself."""

import ast
import re
from collections import Counter, defaultdict
from collections.abc import Callable

from rocm_doctor.core.files.places import Spot

_BELONGS_TO_THE_MODEL = re.compile(r"\w*(Tokenizer(Fast)?|Processor|Config|FeatureExtractor)")
_LISTS_ALL_NAMES = ("globals", "locals", "eval", "exec")


def _only_shows(call: ast.Call) -> bool:
    """Whether a call prints or logs plain values. What it shows should follow an edit."""
    name = getattr(call.func, "id", "") or getattr(call.func, "attr", "")
    inner = (part for part in ast.walk(call) if part is not call)
    return name in ("print", "info", "debug") and not any(isinstance(part, ast.Call | ast.Subscript) for part in inner)


class Readers:
    """The reads in all the cells of a script, counted by name whatever their scope, so never too few."""

    def __init__(self) -> None:
        self._names = Counter[str]()
        self._attributes = Counter[str]()
        self._mentions = Counter[str]()  # Strings and parameters, by which a key may be looked up.
        self._keys = defaultdict[tuple[str, str], list[Spot | None]](list)
        self._stored_keys = Counter[tuple[str, str]]()
        self._callees = defaultdict[str, set[str]](set)  # To which each name is handed.
        self._own_functions = set[str]()
        self._companions = defaultdict[str, list[Spot]](list)

    def count_words(self, text: str) -> None:
        """Count the words of code that is not parsed as Python, such as a ! line."""
        words = re.findall(r"(?<![\w-])\w+", text)
        self._names.update(words)
        self._attributes.update(words)

    def count(self, tree: ast.Module, spot: Callable[[ast.expr], Spot | None]) -> None:
        skipped = set[ast.AST]()  # Nodes that are no readers.
        for node in ast.walk(tree):
            match node:
                case _ if node in skipped:
                    pass
                case ast.Name(id=name, ctx=ast.Load()) | ast.AugAssign(target=ast.Name(id=name)):
                    self._names[name] += 1
                case ast.Attribute(attr=name, ctx=ast.Load()):
                    self._attributes[name] += 1
                case ast.Constant(value=str(name)) | ast.arg(arg=name):
                    self._mentions[name] += 1
                case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
                    self._own_functions.add(name)
                case ast.Subscript(value=ast.Name(id=owner), slice=ast.Constant(value=str(key)) as written):
                    self._keys[owner, key].append(spot(written))
                    self._stored_keys[owner, key] += isinstance(node.ctx, ast.Store)
                case ast.Dict(keys=keys):
                    skipped.update(key for key in keys if isinstance(key, ast.Constant))
                case ast.Call() if _only_shows(node):
                    skipped.update(ast.walk(node))
                case ast.Call():
                    skipped.update(self._count_call(node, spot))
            if isinstance(node, ast.Attribute) and node.attr == "__dict__" and isinstance(node.value, ast.Name):
                self._callees[node.value.id].add("vars")

    def _count_call(self, call: ast.Call, spot: Callable[[ast.expr], Spot | None]) -> list[ast.expr]:
        """Return the argument that names the model for its tokenizer, which is no reader of its own."""
        given = [*call.args, *(keyword.value for keyword in call.keywords)]
        for name in (argument.id for argument in given if isinstance(argument, ast.Name)):
            self._callees[name].add(getattr(call.func, "id", ""))
        match call.func, given:
            case ast.Attribute(value=ast.Name(id=owner), attr="get"), [ast.Constant(value=str(key)) as written, *_]:
                self._keys[owner, key].append(spot(written))
            case ast.Attribute(value=ast.Name(id=kind) | ast.Attribute(attr=kind), attr="from_pretrained"), [model, *_]:
                if _BELONGS_TO_THE_MODEL.fullmatch(kind):
                    self._companions[ast.dump(model)] += filter(None, [spot(model)])
                    return [model]
        return []

    def use_attribute(self, name: str) -> bool:
        return self._attributes[name] > 0

    def mention(self, key: str) -> bool:
        return self._mentions[key] > 0

    def share_name(self, name: str) -> bool:
        return self._names[name] > 1 or any(self._names[function] for function in _LISTS_ALL_NAMES)

    def share_option(self, owner: str, name: str) -> bool:
        """Tell whether an option is shared. Those that are handed to code from elsewhere may all be read there."""
        return self._attributes[name] + self._names[name] > 1 or bool(self._callees[owner] - self._own_functions)

    def share_entry(self, owner: str, key: str) -> bool:
        by_key = len(self._keys[owner, key]) - self._stored_keys[owner, key]
        return by_key + self._whole_reads(owner) > 1

    def of_key(self, owner: str, key: str) -> tuple[Spot, ...] | None:
        """List where a dictionary is looked up by a key. None if it may be so in other places too."""
        spots = self._keys[owner, key]
        elsewhere = self._whole_reads(owner) > 1 and self._mentions[key] > len(spots)
        return None if elsewhere or None in spots else tuple(filter(None, spots))

    def companions(self, model: ast.expr) -> tuple[Spot, ...]:
        """List where a tokenizer or a processor is loaded by the same expression as this model."""
        return tuple(self._companions[ast.dump(model)])

    def _whole_reads(self, owner: str) -> int:
        return self._names[owner] - sum(len(spots) for (name, _key), spots in self._keys.items() if name == owner)
