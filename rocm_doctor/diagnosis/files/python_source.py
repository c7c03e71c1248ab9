"""Take the calls, settings and strings out of parsed Python, following names that were given a plain value."""

import ast
from collections.abc import Callable

from rocm_doctor.core.facts.user_file import Dotted, Place, Setting, UserFile
from rocm_doctor.diagnosis.files.shell_source import split_words

_RUN_COMMANDS = {"system", "run", "call", "check_call", "check_output", "Popen", "run_line_magic"}
Entries = list[tuple[str, object, Place]]


class PythonReader:
    """One reader serves all the cells of a notebook, which share their names."""

    def __init__(self, file: UserFile, on_command: Callable[[list[str], Place], None]) -> None:
        self._file, self._on_command = file, on_command
        self._values: dict[str, object] = {}
        self._dictionaries: dict[str, Entries] = {}
        self._imported_as: dict[str, str] = {}

    def read(self, tree: ast.Module, place: Callable[[int], Place]) -> None:
        self._place = place
        nodes = [node for node in ast.walk(tree) if isinstance(node, ast.stmt | ast.expr | ast.arg)]
        prose = {id(node.value) for node in nodes if isinstance(node, ast.Expr)}
        # By their ends, so that a value is read before the name that it is given to.
        for node in sorted(nodes, key=lambda node: (node.end_lineno, node.end_col_offset, isinstance(node, ast.stmt))):
            match node:
                case ast.Constant(value=str(text)) if id(node) not in prose:
                    self._file.strings.append((text, place(node.lineno)))
                case ast.ImportFrom(names=names):
                    self._imported_as |= {alias.asname: alias.name for alias in names if alias.asname}
                case (
                    ast.Assign(targets=[ast.Name(id=name)], value=value)
                    | ast.AnnAssign(target=ast.Name(id=name), value=ast.expr() as value)
                ):
                    self._values[name], self._dictionaries[name] = self._value(value), self._entries(value)
                case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                    self._values[name] = None
                case ast.Dict():
                    self._add_settings("", self._entries(node))
                case ast.Call():
                    self._call(node)

    def _call(self, node: ast.Call) -> None:
        name, place = self._name(node.func), self._place(node.lineno)
        callee = name.rpartition(".")[2]
        self._file.calls.append((name, place))
        self._add_settings(callee, self._keywords(node))
        if callee in _RUN_COMMANDS and node.args:
            arguments = [self._value(argument) for argument in node.args]
            if isinstance(arguments[0], tuple):
                self._on_command([word if isinstance(word, str) else "$?" for word in arguments[0]], place)
            else:
                self._on_command(split_words(" ".join(word for word in arguments if isinstance(word, str))), place)

    def _add_settings(self, callee: str, entries: Entries) -> None:
        siblings = {name: value for name, value, _place in entries}
        self._file.settings += [Setting(callee, *entry, siblings) for entry in entries]

    def _keywords(self, call: ast.Call) -> Entries:
        entries: Entries = []
        for keyword in call.keywords:
            if keyword.arg:
                entries.append((keyword.arg, self._value(keyword.value), self._place(keyword.lineno)))
            else:
                entries += self._entries(keyword.value)
        return list({entry[0]: entry for entry in entries}.values())

    def _entries(self, node: ast.expr) -> Entries:
        match node:
            case ast.Dict(keys=keys, values=values):
                return [
                    (key.value, self._value(value), self._place(key.lineno))
                    for key, value in zip(keys, values, strict=True)
                    if isinstance(key, ast.Constant) and isinstance(key.value, str)
                ]
            case ast.Call(func=ast.Name(id="dict")):
                return self._keywords(node)
            case ast.Name(id=name):
                return self._dictionaries.get(name, [])
        return []

    def _value(self, node: ast.expr) -> object:
        match node:
            case ast.Constant(value=value):
                return value
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return tuple(item if isinstance(item, str) else None for item in map(self._value, items))
            case ast.Name(id=name) if name in self._values:
                return self._values[name]
            case ast.IfExp(test=test, body=body) if str(self._value(test)).count("is_bf16_supported"):
                return self._value(body)  # Every ROCm build answers yes.
            case ast.Name() | ast.Attribute():
                return Dotted(self._name(node))
            case ast.Call(func=function):
                return Dotted(self._name(function))
        return None

    def _name(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            parts.append(self._imported_as.get(node.id, node.id))
        return ".".join(reversed(parts))
