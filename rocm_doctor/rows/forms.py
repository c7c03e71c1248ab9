"""From the cells of one row to what the model is asked and taught."""

import itertools
import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from rocm_doctor.rows.json_rows import DECODER
from rocm_doctor.rows.layouts import Layout

SPEAKERS = {
    "system": "system", "developer": "system",
    "user": "user", "human": "user",
    "assistant": "assistant", "gpt": "assistant", "chatgpt": "assistant", "model": "assistant", "bot": "assistant",
    "tool": "tool", "function": "tool", "function_call": "tool", "observation": "tool",
}  # fmt: skip
MEDIA = ("images", "videos", "audios")
_HALF_CHARACTER = re.compile("[\ud800-\udfff]")


class Turn(msgspec.Struct, frozen=True):
    role: str
    content: str


class UntaughtTurn(Turn, frozen=True):
    """A turn that its file gives as mere context."""


class TrainingRow(msgspec.Struct, frozen=True, omit_defaults=True):
    prompt: str  # Empty for a plain text, which is all completion.
    completion: str
    earlier: tuple[Turn, ...] = ()  # The system prompt, and the conversation so far.


class Unusable(Exception):
    """A row that cannot be used. The argument is a key of UNUSABLE."""


def as_text(value: Any) -> str:
    if isinstance(value, str):
        if not value.isascii() and _HALF_CHARACTER.search(value):
            raise Unusable("broken-character")
        return value
    if isinstance(value, list | dict):
        raise Unusable("not-text")
    return "" if value is None else json.dumps(value)


def _as_list(value: Any) -> list[Any]:
    if value and isinstance(value, str):  # In a CSV cell.
        try:
            value = DECODER.decode(value)
        except (ValueError, RecursionError):
            raise Unusable("turns") from None
    if value and not isinstance(value, list):
        raise Unusable("turns")
    return value or []


def _content(value: Any) -> str:
    if not isinstance(value, list):
        return as_text(value)
    for kind in (str(part.get("type")) if isinstance(part, dict) else "" for part in value):
        if kind != "text":
            raise Unusable(
                "tools" if "tool" in kind else "media" if re.search("image|audio|video", kind) else "not-text"
            )
    return "".join(as_text(part.get("text", part.get("value"))) for part in value)


def _turn(message: Any, tags: Mapping[str, str], *, taught: bool = True) -> Turn:
    if not isinstance(message, dict):
        raise Unusable("not-text")
    speaker = as_text(message.get(tags.get("role_tag", "role"), message.get("from")))
    tagged = (SPEAKERS.get(tag.removesuffix("_tag")) for tag, name in tags.items() if name == speaker)
    role = next(filter(None, tagged), SPEAKERS.get(speaker.casefold(), ""))
    if role == "tool" or message.get("tool_calls"):
        raise Unusable("tools")
    weightless = message.get("weight") in ("0", "0.0")  # OpenAI's mark on an answer that is not to be learned.
    kind = UntaughtTurn if role == "assistant" and (weightless or not taught) else Turn
    return kind(role, _content(message.get(tags.get("content_tag", "content"), message.get("value"))))


def _turns(cells: Mapping[str, Any], layout: Layout) -> list[Turn]:
    def values(*roles: str) -> list[Any]:
        return [cells.get(key) for role in roles for key in layout.roles.get(role, ())]

    def joined(*roles: str) -> str:
        return ("\n\n" if layout.tags is None else "\n").join(filter(None, map(as_text, values(*roles))))

    def spoken(role: str, *roles: str) -> list[Turn]:
        first = next(iter(values(*roles)), None)
        if first and isinstance(first, list) and layout.form == "pairs":  # trl's conversational prompt and completion.
            return [_turn(message, {}, taught=role == "assistant") for message in first]
        return [Turn(role, joined(*roles))]

    turns = [_turn(message, layout.tags or {}) for value in values("messages") for message in _as_list(value)]
    for pair in (pair for value in values("history") for pair in _as_list(value)):
        if not isinstance(pair, list) or len(pair) != 2:
            raise Unusable("turns")
        turns += [Turn("user", as_text(pair[0])), Turn("assistant", as_text(pair[1]))]
    if layout.form != "conversations":
        turns += [*spoken("user", "text", "prompt", "context"), *spoken("assistant", "label", "completion")]
    if turns and turns[0].role != "system" and (system := joined("system")):
        turns.insert(0, Turn("system", system))
    return turns


def training_row(cells: Mapping[str, Any], layout: Layout) -> TrainingRow:
    """Make the row of a conversation's last answer. `earlier_answers` gives those of the others."""
    if any(cells.get(key) for key in MEDIA):
        raise Unusable("media")
    turns = _turns(cells, layout)
    roles = [turn.role for turn in turns[bool(turns and turns[0].role == "system") :]]
    if roles != (["user", "assistant"] * len(roles))[: len(roles)]:
        raise Unusable("turns")
    while turns and (turns[-1].role != "assistant" or isinstance(turns[-1], UntaughtTurn)):
        turns.pop()  # Such as the user's thanks.
    if not turns:
        raise Unusable("no-answer" if roles else "no-text")
    *earlier, question, answer = turns
    if not question.content.strip():
        raise Unusable("no-text")
    if layout.form == "texts":
        return TrainingRow("", question.content)
    if not answer.content.strip():
        raise Unusable("no-answer")
    return TrainingRow(question.content, answer.content, tuple(earlier))


def earlier_answers(row: TrainingRow) -> Iterator[TrainingRow]:
    """Make a row of each answer before the last, so that each is asked for as it will be, and no cut loses one."""
    for at, (question, answer) in enumerate(itertools.pairwise(row.earlier)):
        taught = answer.role == "assistant" and not isinstance(answer, UntaughtTurn)
        if taught and question.content.strip() and answer.content.strip():
            yield TrainingRow(question.content, answer.content, row.earlier[:at])
