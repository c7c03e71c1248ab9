"""What a web page puts around its code: line numbers, buttons, the language's name, and prompts."""

import re
from collections.abc import Iterator
from dataclasses import replace

from rocm_doctor.files.excerpt import Excerpt

MOST_EDITED_LINES = 6  # An edit may add or remove lines between two numbers.
_LANGUAGE = r"python3?|py|bash|shell|sh|zsh|console|ya?ml|json|dockerfile|plain ?text|text|txt|powershell|terminal"
_CHINESE_BUTTON = (
    r"(?:登录后|一键|点击|已)?(?:复制|複製)(?:代码|代碼|程式碼|成功)?"
    r"|AI ?(?:写代码|生成项目|构建项目|代码解释|运行代码|助手)"
    r"|一键获取完整项目代码|体验AI代码助手|代码解读|代码语言[:：] ?[a-z]+|代码运行次数[:：] ?\d+"
)
_BUTTON = rf"{_CHINESE_BUTTON}|copy(?: code| to clipboard)?|copied!?|content_copy|コピー|복사"
_BESIDE_A_BUTTON = rf"{_LANGUAGE}|edit|run|download|运行|编辑|下载|展开|收起|全选|换行|代码块?"
_BUTTON_LINE = re.compile(rf"[\W_]{{0,4}}(?:(?:{_BUTTON}|{_BESIDE_A_BUTTON})[ \t|]*){{1,8}}\]?\s*", re.IGNORECASE)
_GLUED_AHEAD = re.compile(rf"(?:(?i:{_LANGUAGE}) ?)?(?:{_CHINESE_BUTTON}|Copy code|CopyEdit|Copy(?=[a-z#!]))+(?=[ -~])")
_GLUED_BEHIND = re.compile(rf"(?<=[!-~]) ?(?:{_CHINESE_BUTTON}|Copy code|(?<=[a-z\d)])Copy)$")
_NUMBER = re.compile(r"(?: {0,3}|\s*[•*-] +)0?([1-9]\d{0,3})")
_SEPARATOR = re.compile(r"(?: ?\||[.:])?\t?")
_COUNTING = "".join(map(str, range(1, 400)))
_SHELL_PROMPT = re.compile(r"\s*(\(\S+\) ?)?(\S*[@:]\S*[$#] |\[\S+@[^\]]*\][$#] |[$%] |!|%(?=pip))")
_PYTHON_PROMPT = re.compile(r"(?:>>>|In ?\[[\d *]*\]:)(?: |$)")
_LONG_STRING = re.compile(
    r"""(?ms)(?:[=(,:\[+]|return|^[\d \t.|]{0,80}) ?[rfbu]{0,2}("{3}|'{3}).*?\1"""
    r"""|<<-? ?['"]?(EOF|EOT|END)['"]?(?:[^\n]*\n){1,200}?[\d \t.|]{0,80}\2$"""
)


def without_clutter(page: Excerpt) -> Excerpt:
    """Give the page without its buttons and line numbers. The numbers of its lists go too."""
    quoted = _quoted_rows(page.lines)
    lines = (
        line if "#" in line or row + 1 in quoted else _GLUED_BEHIND.sub("", line.rstrip())
        for row, line in enumerate(page.lines)
    )
    page = replace(page, lines=list(lines))
    page = _cut(page, (0 if row in quoted else _button_margin(line) for row, line in enumerate(page.lines)))
    for margins_of in (_number_margins, _python_prompt_margins):
        page = _cut(page, margins_of(page.lines))
    return page


def prompt_width(line: str) -> int:
    return prompt.end() if (prompt := _SHELL_PROMPT.match(line[:200])) else 0


def is_numbered(code: Excerpt) -> bool:
    """Tell whether the text has lines that are numbered 1, 2 and so on."""
    return sum(margin != 0 for margin in _number_margins(code.lines)) > 1


def has_buttons(code: Excerpt) -> bool:
    return any(_button_margin(line) != 0 and re.search(_BUTTON, line, re.IGNORECASE) for line in code.lines)


def _quoted_rows(lines: list[str]) -> set[int]:
    """Find the rows that begin inside a triple-quoted string or a heredoc, where any text is the user's own."""
    text, rows, row, counted = "\n".join(lines), set[int](), 0, 0
    for string in _LONG_STRING.finditer(text):
        first = row + text.count("\n", counted, string.start())
        row, counted = first + string[0].count("\n"), string.end()
        rows.update(range(first + 1, row + 1))
    return rows


def _cut(page: Excerpt, margins: Iterator[int | None]) -> Excerpt:
    return page.trimmed(lambda _line: next(margins))


def _button_margin(line: str) -> int | None:
    is_code = line[:1].isspace() or line[:1] in ("#", "'", '"', "[", "(", ".")
    if len(line) < 80 and not is_code and _BUTTON_LINE.fullmatch(line):
        return None
    return glued.end() if (glued := _GLUED_AHEAD.match(line)) else 0


def _number_margins(lines: list[str]) -> Iterator[int | None]:
    """Give the width of each line's number, or None for a line that has only numbers."""
    expected, gap, beside_code, last = 1, 0, False, -MOST_EDITED_LINES
    quoted = _quoted_rows(lines)
    for row, line in enumerate(lines):
        found, digits = _NUMBER.match(line), re.sub(r"[\s.•]", "", line[:1600])
        rest, in_a_run = line[found.end() :] if found else "", beside_code and row - last < MOST_EDITED_LINES
        follows = found and int(found[1]) in (1, *range(expected, expected + (MOST_EDITED_LINES if in_a_run else 1)))
        if row in quoted and not (found and int(found[1]) == expected and row - last <= 2):
            yield 0  # In a string, only the numbering of the code around it goes on.
        elif found and len(digits) > 1 and _COUNTING.startswith(digits) and digits != str(expected):
            yield None  # The whole column of numbers, on one line.
        elif not found or not follows or re.match(r"[,、]|\.\d" if in_a_run else r"[,、)\]]|\.\d", rest):
            yield 0
        else:
            number, cut = int(found[1]), len(line) - len(_SEPARATOR.sub("", rest, count=1))
            spaces, is_bare = len(line[cut:]) - len(line[cut:].lstrip()), not line[cut:].strip()
            if number == 1:
                gap, beside_code = spaces, not is_bare
            expected, last = number + 1, row
            # A column that is aligned on the left has one space less after a longer number.
            narrower = number > 9 and (spaces - gap) % 2
            yield None if is_bare and not beside_code else cut + min(spaces, max(gap - narrower, 0))


def _python_prompt_margins(lines: list[str]) -> Iterator[int]:
    prompted, quoted = False, _quoted_rows(lines)
    for row, line in enumerate(lines):
        prompt = None if row in quoted else _PYTHON_PROMPT.match(line)
        prompt = prompt or (re.match(r"(?:\.\.\.| +\.\.\.:)(?: |$)", line) if prompted else None)
        prompted = bool(prompt)
        yield prompt.end() if prompt else 0
