"""Write a guide's code as the kind of file that is asked for: a script, a notebook, or Markdown with fences."""

import json
import re
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

from rocm_doctor.core.errors import InputError
from rocm_doctor.core.files.kinds import kind_of
from rocm_doctor.core.i18n import _
from rocm_doctor.files.excerpt import Excerpt, Unit
from rocm_doctor.files.formats.guides import guide_blocks, has_fences
from rocm_doctor.files.pages.blocks import Block, is_page
from rocm_doctor.files.pages.clutter import without_clutter
from rocm_doctor.files.pages.omissions import with_omissions
from rocm_doctor.files.pages.python_lines import parsed
from rocm_doctor.files.saved_files import SavedText

_RUNNABLE = ("python", "shell", "notebook")
_FENCES = {"shell": "bash", "damaged": "python", "pyproject": "toml"}
_CONDA_HOOK = 'eval "$(conda shell.bash hook)"  # A script cannot activate an environment without it.'


def runnable_copy(original: Path, saved: SavedText, output: Path) -> bytes:
    """Give the bytes of a file's copy. The name of the copy decides the form of a guide; other files keep theirs."""
    page, kind = Unit(str(original), None, saved.text).excerpt(), kind_of(original.name) or ""
    wanted = kind_of(output.name) or ""
    if kind != "markdown" and not is_page(kind, page):
        if wanted in _RUNNABLE and (wanted == "notebook") != (kind == "notebook"):
            message = _("A copy of {path} keeps its format, so it cannot be named {name}.")
            raise InputError(message.format(path=original, name=output.name))
        return saved.encoded()
    blocks = guide_blocks(page)
    if wanted not in _RUNNABLE:
        return saved.encoded() if has_fences(page) or not blocks else _markdown(page, blocks).encode()
    _refuse_what_cannot_run(blocks, original, wanted)
    blocks = with_omissions(blocks)
    if wanted == "notebook":
        return _notebook(blocks).encode()
    return ("\n\n".join(_python(blocks) if wanted == "python" else _shell(blocks)) + "\n").encode()


def _refuse_what_cannot_run(blocks: list[Block], original: Path, wanted: str) -> None:
    meant = [block for block in blocks if block.is_meant]
    for block in meant:
        if block.damage or (block.kind == "python" and not parsed(block.code.text)):
            message = _("The code at line {line} of {path} cannot be run as it stands. Mend it, or write a .md copy.")
            raise InputError(message.format(line=block.code.place(0).location.line, path=original))
    kinds = {block.kind for block in meant}
    if not kinds & {"python", "shell"}:
        raise InputError(_("{path} has no Python and no commands to write.").format(path=original))
    if wanted == "python" and "python" not in kinds:
        raise InputError(_("{path} has commands but no Python. Name a copy that ends in .sh.").format(path=original))


def _commented(block: Block) -> str:
    return "\n".join(f"# {line}".rstrip() for line in block.code.lines)


def _python(blocks: list[Block]) -> Iterator[str]:
    """Give the Python, with everything else as comments."""
    for block in blocks:
        is_run = block.is_meant and block.kind == "python"
        yield _without_magics(block.code.dedented().text) if is_run else _commented(block)


def _without_magics(code: str) -> str:
    def comment(magic: re.Match[str]) -> str:
        return f"{magic[1]}{'pass  ' * bool(magic[1])}# " + magic[2].replace("\n", "\n# ")

    code = re.sub(r"(?m)^( *)%(?:set_)?env +(\w+)[= ](.*)", r'\1__import__("os").environ["\2"] = "\3"', code)
    return re.sub(r"(?m)^( *)((?:!(?!=)|%[a-z%])(?:.*\\\n)*.*)", comment, code)


def _shell(blocks: list[Block]) -> Iterator[str]:
    """Give the commands. The Python runs as one program, where its last block stands."""
    scripts = [block for block in blocks if block.is_meant and block.kind == "python"]
    yield "#!/usr/bin/env bash\nset -e"
    if any(re.search(r"\bconda activate", block.code.text) for block in blocks if block.is_meant):
        yield _CONDA_HOOK
    for block in blocks:
        if scripts and block is scripts[-1]:
            yield "\n".join(["python - <<'END_OF_PYTHON'", "\n\n".join(_python(scripts)), "END_OF_PYTHON"])
        elif not any(block is script for script in scripts):
            yield block.code.text if block.is_meant and block.kind == "shell" else _commented(block)


def _notebook(blocks: list[Block]) -> str:
    cells = []
    for kind, run in groupby(blocks, lambda block: block.kind if block.is_meant else ""):
        texts = [block.code.dedented().text if kind in ("python", "shell") else _commented(block) for block in run]
        hook = [_CONDA_HOOK] * any("conda activate" in text for text in texts)
        for text in ["\n".join(["%%bash", *hook, *texts])] if kind == "shell" else texts:
            cell: dict[str, object] = {"cell_type": "code", "execution_count": None, "metadata": {}, "outputs": []}
            cells.append(cell | {"source": text.splitlines(keepends=True)})
    kernel = {"name": "python3", "display_name": "Python 3", "language": "python"}
    notebook = {"cells": cells, "metadata": {"kernelspec": kernel}, "nbformat": 4, "nbformat_minor": 4}
    return json.dumps(notebook, ensure_ascii=False, indent=1) + "\n"


def _markdown(page: Excerpt, blocks: list[Block]) -> str:
    """Give the page with its code in fences, and without buttons and line numbers."""
    text, plain = page.unit.text, without_clutter(page)
    kept_rows = {plain.place(plain.offset(row)).location.line for row in range(len(plain.lines))}

    def prose(start: int, end: int) -> str:
        rows = zip(page.starts, page.lines, strict=True)
        lines = (
            line[max(start - at, 0) :]
            for number, (at, line) in enumerate(rows, 1)
            if start <= at + len(line) <= end and number in kept_rows and not line.strip().isdigit()
        )
        return "\n".join(lines).strip()

    parts, at, previous = list[str](), 0, ""
    for block in blocks:
        code, between = block.code, prose(at, block.code.starts[0] - 1)
        if between or block.kind != previous:
            parts += [between, f"```{_FENCES.get(block.kind, block.kind)}\n```"]
        parts[-1] = f"{parts[-1].removesuffix('```')}{code.text}\n```"
        at, previous = code.starts[-1] + len(code.lines[-1]), block.kind
    return "\n\n".join(filter(None, [*parts, prose(at, len(text))])) + "\n"
