"""Tell Python from prose, and find its statements where a page has run them together on one line."""

import ast
import keyword
import re
import textwrap
import warnings
from itertools import pairwise

from rocm_doctor.files.excerpt import indent_of

MOST_LINES = 600  # Of one statement.
DEEPEST = 30  # Of brackets.
_START = re.compile(
    r"import [a-z_]|from [\w.]+ import |(async )?def \w+\(|class \w+[(:]|@[a-z][\w.]*(\(|$)|try:|(assert|del) \w"
    r"|(if|for|while|with) .*([:(\\]\s*(#.*)?$|: +\w+[.(=])|[a-z_]\w*\("
    r"|\w*(Config|Arguments|Trainer)\(|\w+(\.\w+|\[.*?\])+\("
    r"|[A-Za-z_][\w.]*(\[.*?\])*(, *\w+)*(: *[\w.\[\]]+)? *[-+*|]?=(?!=)",
    re.ASCII,
)
_GOES_ON = re.compile(r"(else|elif|except|finally)\b.*:")
_TOKEN = re.compile(
    r"""(?P<string>[rbfRBF]{0,2}(?:"{3}.*?"{3}|'{3}.*?'{3}|"(?:\\.|[^"\\\n])*"|'(?:\\.|[^'\\\n])*'))"""
    r"|(?P<word>[A-Za-z_]\w*|\d[\w.]*)|(?P<open>[(\[{])|(?P<close>[)\]}])|\\\n|\n|\S",
    re.ASCII | re.DOTALL,
)
_AFTER_A_COMMENT = re.compile(
    r"""(?<= )(from [\w.]+ import |import [a-z]|for \w[\w, ]* in |def \w+\(|(if|with) [^#]{1,80}: |[)\]}]|# """
    r"""|["'][\w.]+["'][:,]|[A-Za-z_][\w.]*(\[\S+\])?(, \w+)* ?=[^=]|[a-z_][\w.]*\()""",
    re.ASCII,
)
_JOINS = {"and", "or", "in", "is", "not", "as", "else"}


def starts_python(line: str) -> bool:
    return bool(_START.match(line.lstrip()[:400]))


def parse_python(code: str) -> ast.Module | SyntaxError:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Of escapes such as "\.", which are the tutorial's business.
            return ast.parse(code)
    except SyntaxError as error:
        return error
    except (ValueError, RecursionError, MemoryError) as error:
        return SyntaxError(str(error))


def parsed(code: str) -> ast.Module | None:
    """Parse code, taking each of IPython's ! and % lines for a `pass`."""
    tree = parse_python(re.sub(r"(?m)^( *)(!|%[a-z%])(.*\\\n)*.*", r"\1pass", textwrap.dedent(code)))
    return tree if isinstance(tree, ast.Module) else None


def statement_length(lines: list[str]) -> int:
    """Count the lines of the statement that the first one begins, with its brackets, strings and indented body."""
    text, margin = "\n".join(lines) + "\n", indent_of(lines[0])
    depth, at, row, is_decorator = 0, 0, 0, lines[0].lstrip().startswith("@")
    while depth < DEEPEST and (token := _TOKEN.search(text, at)):
        at = text.index("\n", token.start()) if token[0] == "#" else token.end()
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        row += token[0].count("\n")
        if token[0] == "\n" and depth <= 0 and lines[row - 1].strip():
            following = next((line for line in lines[row:] if line.strip()[:1] not in ("", "#")), "")
            if not (is_decorator or indent_of(following) > margin or _GOES_ON.match(following.lstrip())):
                return row
            is_decorator = is_decorator and following.lstrip().startswith("@")
    return 1


def run_together(line: str) -> list[tuple[int, int]]:
    """Find the spans of the lines of code that were joined into this one. Prose may follow the last."""
    cuts, end = _cuts(line)
    spans = list(pairwise([*dict.fromkeys([0, *(cut for cut in cuts if cut < end)]), end]))
    pieces = [line[start:stop].strip() for start, stop in spans]
    # One statement alone is a sentence that begins with code, unless its brackets show lost line breaks.
    is_several = sum(map(starts_python, pieces)) > 1 or re.search(r"[({\[] .* [)}\]]", line[:end])
    return spans if is_several and starts_python(next((p for p in pieces if not p.startswith("#")), "")) else []


def _cuts(line: str) -> tuple[list[int], int]:
    """Find where a line break must have been, and where the code ends."""
    cuts, depth, at, after_value, opening = [], 0, 0, False, ""
    while token := _TOKEN.search(line, at):
        text, start, is_glued = token[0], token.start(), token.start() == at
        at = token.end()
        if text == "#":
            resumed = _AFTER_A_COMMENT.search(line, at + 2)
            at = resumed.start() if resumed else len(line)
            cuts.append(at)
            after_value, opening = False, opening if depth else ""
            continue
        if not text.isascii() and token.lastgroup != "string":
            return cuts, start
        if after_value and not depth and token.lastgroup == "word" and not _continues(text, opening, line[at:]):
            if is_glued or not (starts_python(line[start:]) or text in ("return", "for", "if", "with")):
                return cuts, start
            cuts.append(start)
            opening = ""
        opening = text if not opening or (opening, text) == ("from", "import") else opening
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        is_keyword = keyword.iskeyword(text) and text not in ("True", "False", "None")
        after_value = token.lastgroup in ("string", "word", "close") and not is_keyword
    return cuts, len(line)


def _continues(word: str, opening: str, rest: str) -> bool:
    """Tell whether a word that follows a value belongs to the same statement."""
    if word == "if":
        return bool(re.match(r"[^:]* else [^:]", rest))
    return word in _JOINS or (opening, word) == ("from", "import")
