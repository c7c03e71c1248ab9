"""The blocks of code in a page that marks none: each line is code only if it reads as nothing else."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from rocm_doctor.core.files.places import Place, Spot, Syntax
from rocm_doctor.core.i18n import _
from rocm_doctor.files.excerpt import Excerpt, indent_of
from rocm_doctor.files.pages import python_lines, shell_lines
from rocm_doctor.files.pages.clutter import has_buttons, is_numbered, prompt_width, without_clutter

LONGEST_LINE = 20_000
LONGEST_HEADING = 40
_STRAIGHT_QUOTES = str.maketrans("\u201c\u201d\u2018\u2019", "\"\"''")
_STRING_OR_COMMENT = re.compile(r"""(?s)"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\n])*"|'(?:\\.|[^'\n])*'|#[^\n]*""")
_SETTING = re.compile(r"[a-z_][a-z\d_]*:( [ -~]+)?( +#.*)?$")
_INSTRUCTION = re.compile(r"(FROM|RUN|ENV|ARG|COPY|ADD|WORKDIR|CMD|ENTRYPOINT|EXPOSE|USER|LABEL|SHELL|VOLUME) [ -~]")
_HEADER = re.compile(r"(def \w+\(.*|class \w.*|for \w+(, \w+)* in .*|(if|with|while) .*[(.=\[].*|try):$")
_CUT_SHORT = re.compile(r"[\w.]+ = [\w.]+\(|(import|from) [\w.]+.*import \w.*[=(]", re.ASCII)


class Block(NamedTuple):
    kind: str  # As the readers of files are named.
    code: Excerpt
    labels: list[str]  # The text that leads to it, and then its headings from the nearest upwards.
    is_meant: bool = True  # To be run, on an AMD GPU.
    damage: str = ""  # What it lost on the way, so that it cannot be run as it stands.


class RunTogether(Excerpt):
    """Lines of code that share one line of their file, which an edit must neither break nor remove."""

    def removal(self, start: int, end: int) -> Spot | None:
        comma = re.match(r" *,? *", self.text[end:])
        return self.spot(start, end + (comma.end() if comma else 0))

    def new_line(self, offset: int) -> str:
        return " "

    def place(self, start: int, end: int | None = None, syntax: Syntax = "plain") -> Place:
        first = self.text.rfind("\n", 0, start) + 1
        shown = self.text[first if start - first < 100 else start : self.line_end(start)]
        return super().place(start, end, syntax)._replace(text=shown)


def is_page(kind: str, text: Excerpt) -> bool:
    """Tell whether a file that is named as a script or a list of packages holds a pasted page instead."""
    if kind == "requirements":
        return not re.search("req|constraint", Path(text.unit.file).name.lower()) and any(pasted_blocks(text))
    if kind == "python" and not python_lines.parsed(text.text):
        bare = replace(
            text, lines=_STRING_OR_COMMENT.sub(lambda found: "\n" * found[0].count("\n"), text.text).split("\n")
        )
        return has_buttons(bare) or is_numbered(bare) or any(not line[:1].isascii() for line in bare.lines)
    return kind == "shell" and not text.text.startswith("#!") and (has_buttons(text) or text.text.startswith("1"))


def pasted_blocks(page: Excerpt) -> Iterator[Block]:
    """Find the code, with the comments straight above it. Neighbouring statements of one language make one block."""
    page = without_clutter(page)
    row, comments, lead, heading = 0, 0, "", ""
    block: Block | None = None
    while row < len(page.lines):
        line = page.lines[row].strip()
        found, length = _code_at(page, row, lead, block) if 0 < len(line) < LONGEST_LINE else (None, 1)
        if found:
            if comments:
                found = found._replace(code=_joined(page.rows(row - comments, row).trimmed(indent_of), found.code))
            if block and block.kind == found.kind and not (comments and found.kind == "shell"):
                block = block._replace(code=_joined(block.code, found.code), damage=block.damage or found.damage)
            else:
                yield from filter(None, [block])
                own = page.lines[row - 1] if comments and found.kind == "shell" else ""
                block = found._replace(labels=[f"{_last_sentence(lead)} {own}".strip(), heading])
            comments = 0
        elif re.match(r"#(?!#)|###(?= [a-z]+$)", line):
            comments += 1
        elif line:
            yield from filter(None, [block])
            block, comments, lead = None, 0, line
            heading = line if len(line) <= LONGEST_HEADING and not re.search(r"[.。:：，]$", line) else heading
        elif comments:  # Apart from any code, it is a heading.
            heading, comments = page.lines[row - 1], 0
        row += length
    yield from filter(None, [block])


def _last_sentence(text: str) -> str:
    return re.split(r"[。！；]|[.!] ", text.rstrip("。！.! "))[-1]


def _joined(first: Excerpt, second: Excerpt) -> Excerpt:
    kind = second if isinstance(second, RunTogether) else first
    return replace(kind, lines=[*first.lines, *second.lines], starts=[*first.starts, *second.starts])


def _code_at(page: Excerpt, row: int, lead: str, before: Block | None) -> tuple[Block | None, int]:
    """Give the statement or the command that begins at a row, if one does, and the number of its lines."""
    rest, ongoing = page.rows(row, row + python_lines.MOST_LINES), before.kind if before else ""
    line = rest.lines[0].strip()
    if line.startswith('File "'):  # A traceback quotes a line of code.
        return None, 1 + bool(rest.lines[1:] and indent_of(rest.lines[1]) > indent_of(rest.lines[0]))
    if _INSTRUCTION.match(line) and (ongoing == "dockerfile" or re.fullmatch(r"FROM \S+[/:]\S+( (?i:as) \w+)?", line)):
        length = shell_lines.command_length(rest.lines)
        return Block("dockerfile", rest.rows(0, length).trimmed(lambda text: 0 if text else None), []), length
    if length := _settings_length(rest.lines, ongoing == "yaml"):
        return Block("yaml", rest.rows(0, length), []), length
    if re.match(r"%(cd|env|set_env) ", line):
        return Block("python", rest.rows(0, 1).dedented(), []), 1
    skip = prompt_width(rest.lines[0]) or indent_of(rest.lines[0])
    command = rest.lines[0][skip:]
    if spans := shell_lines.run_together(command, announced=lead.endswith((":", "："))):
        return Block("shell", _parts(rest, skip, spans), []), 1
    is_assignment = re.fullmatch(r"\w+=([\"'].*[\"']|\d+)", command) and ongoing == "python"
    if shell_lines.is_command(command.translate(_STRAIGHT_QUOTES)) and not is_assignment:
        rest = replace(
            rest,
            lines=[command.translate(_STRAIGHT_QUOTES), *rest.lines[1:]],
            starts=[rest.starts[0] + skip, *rest.starts[1:]],
        )
        length = shell_lines.command_length(rest.lines)
        is_continued = command.endswith("\\")  # A page may put an empty line after each line.
        return Block(
            "shell", rest.rows(0, length).trimmed(lambda text: None if is_continued and not text else 0), []
        ), length
    return _python_at(rest, ongoing == "python")


def _python_at(rest: Excerpt, ongoing: bool) -> tuple[Block | None, int]:
    line, length = rest.lines[0].strip(), 1
    if python_lines.starts_python(line):
        length = python_lines.statement_length(rest.lines)
        code = rest.rows(0, length)
        straight = replace(code, lines=[text.translate(_STRAIGHT_QUOTES) for text in code.lines])
        following = next((text.partition("#")[0] for text in rest.lines[length:] if text.strip()), "")
        has_company = ongoing or (following.isascii() and python_lines.starts_python(following))
        for each in (code, straight, code.rows(0, 1)):
            # A bare `loss = 0.5` is as likely to be output.
            is_evident = has_company or re.search(r"""import |[("'\[{]|^[A-Z_]+ = """, each.text)
            if is_evident and _is_python(each.text):
                return Block("python", each.dedented(), []), len(each.lines)
    if spans := python_lines.run_together(line):
        code = _parts(rest, indent_of(rest.lines[0]), spans)
        if _is_python(code.text):
            has_body = any(re.match(r"(for|if|with|while|def|class|try)\b", text) for text in code.lines[:-1])
            damage = _("the line breaks of this code were lost, so it is not known where its blocks end")
            return Block("python", code, [], damage=damage if has_body else ""), 1
    if _CUT_SHORT.match(line) or (_HEADER.match(line) and _is_python(f"{line} pass")) or len(spans) > 2:
        damage = _("this code was not read: it has lost its indentation, its line breaks or a part")
        return Block("damaged", rest.rows(0, length), [], damage=damage), length
    return None, 1


def _is_python(code: str) -> bool:
    """Tell whether a text is Python, which takes Chinese words for names, though in a page they never are."""
    bare = _STRING_OR_COMMENT.sub("", code)
    if re.search(r"import \w+(import|from)\b", bare):  # Its line breaks left not even a space.
        return False
    return bare.isascii() and bool(python_lines.parsed(code))


def _settings_length(lines: list[str], ongoing: bool) -> int:
    """Count the lines of YAML from here on. Fewer than three settings may be anything."""
    if not _SETTING.match(lines[0]) or re.match(r"(try|else|finally):", lines[0]):
        return 0
    others = (row for row, line in enumerate(lines) if not (_SETTING.match(line) or re.match(r" +\S|- |#|$", line)))
    own = lines[: next(others, len(lines))]
    while not own[-1] or own[-1].startswith("#"):
        own.pop()
    return len(own) if ongoing or sum(bool(_SETTING.match(line.strip())) for line in own) >= 3 else 0


def _parts(rest: Excerpt, skip: int, spans: list[tuple[int, int]]) -> RunTogether:
    lines = [rest.lines[0][skip + start : skip + end].rstrip() for start, end in spans]
    return RunTogether(rest.unit, lines, [rest.starts[0] + skip + start for start, _end in spans], rest.context)
