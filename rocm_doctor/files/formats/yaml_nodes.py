"""YAML and JSON, as nodes that know their places. No tag is ever constructed."""

import copy
import json
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent

from rocm_doctor.core.files.places import Edits, Place, Syntax
from rocm_doctor.files.excerpt import Excerpt, Malformed
from rocm_doctor.files.model_uses import typed

_DEEPEST_MERGE = 4


class _Composer(Composer):
    """A composer that gives each alias a node of its own, which stands where the alias does."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self.aliases: dict[Any, Any] = {}  # With the node that each repeats.
        self.is_regular = True  # No key comes twice, and only mappings are merged.

    def compose_node(self, parent: Any, index: Any) -> Any:
        event = self.parser.peek_event()
        node = super().compose_node(parent, index)
        if isinstance(event, AliasEvent):
            alias = copy.copy(node)
            alias.start_mark, alias.end_mark, self.aliases[alias] = event.start_mark, event.end_mark, node
            return alias
        if node.id == "mapping":
            keys = [key.value for key, _value in node.value if key.id == "scalar"]
            merged = (part for key, value in node.value if key.value == "<<" for part in _merged(value))
            self.is_regular &= len(set(keys)) == len(keys) and all(part.id == "mapping" for part in merged)
        return node


def _merged(node: Any) -> list[Any]:
    return node.value[:8] if node.id == "sequence" else [node]


@dataclass(frozen=True, eq=False)
class YamlNode:
    excerpt: Excerpt
    syntax: Syntax
    aliases: dict[Any, Any]
    node: Any
    key: Any = None  # Its key's node, in a mapping.
    parent: Any = None  # The node in which it is written.
    merged_by: "YamlNode | None" = None  # The << entry that brings it from another mapping.

    @property
    def in_flow(self) -> bool:
        return bool(self.parent and self.parent.flow_style)

    def _child(self, node: Any, key: Any, parent: Any, merged_by: "YamlNode | None" = None) -> "YamlNode":
        return replace(self, node=node, key=key, parent=parent, merged_by=merged_by)

    @property
    def text(self) -> str:
        return str(self.node.value) if self.node.id == "scalar" else ""

    @property
    def value(self) -> object:
        """Return the value as a Setting has it. A mapping counts as switched on."""
        if self.node.id == "scalar":
            return "" if str(self.node.tag).endswith(":null") else typed(self.text)
        return tuple(item.text for item in self.items) if self.node.id == "sequence" else bool(self.node.value)

    @cached_property
    def items(self) -> list["YamlNode"]:
        nodes = self.node.value if self.node.id == "sequence" else ()
        return [self._child(node, None, self.node) for node in nodes]

    @cached_property
    def entries(self) -> dict[str, "YamlNode"]:
        return dict(self._entries(self.node, _DEEPEST_MERGE))

    def _entries(self, node: Any, depth: int, merged_by: "YamlNode | None" = None) -> Iterator[tuple[str, "YamlNode"]]:
        pairs = [pair for pair in node.value if pair[0].id == "scalar"] if node.id == "mapping" else []
        for key, value in [pair for pair in pairs if pair[0].value == "<<" and depth][:1]:
            for part in reversed(_merged(value)):  # The first that has a key counts.
                yield from self._entries(part, depth - 1, merged_by or self._child(value, key, node))
        for key, value in pairs:
            yield key.value, self._child(value, key, node, merged_by)

    def get(self, *path: str) -> "YamlNode | None":
        found = self.entries.get(path[0])
        return found.get(*path[1:]) if found and path[1:] else found

    def listed(self, *path: str) -> list["YamlNode"]:
        return found.items if (found := self.get(*path)) else []

    @cached_property
    def _end(self) -> int:
        """A block's own mark lies past the comments that follow it."""
        node = self.node
        while node.id != "scalar" and node.value and not node.flow_style and node not in self.aliases:
            node = node.value[-1][1] if node.id == "mapping" else node.value[-1]
        if node.start_mark.index == node.end_mark.index and self.key and node is self.node:
            return int(self.key.end_mark.index) + 1
        return len(self.excerpt.text[: node.end_mark.index].rstrip())

    @cached_property
    def place(self) -> Place:
        """Return where it changes for this mapping alone: an entry that is merged in is overridden, not edited."""
        if not self.merged_by or (self.merged_by.node not in self.aliases and not self.merged_by.items):
            return self.written
        merge = self.merged_by.written
        return self.written._replace(
            value=merge.tail if self.text else None,
            around=(f"{merge.joint}{self.key.value}: ", ""),
            key=None,
            expression=None,
            whole=None,
            tail=merge.tail,
            joint=merge.joint,
            handover=(),
        )

    @cached_property
    def written(self) -> Place:
        """Return where it stands, which may be in a mapping that others merge."""
        excerpt, begins, end = self.excerpt, self.node.start_mark.index, self._end
        start = self.key.start_mark.index if self.key else begins
        dash = start if self.key or self.in_flow else max(excerpt.text.rfind("-", 0, start), 0)
        last = end if self.in_flow else excerpt.line_end(end)
        value = excerpt.spot(begins, end, self.syntax) if self.text else None
        first_alias = next((alias for alias, origin in self.aliases.items() if origin is self.node), None)
        heir = first_alias and excerpt.spot(first_alias.start_mark.index, first_alias.end_mark.index)
        # A block without entries is null, which cannot be merged.
        is_last = self.key and not self.in_flow and len(self.parent.value) == 1 and self.parent.anchor
        return excerpt.place(start)._replace(
            value=value,
            expression=value,
            key=excerpt.spot(start, self.key.end_mark.index) if self.key else None,
            handover=heir.replaced(value.text) if heir and value else (),
            whole=excerpt.spot(start, end) if is_last else excerpt.removal(dash, end),
            filler="{}" if is_last else "",
            tail=excerpt.spot(last, last, self.syntax),
            joint=", " if self.in_flow else excerpt.new_line(dash),
        )

    def followed_by(self, *lines: str) -> Edits:
        """Make the edits that add more items to its list, or entries to its mapping."""
        tail, mark = self.place.tail, "" if self.key or self.in_flow else "- "
        return tail.followed("".join(self.place.joint + mark + line for line in lines)) if tail else ()

    def code(self) -> Excerpt:
        """The text of a scalar, to be read as shell."""
        if self.node in self.aliases:
            return self._child(self.aliases[self.node], None, None).code()
        start, end = self.node.start_mark.index, self._end
        if self.node.style == "|":
            return self.excerpt.part(start, end).rows(1).dedented()
        return self.excerpt.string(self.text, start, end)


def _is_json(text: str) -> bool:
    try:
        json.loads(text)
    except ValueError:
        return False
    return True


def parse_nodes(excerpt: Excerpt, syntax: Syntax) -> tuple[list[YamlNode], bool]:
    """Give a node for each document, and whether a strict parser takes the text too."""
    # DeepSpeed reads its JSON as Hjson, which allows comments and trailing commas, as YAML does.
    text = re.sub(r"(?<!\S)//", "##", excerpt.text.replace("\t", " ")) if syntax == "json" else excerpt.text
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            yaml = YAML(typ="safe", pure=True)
            yaml.Composer = _Composer
            composer = yaml.composer
            roots = [YamlNode(excerpt, syntax, composer.aliases, node) for node in yaml.compose_all(text)]
            return roots, composer.is_regular and (syntax != "json" or _is_json(excerpt.text))
    except (YAMLError, ValueError, RecursionError, AssertionError) as error:
        mark = getattr(error, "problem_mark", None)
        at = mark.index if mark else getattr(error, "position", 0)
        reason = getattr(error, "problem", None) or str(error).partition("\n")[0]
        raise Malformed(excerpt.place(at), reason) from error
