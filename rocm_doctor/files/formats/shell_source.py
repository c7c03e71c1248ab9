"""Shell code, as the commands that it would run, with its variables filled in."""

import re
from functools import partial
from pathlib import Path

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from rocm_doctor.core.files.places import Context
from rocm_doctor.core.files.written_job import NVIDIA_REQUIRED
from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.shell_commands import run_command
from rocm_doctor.files.scope import UNKNOWN, Scope, Word

# An unquoted limit such as peft>=0.19 stays one word, and so do IPython's {name} and a guide's <your token>.
_LIMIT = re.compile(r"(?<=[a-zA-Z\d\],])(?<!\s\d)[<>](?==?\d)")
_PLACEHOLDER = re.compile(r"(?<![$\w])\{[\w.\[\]]+\}|(?<!<)<[A-Za-z_][\w ./-]{0,60}(?<! )>")
_STOPS_WITHOUT_NVIDIA = re.compile(r"if\s+!\s*(?:command -v |which |type |hash )?(nvidia-smi)\b.*\bexit [1-9]", re.S)
_FINDS_NVIDIA = re.compile(r"(?:command -v |which |type |hash )?nvidia-smi\b[^|]*$")
_GRAMMAR = Language(tree_sitter_bash.language())
_WORDS = {
    "word", "number", "string", "raw_string", "concatenation", "simple_expansion", "expansion", "command_name",
    "command_substitution", "ansi_c_string", "arithmetic_expansion",
}  # fmt: skip


def read_shell(scope: Scope, excerpt: Excerpt) -> None:
    excerpt = excerpt.trimmed(lambda _line: 0)
    code = _PLACEHOLDER.sub(lambda found: "_" * len(found[0]), _LIMIT.sub("_", excerpt.ascii))
    root = Parser(_GRAMMAR).parse(code.encode() + b"\n").root_node
    scope.job.irregular += [excerpt.place(0)] * root.has_error
    try:
        _Script(scope, excerpt).visit(root, excerpt.context)
    except RecursionError as error:
        scope.unread(str(error), excerpt.place(0))


class _Script:
    def __init__(self, scope: Scope, excerpt: Excerpt) -> None:
        self._scope, self._excerpt = scope, excerpt
        self._in = {"sure": excerpt, "guide": excerpt, "branch": excerpt.within("branch")}

    def visit(self, node: Node, context: Context) -> None:
        match node.type:
            case "command":
                self._command(node, [], context)
            case "redirected_statement":
                self._redirected(node, context)
            case "variable_assignment":
                self._assign(node, context)
            case "if_statement" | "elif_clause":
                self._choose(node, context)
            case "list":
                self._chain(node, context)
            case "for_statement" if name := node.child_by_field_name("variable"):
                self._scope.variables[self._text(name)] = Word(UNKNOWN, self._excerpt.place(name.start_byte))
                self._visit_all(node.named_children, context)
            case _:
                self._visit_all(node.named_children, "branch" if node.type == "case_item" else context)

    def _visit_all(self, nodes: list[Node], context: Context) -> None:
        for node in nodes:
            self.visit(node, context)

    def _chain(self, node: Node, context: Context) -> None:
        """a && b || c nests to the left, as deep as it is long."""
        links = []
        while node.type == "list":
            links.append((any(child.type == "||" for child in node.children), node.named_children[-1]))
            node = node.named_children[0]
        self.visit(node, context)
        context = "branch" if node.type == "test_command" else context
        for fallback, link in reversed(links):
            self.visit(link, "branch" if fallback else context)

    def _choose(self, node: Node, context: Context) -> None:
        condition, *rest = node.named_children or [node]
        others = [child for child in rest if child.type in ("elif_clause", "else_clause")]
        holds, text = self._holds(condition), self._text(node)
        if (asked := _STOPS_WITHOUT_NVIDIA.match(text)) and not others and not re.search("rocm|amd", text, re.I):
            start, end = (node.start_byte + offset for offset in asked.span(1))
            self._scope.job.calls.append((NVIDIA_REQUIRED, self._in[context].place(start, end, "shell")))
        if _FINDS_NVIDIA.match(self._text(condition)) and re.search(
            r"(?i)rocm|\bamd\b", " ".join(map(self._text, others))
        ):
            holds = False  # The script has a branch for each maker.
        if holds is not False:
            self._visit_all([child for child in rest if child not in others], context if holds else "branch")
        if not holds:
            self._visit_all(others, context if holds is False and len(others) == 1 else "branch")

    def _holds(self, test: Node) -> bool | None:
        """A comparison of two known strings, which is how build arguments are used."""
        comparison = test.named_children[0] if test.type == "test_command" and test.named_children else None
        if not comparison or comparison.type != "binary_expression" or len(comparison.children) != 3:
            return None
        left, operator, right = map(self._value, comparison.children)
        if operator not in ("=", "==", "!=") or re.search(r"[$*?]", left + right):
            return None
        return (left == right) == (operator != "!=")

    def _assign(self, node: Node, context: Context) -> None:
        name, value = node.child_by_field_name("name"), node.child_by_field_name("value")
        word = self._word(value, context) if value else Word("", self._excerpt.place(node.start_byte))
        known = context != "branch" and "+=" not in (child.type for child in node.children)
        self._scope.variables[self._text(name or node)] = word if known else word._replace(text=UNKNOWN)
        self._scope.job.strings.append((word.text, word.place))

    def _redirected(self, node: Node, context: Context) -> None:
        body = node.child_by_field_name("body")
        redirects = [child for child in node.named_children if child != body]
        redirects += [inner for child in redirects for inner in child.named_children if inner.type == "file_redirect"]
        targets = [child.children_by_field_name("destination") for child in redirects]
        if body and body.type == "command":  # The grammar gives the words that follow a redirection to it.
            self._command(body, [word for words in targets for word in words[1:]], context)
        elif body:
            self.visit(body, context)
        while body and body.type in ("list", "pipeline"):
            body = body.named_children[-1]
        texts = [inner for child in redirects for inner in child.named_children if inner.type == "heredoc_body"]
        if body and texts:
            words = [self._value(word) for word in (*body.named_children, *(t for some in targets for t in some[:1]))]
            self._here_document(words or [""], self._in[context].part(texts[0].start_byte, texts[0].end_byte))

    def _here_document(self, words: list[str], text: Excerpt) -> None:
        program = Path(words[0]).name
        if program in ("cat", "tee"):
            self._scope.named[Path(words[-1]).name] = text.within("guide" if "$" in text.text else "sure")
        elif program in ("bash", "sh") or program.startswith("python"):
            self._scope.read("shell" if program in ("bash", "sh") else "python", text)

    def _command(self, node: Node, more: list[Node], context: Context) -> None:
        words: list[Word] = []
        own: dict[str, Word] = {}
        previous = node.start_byte
        for child in (*node.named_children, *more):
            name, value = child.child_by_field_name("name"), child.child_by_field_name("value")
            if child.type == "variable_assignment" and name and value:
                own[self._text(name)] = self._word(value, context)
            elif child.type in _WORDS:
                words += self._arguments(child, child.start_byte if child in more else previous, context)
            previous = child.end_byte
        if words:
            whole = self._excerpt.spot(node.start_byte, previous, "shell")
            run_command(self._scope, words, own, self._in[context].place(node.start_byte)._replace(whole=whole))

    def _arguments(self, node: Node, previous_end: int, context: Context) -> list[Word]:
        """A variable outside quotes gives any number."""
        word, excerpt = self._word(node, context), self._excerpt
        own, gap = excerpt.spot(node.start_byte, node.end_byte, "shell"), excerpt.spot(previous_end, node.start_byte)
        whole = own if gap and "#" in gap.text else excerpt.spot(previous_end, node.end_byte)
        word = word._replace(place=word.place._replace(whole=whole, tail=own, joint=" "))
        if not re.fullmatch(r"\$[\w{}:=+-]+", self._text(node)) or len(parts := word.text.split()) == 1:
            return [word]
        return [Word(part, self._in[context].place(node.start_byte)) for part in parts]

    def _word(self, node: Node, context: Context) -> Word:
        excerpt, written, text = self._in[context], self._text(node), self._value(node)
        place = excerpt.place(node.start_byte, node.end_byte, "shell")
        place = self._scope.word(written.strip('"'), place._replace(expression=place.value), excerpt.unit).place
        plain = written[1:-1] if node.type in ("string", "raw_string") and '\\"' not in written else text
        redirects = bool(_LIMIT.search(re.sub(r"""'[^']*'|"[^"]*"|\\.""", "", written)))
        return Word(text, place, partial(excerpt.string, plain, node.start_byte, node.end_byte), redirects)

    def _text(self, node: Node) -> str:
        return self._excerpt.text[node.start_byte : node.end_byte]

    def _value(self, node: Node) -> str:
        text = self._text(node)
        if node.type == "raw_string":
            return text[1:-1]
        if node.type in ("concatenation", "command_name"):
            return "".join(map(self._value, node.children))
        if node.type in ("command_substitution", "array"):
            return UNKNOWN
        text = _PLACEHOLDER.sub(lambda found: f"${found[0]}", text[1:-1] if node.type == "string" else text)
        return re.sub(r"\\(.)", r"\1", self._scope.expanded(text).replace("\\\n", ""))
