"""Tell commands from prose, and find them where a page has run them together on one line."""

import re
from itertools import pairwise

_TOOLS = r"(?:rocminfo|rocm-smi|amd-smi|nvidia-smi|hipconfig)(?![\w-])"
# Words that hardly occur inside another command, so that each must have begun a line.
_SURE = (
    r"(?:uv )?pip3? (?:-\S+ )*(?:install|uninstall|list|show|config|freeze|cache)\b|uv (?:venv|sync|add|run|init)\b"
    r"|(?:conda|mamba|micromamba) (?:create|activate|deactivate|install|env|run|config|init|update)\b"
    r"|git (?:clone|checkout|pull|lfs|submodule)\b|cd [\w./~$\"]|export \w+=|source [\w.~$/]*[./]\S|mkdir \S|sudo \S"
    r"|python[\d.]* (?:-|\S+\.py\b)|(?:wget|curl) (?:-|\"?http)|(?:docker|podman) (?:run|pull|build|exec|compose)\b"
    r"|apt(?:-get)? (?:-y )?(?:install|update|upgrade)\b|(?:ba)?sh \S+\.sh\b|torchrun \S|accelerate (?:launch|config)\b"
    r"|deepspeed (?:-|\S+\.py\b)|(?:llamafactory-cli|lmf|huggingface-cli) [a-z]"
    r"|(?:hf|modelscope) (?:download|auth|login)\b"
    r"|(?:swift|axolotl|trl) (?:sft|train|pt|rlhf|dpo|infer|export|preprocess)\b|vllm serve\b"
)
_OTHERS = (
    r"(?:ls|cat|echo|rm|cp|mv|ln|chmod|tar|unzip|unset|set|watch|nohup|env|tee|sed|grep|lspci|usermod|amdgpu-install"
    r"|dnf|yum|sbatch|srun|cmake|virtualenv|eval|ollama|jupyter) (?:\S+ )?[-+\"'$~]?\S*[-/.\"'>=_$]|\.{1,2}/\S|\. \S+/"
    r"|if .*; *then\b|(?:for|while) .*; *do\b|(?:fi|done|else)$"
)
_VARIABLES = r"(?:[A-Z_][A-Z\d_]*=(?:\"[^\"]*\"|'[^']*'|[^\s(]*)(?: +|$))"
_COMMAND = re.compile(rf"{_VARIABLES}{{0,9}}(?:{_SURE}|{_TOOLS}|{_OTHERS})|{_VARIABLES}{{1,9}}(?:\\|#.*)?$", re.ASCII)
_BEGINS_A_LINE = re.compile(rf"{_VARIABLES}{{0,9}}(?:{_SURE})|{_TOOLS}", re.ASCII)
_GLUED_INSTALL = re.compile(r"[^\s-]\S*[a-z\d](?=pip3? install )")  # Its line break left not even a space.
_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|[^\s"'])+""")
_QUOTED_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|(?<!\S)#[^\n]*""")
_PROSE = re.compile(
    r"\s(?:the|is|are|was|will|would|to|and|or|you|it|that|which|with|but|then|can|may|does|should|from|fails|installs"
    r"|gives|pulls|shows|prints|of|on)\s|[a-z)][.:?!]$|[a-z], "
)
_LEADS_ON = {"|", "||", "&&", ";", "\\", "-m", "sudo", "uv", "nohup", "time", "env", "exec", "which", "grep"}
_RUNS_ANOTHER = re.compile(r"(?:sudo )?(?:(?:docker|podman|conda|uv) (?:run|exec)|srun|watch|ssh|echo)\b")


def is_command(line: str) -> bool:
    """Tell whether the whole line is a command, and not a sentence that begins with one."""
    bare = _QUOTED_OR_COMMENT.sub('""', line.strip()[:4000])
    is_control = re.match(r"(if|for|while) ", bare)
    foreign_path = re.sub(r"(?<=[/=<])[^\s，。：；（]{1,12}(?=\s|$)", "", bare)  # Such as --model /data/模型.
    return (
        bool(_COMMAND.match(line.strip()[:4000]) and (is_control or not _PROSE.search(bare))) and foreign_path.isascii()
    )


def command_length(lines: list[str]) -> int:
    """Count the lines of the command that the first one begins, with its quotations and its here-document."""
    if document := re.search(r"<<-? *['\"]?(\w+)", lines[0]):
        return next((row + 1 for row, line in enumerate(lines) if row and line.strip() == document[1]), 1)
    text = ""
    for row, line in enumerate(lines[:100]):
        text += f"\n{line}" if line else ""
        if not text.endswith(("\\", "&&", "|")) and not re.search("[\"']", _QUOTED_OR_COMMENT.sub("", text)):
            return row + 1
    return 1


def run_together(line: str, *, announced: bool) -> list[tuple[int, int]]:
    """Find the spans of the commands that were joined into this line. Prose may follow the last.

    One command with prose after it counts only if a colon `announced` it, and a comment ends only where the line shows
    lost line breaks: a command in a comment is otherwise one that is not to be run.
    """
    cuts, end, previous = [0], len(line), ""
    for word in _WORD.finditer(line):
        current = line[cuts[-1] : word.start()]
        in_comment, begins = current.startswith("#"), _BEGINS_A_LINE.match(line, word.start())
        if in_comment:
            is_new = bool(begins and current.strip("# "))
        else:
            is_argument = _RUNS_ANOTHER.match(current) or ("install" in current and re.match(_TOOLS, word[0]))
            is_own_variable = re.fullmatch(rf"{_VARIABLES}{{1,9}}|export ", current)
            is_new = bool(begins) and not (previous in _LEADS_ON or is_argument or is_own_variable)
            is_new = is_new or word[0] == "#" or previous == "\\"
        if is_new and current:
            cuts.append(word.start())
        if not line.startswith("#", cuts[-1]) and (prose := _prose_in(word[0])) is not None:
            end = word.start() + prose
            break
        if not in_comment and (glued := _GLUED_INSTALL.match(line, word.start())):
            cuts.append(glued.end())
        previous = word[0]
    spans = list(pairwise([*(cut for cut in cuts if cut < end), end]))
    pieces = [line[start:stop].strip() for start, stop in spans]
    kinds = "".join("#" if piece.startswith("#") else "c" if is_command(piece) else "?" for piece in pieces)
    continued = [piece.endswith("\\") for piece in pieces]
    is_code = all(kind != "?" or follows for kind, follows in zip(kinds, [False, *continued], strict=False))
    has_lost_breaks = "cc" in kinds or kinds.count("#c") > 1 or any(continued[:-1])
    return spans if is_code and (has_lost_breaks or (announced and kinds == "c" and end < len(line))) else []


def _prose_in(word: str) -> int | None:
    """Find where a sentence begins in a word that is not quoted, or that is glued to a closing quotation mark."""
    masked = _QUOTED_OR_COMMENT.sub(lambda found: "\0" * len(found[0]), word)
    found = re.search(r"(?<=\0)\w*[^\x00-\x7f]|[^\x00-\x7f]", masked, re.ASCII)
    return found.start() if found else None
