"""How rows become tokens, and the order in which they are trained on.

Training and evaluation share this, so the model is asked just as it was taught. A run's train.py has a copy.
"""

import itertools
import json
import math
import random
import re
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Row = dict[str, Any]  # "prompt", "completion", and perhaps the "earlier" turns. A plain text has an empty prompt.

FEWEST_TOKENS = 16
FEWEST_KEPT = 1000  # A small set has no rows to spare.
FORMAT_VERSION = 2  # 1 lacked the BOS that a tokenizer does not add, and was not saved as the chat template.
BREAK = "\ufdd0\ufdd1"  # Noncharacters, which keep a row's spelling of a special token from matching it.
EXCHANGE = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "ANSWER"}]

# Parts of a chat template. The capitals stand for string literals, which JSON and Jinja write alike.
TEXT_OF = """\
{%- macro text_of(turn) -%}
    {{- turn.content if turn.content is string else turn.content | map(attribute='text') | join -}}
{%- endmacro -%}
"""
WRAP_QUESTION = """\
{%- set asked = namespace(at=-1) -%}
{%- for turn in messages -%}
    {%- if turn.role == 'user' -%}{%- set asked.at = loop.index0 -%}{%- endif -%}
{%- endfor -%}
{%- if asked.at >= 0 -%}
    {%- set question = {'role': 'user', 'content': PROMPT.replace('{text}', text_of(messages[asked.at]))} -%}
    {%- set messages = messages[:asked.at] + [question] + messages[asked.at + 1:] -%}
{%- endif -%}
"""
ADD_SYSTEM = """\
{%- if messages[0].role != 'system' or text_of(messages[0]) != SYSTEM -%}
    {%- set messages = [{'role': 'system', 'content': SYSTEM}] + messages -%}
{%- endif -%}
"""
WITHOUT_CHAT = """\
{{- START -}}
{%- for turn in messages -%}
    {%- if loop.last and turn.role == 'assistant' -%}{{- ' ' + text_of(turn) + eos_token -}}
    {%- else -%}{{- ('' if loop.first else '\\n') + text_of(turn) -}}{%- endif -%}
{%- endfor -%}
"""


@dataclass(frozen=True)
class Format:
    system: str
    prompt: str  # With {text} where the row's own goes.
    chat: bool
    max_length: int
    format_version: int = 1  # Of a saved one that names none.


class Example(NamedTuple):
    prompt: list[int]
    answer: list[int]  # With the token that ends the turn, unless it was cut.
    prompt_cut: bool = False
    answer_cut: bool = False
    trimmed: bool = False  # The chat template took white space off the text.
    spelt: bool = False  # The row has the spelling of a special token.

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


def read_rows(file: Path) -> list[Row]:
    with file.open(encoding="utf-8-sig", newline="\n") as lines:
        return [json.loads(line) for line in lines if line.strip()]


def _first_tokens(tokenizer: Any, form: Format) -> str:
    """Spell out what starts a text that has no chat template around it."""
    tokens = tokenizer("text", return_special_tokens_mask=True)
    added = tokenizer.convert_ids_to_tokens(tokens["input_ids"][: tokens["special_tokens_mask"].index(0)])
    bos = tokenizer.bos_token
    if added or form.format_version < 2 or bos in (None, tokenizer.eos_token):
        return "".join(added)
    # Gemma 4's tokenizer leaves BOS to its template. SmolLM2's BOS opens every turn, and is no start of a text.
    chat = tokenizer.apply_chat_template(EXCHANGE, tokenize=False) if tokenizer.chat_template else bos
    return str(bos) if chat.startswith(bos) and chat.count(bos) == 1 else ""


def _own_template(form: Format, start: str | None) -> str:
    """Write the format as a chat template. Without a `start` it is the part that goes before the model's own."""
    parts = WRAP_QUESTION * (form.prompt != "{text}") + ADD_SYSTEM * bool(form.system)
    parts += WITHOUT_CHAT * (start is not None)
    values = {"PROMPT": form.prompt, "SYSTEM": form.system, "START": start}
    filled = re.sub("|".join(values), lambda name: json.dumps(values[name[0]], ensure_ascii=False), parts)
    return filled and TEXT_OF + filled + "{{- '' }}"  # The last keeps any white space that the model's starts with.


class Encoder:
    """Turns rows into tokens. It makes the format its tokenizer's chat template, so that the two are saved together."""

    def __init__(self, tokenizer: Any, form: Format, labels: Sequence[str] = ()) -> None:
        self.tokenizer = tokenizer
        self.labels = ", ".join(labels)  # As a prompt lists them. They come from rows too.
        self.chat = form.chat and bool(tokenizer.chat_template)
        self.end = self._end_of_turn() if self.chat else tokenizer.eos_token_id
        self.template = _own_template(form, None if self.chat else _first_tokens(tokenizer, form))
        if self.template:
            tokenizer.chat_template = self.template + (tokenizer.get_chat_template() if self.chat else "")
        self.special = {token.content: at for at, token in tokenizer.added_tokens_decoder.items() if token.special}
        self.spelling = re.compile("|".join(map(re.escape, sorted(self.special, key=len, reverse=True))) or "(?!)")
        self.limit = min(form.max_length, tokenizer.model_max_length)
        self.overhead = len(self.question(""))

    def _tokens(self, text: str, *, as_text: bool = True) -> list[int]:
        tokens = self.tokenizer(text, add_special_tokens=False, split_special_tokens=as_text, verbose=False)
        return list(tokens["input_ids"])

    def _end_of_turn(self) -> int:
        tail = self.tokenizer.apply_chat_template(EXCHANGE, tokenize=False).rpartition("ANSWER")[2]
        added = (token for token in self._tokens(tail, as_text=False) if token in self.tokenizer.added_tokens_decoder)
        return int(next(added, self.tokenizer.eos_token_id))

    def _broken(self, text: str) -> str:
        return self.spelling.sub(lambda found: BREAK.join(found[0]), text)

    def render(self, text: str, earlier: Sequence[Row] = ()) -> str:
        turns = [*earlier, {"role": "user", "content": text}]
        return str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))

    def question(self, text: str, earlier: Sequence[Row] = ()) -> list[int]:
        """Tokenize a prompt. Only the format may write a special token: in a row, its spelling is text."""
        prompt = self.render(
            self._broken(text), [turn | {"content": self._broken(turn["content"])} for turn in earlier]
        )
        if BREAK in (prompt := prompt.replace(self.labels, self._broken(self.labels))):
            first, *texts = (self._tokens(part.replace(BREAK, "")) for part in self.spelling.split(prompt))
            after = zip(self.spelling.findall(prompt), texts, strict=True)
            return first + [token for special, tokens in after for token in (self.special[special], *tokens)]
        start = self.tokenizer.bos_token_id  # A plain text's first token has to follow something.
        return self._tokens(prompt, as_text=False) or [self.end if start is None else start]

    def answer(self, text: str, *, plain: bool = False) -> list[int]:
        return [*self._tokens(text if self.chat or plain else f" {text}"), self.end]

    def fit(self, row: Row, answer_length: int) -> tuple[str, list[Row]]:
        """Cut a row to the length limit: its oldest turns go first, then the end of its text, never the template."""
        text, earlier = row["prompt"], list(row.get("earlier", ()))
        # A prompt that lists many labels must not crowd the text out.
        room = max(self.limit - min(self.overhead, self.limit // 2) - answer_length, FEWEST_TOKENS)
        first = len(earlier) % 2  # After the system prompt.
        while (excess := len(self.question(text, earlier)) - self.overhead - room) > 0 and earlier[first:]:
            del earlier[first : first + 2]
        tokens = self._tokens(text) if excess > 0 else []
        # One cut may not do: white space that the template trims has tokens here, and none in the prompt.
        while excess > 0 and len(tokens) > FEWEST_TOKENS:
            tokens = tokens[: max(len(tokens) - excess, FEWEST_TOKENS)]
            text = self.tokenizer.decode(tokens).rstrip("\ufffd")
            excess = len(self.question(text, earlier)) - self.overhead - room
        return text, earlier

    def encode(self, row: Row) -> Example:
        whole, turns = self.answer(row["completion"], plain=not row["prompt"]), row.get("earlier", [])
        prompt, (text, earlier) = self.question(row["prompt"], turns), (row["prompt"], turns)
        answer = whole[: max(self.limit - len(prompt), self.limit // 2, FEWEST_TOKENS)]
        if len(prompt) + len(answer) > self.limit:
            text, earlier = self.fit(row, len(answer))
            prompt = self.question(text, earlier)
        trimmed = text != text.strip() and text not in self.render(text)
        spelt = any(self.spelling.search(row[part]) for part in ("prompt", "completion"))
        return Example(prompt, answer, (text, earlier) != (row["prompt"], turns), answer != whole, trimmed, spelt)


def _grouped(items: Iterable[Item], class_of: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(class_of(item), []).append(item)
    return list(groups.values())


def in_proportion(items: Iterable[Item], class_of: Callable[[Item], Hashable]) -> list[Item]:
    """Interleave the classes, so that any first part has each in its share, to within about a row."""
    groups = _grouped(items, class_of)
    placed = [((at + 0.5) / len(group) if at else 0, item) for group in groups for at, item in enumerate(group)]
    return [item for _place, item in sorted(placed, key=lambda pair: pair[0])]


def _characters(row: Row) -> int:
    return len(row["prompt"]) + len(row["completion"]) + sum(len(turn["content"]) for turn in row.get("earlier", ()))


def shortest_share(rows: list[Row], share: float, *, labelled: bool) -> list[Row]:
    """Keep the shortest rows of each class by itself, since the texts of one are often longer than another's."""
    if (share := max(share, FEWEST_KEPT / len(rows))) >= 1:
        return rows
    classes = _grouped(rows, lambda row: labelled and row["completion"])
    return [row for group in classes for row in sorted(group, key=_characters)[: math.ceil(share * len(group))]]


def training_order(rows: list[Row], batch: int, seed: int, *, labelled: bool) -> Iterator[int]:
    """Yield the rows' numbers without end, so that any first part has the classes in their shares.

    Padding would take half the time, so each class gives its shortest rows to the same batches.
    """

    def class_of(number: int) -> Hashable:
        return labelled and rows[number]["completion"]

    shuffler = random.Random(seed)
    for start in itertools.count(0, len(rows)):
        order = in_proportion(shuffler.sample(range(len(rows)), len(rows)), class_of)
        rank = {number: shuffler.random() for number in range(start // batch, (start + len(rows)) // batch + 1)}
        for places in _grouped(range(len(order)), list(map(class_of, order)).__getitem__):
            by_length = sorted((order[place] for place in places), key=lambda number: _characters(rows[number]))
            by_rank = sorted((rank[(start + place) // batch], place) for place in places)
            for (_rank, place), number in zip(by_rank, by_length, strict=True):
                order[place] = number
        yield from order
