"""The code of a guide. What a guide offers for other hardware, beside a way for AMD's, is left out."""

import re
from collections.abc import Iterator

from markdown_it import MarkdownIt
from markdown_it.token import Token

from rocm_doctor.files.excerpt import Excerpt
from rocm_doctor.files.formats.python_source import read_scripts
from rocm_doctor.files.pages.blocks import Block, pasted_blocks
from rocm_doctor.files.pages.clutter import is_numbered, prompt_width, without_clutter
from rocm_doctor.files.scope import Scope

_KINDS = {
    **dict.fromkeys(("", "bash", "sh", "shell", "zsh", "console", "shell-session", "text", "terminal"), "shell"),
    **dict.fromkeys(("python", "py", "python3", "ipython", "ipython3"), "python"),
    **dict.fromkeys(("dockerfile", "docker", "containerfile"), "dockerfile"),
    "yaml": "yaml",
    "yml": "yaml",
    "json": "json",
    "toml": "pyproject",
}
_AMD = re.compile(r"rocm|(?<![a-z])amd(?![a-z6])|radeon|instinct", re.IGNORECASE)
_OTHER = re.compile(
    r"(?<![a-z])(nvidia|cuda|cpu|mac ?os|mac|apple|windows|npu|ascend|xpu|intel|tpu|colab|jetson)(?![a-z])|英伟达|昇腾",
    re.IGNORECASE,
)
_WARNS = re.compile(r"\b(do not|don't|never|avoid|wrong)\b|❌|不要|错误示例|切勿", re.IGNORECASE)
_FENCE = re.compile(r"^[ \t>]*(?:[-*+] +|\d+\. +)?(```|~~~)", re.MULTILINE)


def read_markdown(scope: Scope, excerpt: Excerpt, has_amd: bool = False) -> None:
    """Read the blocks that are meant for an AMD GPU. Those in Python share their names, as one script."""
    scripts = []
    for block in guide_blocks(excerpt, has_amd):
        if block.is_meant and block.kind == "python":
            scripts.append((block.kind, block.code.within("guide").dedented()))
        elif block.is_meant:
            scope.read(block.kind, block.code.within("guide"))
        if block.is_meant and block.damage:
            at = block.code.place(0).location
            scope.job.passed_over.append((f"{at.file}:{at.line}", block.damage))
    read_scripts(scope, scripts)


def has_fences(page: Excerpt) -> bool:
    return bool(_FENCE.search(page.text))


def guide_blocks(page: Excerpt, has_amd: bool = False) -> list[Block]:
    """Find the code of a guide, with fences or without. Not meant is a bad example, or one for other hardware."""
    has_amd = has_amd or bool(_AMD.search(page.text))
    blocks = []
    for block in _fenced_blocks(page) if has_fences(page) or page.unit.cell else pasted_blocks(page):
        labels = [label.replace("torch.cuda", "") for label in block.labels]
        nearest = next((label for label in labels if _AMD.search(label) or _OTHER.search(label)), None)
        for_other_hardware = has_amd and nearest and not _AMD.search(nearest) and not _AMD.search(block.code.text)
        blocks.append(block._replace(is_meant=not for_other_hardware and not _WARNS.search(labels[0][-60:])))
    return blocks


def _fenced_blocks(page: Excerpt) -> Iterator[Block]:
    for token, labels in _blocks(MarkdownIt().disable("inline").parse(page.text)):
        language = re.match(r"(?:\{code[\w-]*\} *)?\{?([\w-]*)", token.info.strip().lower())
        if kind := _KINDS.get(language[1] if language else ""):
            code = _code(page, token)
            code = without_clutter(code) if is_numbered(code) else code
            if not token.info.strip() and {block.kind for block in pasted_blocks(code)} == {"python"}:
                kind = "python"
            yield Block(kind, code.trimmed(prompt_width) if kind == "shell" else code, labels)


def _blocks(tokens: list[Token]) -> Iterator[tuple[Token, list[str]]]:
    """Each with the text that leads to it, and its headings from the nearest upwards."""
    headings: dict[str, str] = {}
    lead = ""
    for index, token in enumerate(tokens):
        if token.type == "heading_open":
            headings = {tag: text for tag, text in headings.items() if tag < token.tag}
            headings[token.tag] = tokens[index + 1].content
        elif token.type in ("inline", "html_block"):
            lead = token.content
        elif token.type in ("fence", "code_block"):
            yield token, [lead, *reversed(headings.values())]
            lead = ""


def _code(excerpt: Excerpt, token: Token) -> Excerpt:
    """Return a block's code, without the margin of the lists and quotations that it stands in."""
    first, lines = (token.map or [0])[0] + (token.type == "fence"), token.content.removesuffix("\n").split("\n")
    own = iter(lines)
    return excerpt.rows(first, first + len(lines)).trimmed(lambda line: max(len(line) - len(next(own)), 0))
