"""The values of Python expressions, as far as constants, argparse's defaults and the command line tell."""

import ast
import operator
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from rocm_doctor.core.files.places import Place, Spot
from rocm_doctor.core.files.written_job import Dotted, Setting
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.python_sharing import Readers
from rocm_doctor.files.model_uses import Entry
from rocm_doctor.files.scope import LONGEST_VALUE

NOTHING = Dotted("None")  # Python's None, since None itself stands for what is not known.
_OPTIONS = re.compile(r"(?i)(.*_)?(args?|opts?|options|flags|cfg|config)")
_SAME_VALUE = ("str", "Path", "int", "snapshot_download", "expanduser", "abspath")
_FROM_ENVIRONMENT = ("os.getenv", "os.environ.get")
_ARITHMETIC: dict[type[ast.operator], Callable[[Any, Any], object]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
}  # fmt: skip
_LARGEST_NUMBER = 1 << 63


class PythonValue(NamedTuple):
    value: object = None  # As a Setting has it.
    spot: Spot | None = None  # Where it can be changed for this reader alone. None: only where it is used.
    entries: tuple[Entry, ...] = ()  # Of a dictionary, or the keywords of a call.
    load: ast.Call | None = None  # For a model, the call that loaded it.
    made_by: str = ""  # For the result of any other call, the last part of the function's name.


def _computed(op: ast.operator, left: object, right: object) -> object:
    if isinstance(left, str) and isinstance(right, str) and isinstance(op, ast.Add):
        return left + right if len(left + right) <= LONGEST_VALUE else None
    if all(isinstance(number, int | float) and abs(number) < _LARGEST_NUMBER for number in (left, right)):
        return None if right == 0 and isinstance(op, ast.Div | ast.FloorDiv) else _ARITHMETIC[type(op)](left, right)
    return None


class Values:
    def __init__(self, arguments: dict[str, Setting]) -> None:
        self.names: dict[str, PythonValue] = {}
        self.options: dict[str, PythonValue] = {}  # By the attribute that holds each.
        self.imported_as: dict[str, str] = {}
        self.results: dict[ast.Call, PythonValue] = {}
        self._inner: dict[Spot | None, PythonValue] = {}  # Dictionaries in dictionaries, by where their keys stand.
        self.arguments = arguments
        self.readers = Readers()
        self.excerpt: Excerpt

    def of(self, node: ast.expr) -> PythonValue:
        match node:
            case ast.Constant(value=value):
                return PythonValue(NOTHING if value is None else value, self.spot(node))
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                values = (self.of(item).value for item in items)
                return PythonValue(tuple(v if isinstance(v, str) else None for v in values), self.spot(node))
            case ast.Dict():
                return PythonValue(True, None, tuple(self.entries(node)))
            case ast.Name(id=name) if name in self.names:
                return self._read(node, self.names[name], self.readers.share_name(name))
            case ast.Attribute(value=ast.Name(id=owner) | ast.Attribute(attr=owner), attr=name) if self._holds_options(
                owner
            ):
                return self._read(node, self.options.get(name, PythonValue()), self.readers.share_option(owner, name))
            case ast.Name() | ast.Attribute():
                name = self.name(node)
                return PythonValue(Dotted(name), self.spot(node)) if name.startswith("torch.") else PythonValue()
            case ast.Subscript(value=owner, slice=ast.Constant(value=str(key))):
                entries = {name: (value, at) for name, value, at in self.of(owner).entries}
                if key in entries:
                    held, at = entries[key]
                    if at.key and at.key in self._inner and held is True:
                        return self._inner[at.key]
                    is_own = isinstance(owner, ast.Name) and not self.readers.share_entry(owner.id, key)
                    return self._read(node, PythonValue(held, at.value), not is_own or any(at.around))
            case ast.IfExp(test=test, body=body, orelse=orelse) if (holds := self.holds(test)) is not None:
                return self.of(body if holds else orelse)
            case ast.JoinedStr(values=parts):
                return self._text([part.value if isinstance(part, ast.FormattedValue) else part for part in parts])
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return PythonValue(_computed(op, self.of(left).value, self.of(right).value))
            case ast.Call():
                return self.results.get(node) or self._result(node)
        return PythonValue()

    def forget_inner(self, changed: ast.expr) -> None:
        """Forget one entry of an inner dictionary after `a["b"]["c"] = …`, and all after `a["b"].update(…)`."""
        if isinstance(changed, ast.Subscript | ast.Attribute) and isinstance(outer := changed.value, ast.Subscript):
            key = self.of(changed.slice).value if isinstance(changed, ast.Subscript) else None
            for _name, _value, place in self.of(outer.value).entries:
                inner = self._inner.get(place.key, PythonValue())
                entries = tuple((name, None if name == key else value, at) for name, value, at in inner.entries)
                self._inner[place.key] = inner._replace(entries=entries) if key else PythonValue()

    def _holds_options(self, name: str) -> bool:
        made_by = self.names.get(name, PythonValue()).made_by
        return bool(_OPTIONS.fullmatch(name)) or made_by in ("parse_args", "parse_known_args", "get_args")

    def _read(self, node: ast.expr, found: PythonValue, is_shared: bool) -> PythonValue:
        """A value that others read too is changed here, where it is used."""
        return found._replace(spot=self.spot(node)) if is_shared and found.value is not None else found

    def _text(self, parts: list[ast.expr]) -> PythonValue:
        values = [self.of(part).value for part in parts]
        text = "".join(value for value in values if isinstance(value, str))
        return PythonValue(text if all(isinstance(v, str) for v in values) and len(text) <= LONGEST_VALUE else None)

    def _result(self, call: ast.Call) -> PythonValue:
        name = self.name(call.func)
        if name in _FROM_ENVIRONMENT:
            return self.of(call.args[1]) if call.args[1:] else PythonValue()
        if name.rpartition(".")[2] in _SAME_VALUE and len(call.args) == 1:
            found = self.of(call.args[0])
            return found if isinstance(found.value, int if name == "int" else str) else PythonValue()
        if name.endswith(("is_bf16_supported", "is_bfloat16_supported")):
            return PythonValue(Dotted(name))
        if name == "dict" or name.endswith(("Config", "Arguments")):
            return PythonValue(Dotted(name), None, tuple(self.entries(call)))
        return PythonValue(made_by=name.rpartition(".")[2])

    def holds(self, test: ast.expr) -> bool | None:
        match test:
            case ast.Compare(left=ast.Name(id="__name__")):
                return True
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return None if (inner := self.holds(operand)) is None else not inner
            case ast.Compare(
                left=left, ops=[ast.Eq() | ast.NotEq() | ast.Is() | ast.IsNot() as op], comparators=[right]
            ):
                a, b = self.of(left).value, self.of(right).value
                known = all(isinstance(value, str | int) or value == NOTHING for value in (a, b))
                return (a == b) == isinstance(op, ast.Eq | ast.Is) if known else None
            case ast.Compare(
                left=ast.Subscript(value=major, slice=ast.Constant(value=0)) | (ast.Name() as major),
                ops=[ast.GtE() | ast.Lt() as op],
                comparators=[ast.Constant(value=int(least))],
            ) if least <= 9 and self.of(major).made_by == "get_device_capability":
                return isinstance(op, ast.GtE)  # ROCm gives the 9 of gfx942, or more.
        value = self.of(test).value
        if isinstance(value, Dotted):  # Every ROCm build says that it has bf16.
            return True if "is_bf" in value.name else False if value == NOTHING else None
        return bool(value) if isinstance(value, str | int) else None

    def entries(self, node: ast.Call | ast.Dict) -> list[Entry]:
        """The name of one that is spread from something unknown is **."""
        found: list[Entry] = []
        pairs: list[tuple[ast.expr | ast.keyword | None, ast.expr]] = (
            list(zip(node.keys, node.values, strict=True))
            if isinstance(node, ast.Dict)
            else [(keyword if keyword.arg else None, keyword.value) for keyword in node.keywords]
        )
        for key, given in pairs:
            value = self.of(given)
            name = key.arg if isinstance(key, ast.keyword) else key and self.of(key).value
            if key and isinstance(name, str):
                found.append((name, value.value, self.place(key, given, value)))
                if isinstance(given, ast.Dict):
                    self._inner.setdefault(found[-1][2].key, value)
                found += value.entries if name in ("quantization_config", "model_init_kwargs") else ()
            elif not key:
                unknown = [("**", None, self.excerpt.place(self.start(given)))]
                found += self._spread(given, value, isinstance(node, ast.Call)) if value.value else unknown
        if any(name == "**" for name, _value, _place in found):  # It may hold any setting, so none can be added.
            return [(name, value, place._replace(tail=None)) for name, value, place in found]
        return found

    def _spread(self, given: ast.expr, value: PythonValue, in_call: bool) -> Iterator[Entry]:
        """Give the entries of `**given`. One that others read too is overridden here, and a new one is added here."""
        spot, end = self.spot(given), self.end(given)
        closes = self.excerpt.text[: self.start(given)].rstrip().endswith("**")  # No bracket stands between.
        tail = self.excerpt.spot(end, end, "python") if in_call and closes else None
        for name, own, place in value.entries:
            if isinstance(given, ast.Name):
                keys = self.readers.of_key(given.id, name)
                place = place._replace(tail=None, same_key=(*place.same_key, *(keys or ())))
                place = place._replace(key=None, whole=None) if keys is None else place
                if spot and self.readers.share_entry(given.id, name):
                    key = spot.literal(name)
                    place = place._replace(value=spot, around=(f"{{**{given.id}, {key}: ", "}"), expression=None)
            elif isinstance(given, ast.Subscript) and self.readers.mention(name):
                place = place._replace(key=None, whole=None, value=None, expression=None)
            yield name, own, place if place.tail else place._replace(tail=tail, joint=", ")

    def place(self, key: ast.expr | ast.keyword, given: ast.expr, value: PythonValue) -> Place:
        """Return the place of an argument or an entry. A value that is in brackets has no known end."""
        excerpt, start, end = self.excerpt, self.start(key), self.end(key if isinstance(key, ast.keyword) else given)
        is_keyword = isinstance(key, ast.keyword)
        key_end = start + len(key.arg or "") if isinstance(key, ast.keyword) else self.end(key)
        own_line = not excerpt.text[excerpt.offset(key.lineno - 1) : start].strip()
        return excerpt.place(start)._replace(
            value=value.spot or (None if value.value is None else self.spot(given)),
            expression=self.spot(given),
            key=excerpt.spot(start, key_end),
            whole=excerpt.removal(start, end),
            tail=excerpt.spot(start, end, "python") if is_keyword else None,
            joint="," + (excerpt.new_line(start) if own_line else " "),
        )

    def name(self, node: ast.expr) -> str:
        parts = []
        while isinstance(node, ast.Attribute):
            parts.append(node.attr)
            node = node.value
        if isinstance(node, ast.Name):
            parts.append(self.imported_as.get(node.id, node.id))
        return ".".join(reversed(parts))

    def spot(self, node: ast.expr) -> Spot | None:
        return self.excerpt.spot(self.start(node), self.end(node), "python")

    def start(self, node: ast.expr | ast.stmt | ast.keyword) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: ast.expr | ast.stmt | ast.keyword) -> int:
        return self._offset(node.end_lineno or node.lineno, node.end_col_offset or 0)

    def _offset(self, number: int, column: int) -> int:
        """Turn a line and a column into an offset. ast counts columns in bytes of UTF-8."""
        line = self.excerpt.lines[min(number, len(self.excerpt.lines)) - 1]
        return self.excerpt.offset(
            number - 1, column if line.isascii() else len(line.encode()[:column].decode(errors="ignore"))
        )

    def declare_options(self, tree: ast.Module) -> None:
        """Read the options ahead of the rest, since a parser is often built below the code that uses them."""
        for statement in tree.body:
            if isinstance(statement, ast.Assign) and isinstance(target := statement.targets[0], ast.Name):
                self.names[target.id] = self.of(statement.value)
        declared: list[tuple[str, list[str], PythonValue]] = []
        overriding = {"set_defaults", *(node.name for node in tree.body if isinstance(node, ast.ClassDef))}
        for node in ast.walk(tree):
            match node:
                case ast.Call(func=ast.Attribute(attr="add_argument"), args=[_, *_] as flags):
                    keywords = {keyword.arg: self.of(keyword.value) for keyword in node.keywords}
                    names = [str(self.of(flag).value).lstrip("-").replace("-", "_") for flag in flags]
                    action, dest = keywords.get("action", PythonValue()).value, keywords.get("dest")
                    implied = PythonValue({"store_true": False, "store_false": True}.get(str(action)))
                    name = str(dest.value) if dest else max(names, key=len)
                    declared.append((name, names * (action != "store_false"), keywords.get("default", implied)))
                case ast.Call(func=ast.Attribute(attr=callee) | ast.Name(id=callee)) if callee in overriding:
                    declared += [(keyword.arg, [], self.of(keyword.value)) for keyword in node.keywords if keyword.arg]
                case ast.ClassDef(body=body, decorator_list=[_, *_]):
                    declared += [
                        (field.target.id, [field.target.id], self._default(field.value))
                        for field in body
                        if isinstance(field, ast.AnnAssign) and isinstance(field.target, ast.Name) and field.value
                    ]
                case ast.ClassDef(name=name, body=body, bases=[]) if _OPTIONS.fullmatch(name):
                    for field in body:
                        match field:
                            case ast.Assign([ast.Name(key)], held) | ast.AnnAssign(
                                ast.Name(key), _, ast.expr() as held
                            ):
                                declared.append((key, [], self.of(held)))
                case ast.Attribute(ctx=ast.Store(), attr=name, value=ast.Name(id=owner)) if self._holds_options(owner):
                    declared.append((name, [], PythonValue()))
        for name, spellings, default in declared:
            given = next((self.arguments[flag] for flag in spellings if flag in self.arguments), None)
            value = PythonValue(given.value, given.place.value) if given else default
            self.options[name] = value if self.options.get(name, value).value == value.value else PythonValue()
        self.names.clear()

    def _default(self, node: ast.expr) -> PythonValue:
        if isinstance(node, ast.Call) and self.name(node.func).endswith("field"):
            return next(
                (self.of(keyword.value) for keyword in node.keywords if keyword.arg == "default"), PythonValue()
            )
        return self.of(node)
