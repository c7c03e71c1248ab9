"""Dockerfiles and Containerfiles. Each stage is a setup, and the commands of RUN are read as shell."""

import os
import re
from dataclasses import replace
from pathlib import Path

import tree_sitter_containerfile
from tree_sitter import Language, Node, Parser

from rocm_doctor.core.files.written_job import Image
from rocm_doctor.core.i18n import _
from rocm_doctor.files.excerpt import Excerpt, Malformed
from rocm_doctor.files.formats import shell_environments as environments
from rocm_doctor.files.scope import UNKNOWN, Scope, Word

_INSTRUCTION = re.compile(
    r"\s*(#|$|(FROM|RUN|CMD|LABEL|MAINTAINER|EXPOSE|ENV|ADD|COPY|ENTRYPOINT|VOLUME|USER|WORKDIR|ARG|ONBUILD|STOPSIGNAL"
    r"|HEALTHCHECK|SHELL)\b)",
    re.IGNORECASE,
)
_GRAMMAR = Language(tree_sitter_containerfile.language())
_IN_CONDA = re.compile(r'"run",.*"(?:-n|--name|-p|--prefix)",\s*"(.*?)"')


def read_dockerfile(scope: Scope, excerpt: Excerpt) -> None:
    excerpt = excerpt.trimmed(lambda _line: 0)
    build = _Build(scope, excerpt)
    for node in Parser(_GRAMMAR).parse(excerpt.ascii.encode() + b"\n").root_node.named_children:
        build.visit(node)
    if not build.stages and excerpt.context == "sure":
        raise Malformed(excerpt.place(0), _("a Dockerfile needs a FROM line"))


class _Build:
    def __init__(self, scope: Scope, excerpt: Excerpt) -> None:
        self._excerpt = excerpt
        folder = Path(excerpt.unit.file).parent
        self._contexts = [folder, folder / "..", folder / "../.."]  # It often lies in docker/ or docker/rocm/.
        self._outside = replace(scope, variables={}, folders=[], named={})
        self._outside.enter("unknown", described=True)
        self._stage = self._outside
        self.stages: dict[str, Scope] = {}

    def visit(self, node: Node) -> None:
        match node.type:
            case "from_instruction":
                self._from(node)
            case "arg_instruction" | "env_instruction":
                for pair in node.named_children:
                    self._set(pair)
            case "run_instruction":
                self._run(node)
            case "shell_instruction" if found := _IN_CONDA.search(self._text(node)):
                environments.activate(self._stage, environments.name_of(self._stage.expanded(found[1])))
            case "copy_instruction" | "add_instruction":
                self._copy(node)
            case "entrypoint_instruction" | "cmd_instruction":
                self._stage.job.strings.append((self._text(node), self._excerpt.place(node.start_byte)))
            case "ERROR":
                self._not_understood(node)

    def _not_understood(self, node: Node) -> None:
        """The grammar refuses a little that Docker takes, so only a line with no instruction is malformed."""
        excerpt, row = self._excerpt, min(node.start_point.row, len(self._excerpt.lines) - 1)
        continues = row and excerpt.lines[row - 1].endswith("\\")
        if not continues and not _INSTRUCTION.match(excerpt.lines[row]) and excerpt.context == "sure":
            raise Malformed(excerpt.place(node.start_byte), _("it starts with no instruction"))
        self._stage.may_install(excerpt.place(node.start_byte))
        for child in node.named_children:
            self.visit(child)

    def _text(self, node: Node) -> str:
        return self._excerpt.text[node.start_byte : node.end_byte]

    def _word(self, scope: Scope, node: Node) -> Word:
        written = self._text(node).strip()
        place = self._excerpt.place(node.start_byte, node.start_byte + len(written), "shell")
        return scope.word(written.strip("\"'"), place, self._excerpt.unit)

    def _from(self, node: Node) -> None:
        parts = {child.type: child for child in node.named_children}
        word = self._word(self._outside, parts.get("image_spec", node))
        parent = self.stages.get(word.text.lower())
        self._stage = replace((parent or self._outside).apart(), named=dict(parent.named if parent else {}))
        if parent:
            own = parent.outer or parent.setup
            self._stage.enter(own.base, own.image).commands += own.commands
            self._stage.environments = dict(parent.environments)
            environments.activate(self._stage, parent.active)
        else:
            self._stage.variables = {}
            self._stage.enter_image(Image(word.text, word.place))
        alias = self._text(parts["image_alias"]).lower() if "image_alias" in parts else str(len(self.stages))
        self.stages[alias] = self._stage

    def _set(self, pair: Node) -> None:
        if pair.type not in ("arg_pair", "env_pair") or not pair.named_children:
            return
        name, *value = pair.named_children
        word = self._word(self._stage, value[0]) if value else self._outside.variables.get(self._text(name))
        if word:
            self._stage.variables[self._text(name)] = word
        elif pair.type == "arg_pair":
            self._stage.variables.setdefault(self._text(name), Word(UNKNOWN, self._excerpt.place(name.start_byte)))

    def _run(self, node: Node) -> None:
        parts = {child.type: child for child in node.named_children}
        if any("type=cache" not in self._text(child) for child in node.children if child.type == "mount_param"):
            self._stage.folders += self._contexts
        self._stage.instruction = self._excerpt.spot(node.start_byte, node.start_byte)
        if words := parts.get("json_string_array"):
            code = " ".join(self._text(word) for word in words.named_children if word.type == "json_string")
            self._stage.apart().read("shell", self._excerpt.string(f"{code} ", words.start_byte, words.start_byte))
        elif command := parts.get("shell_command"):
            body = self._here_document(node)
            if body and re.fullmatch(r"<<\S+(\s+(/bin/)?(ba)?sh.*)?", self._text(command).strip()):
                self._stage.apart().read("python" if re.match("#!.*python", body.text) else "shell", body)
            else:  # Docker drops comments and empty lines before the shell sees them.
                lines = self._excerpt.part(command.start_byte, node.end_byte)
                self._stage.apart().read(
                    "shell", lines.trimmed(lambda line: None if re.match(r"\s*(#|$)", line) else 0)
                )

    def _here_document(self, node: Node) -> Excerpt | None:
        blocks = (inner for child in node.named_children for inner in child.named_children)
        content = next((inner for inner in blocks if inner.type == "heredoc_content"), None)
        return self._excerpt.part(content.start_byte, content.end_byte) if content else None

    def _copy(self, node: Node) -> None:
        named = [self._stage.expanded(self._text(child)) for child in node.named_children if child.type == "path"]
        *sources, target = named or [""]
        if body := self._here_document(node):
            self._stage.named[Path(target).name] = body
        elif "--from" in self._text(node):
            if not any(re.search(r"/uvx?$", source) for source in sources):
                self._stage.may_install(self._excerpt.place(node.start_byte))
        else:
            for source in sources:
                paths = [context / source.lstrip("/") for context in self._contexts]
                self._stage.folders += filter(os.path.isdir, paths[:1] if source in (".", "./") else paths)
                if path := next(filter(os.path.isfile, paths), None):
                    self._stage.named[Path(target).name if Path(target).suffix else path.name] = path
