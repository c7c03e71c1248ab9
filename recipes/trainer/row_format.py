"""How rows become tokens, and the order in which they are trained on.

Training and evaluation share this, so the model is asked just as it was taught. A run's train.py has a copy.
"""

import itertools
import json
import math
import random
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

Item = TypeVar("Item")
Row = dict[str, Any]  # "prompt", "completion", and perhaps the "earlier" turns. A plain text has an empty prompt.

WARMUP_STEPS = 5
FEWEST_TOKENS = 16
FEWEST_KEPT = 1000  # A small set has no rows to spare.


@dataclass(frozen=True)
class Format:
    system: str
    prompt: str  # With {text} where the row's own goes.
    chat: bool
    max_length: int


class Example(NamedTuple):
    prompt: list[int]
    answer: list[int]  # With the token that ends the turn, unless it was cut.
    prompt_cut: bool = False
    answer_cut: bool = False
    trimmed: bool = False  # The chat template took white space off the text.

    @property
    def length(self) -> int:
        return len(self.prompt) + len(self.answer)


def read_rows(file: Path) -> list[Row]:
    with file.open(encoding="utf-8-sig", newline="\n") as lines:
        return [json.loads(line) for line in lines if line.strip()]


class Encoder:
    def __init__(self, tokenizer: Any, form: Format) -> None:
        self.tokenizer = tokenizer
        self.form = form
        self.chat = form.chat and bool(tokenizer.chat_template)
        self.end = self._end_of_turn() if self.chat else tokenizer.eos_token_id
        self.limit = min(form.max_length, tokenizer.model_max_length)
        self.overhead = len(self.question(""))

    def _tokens(self, text: str) -> list[int]:
        return list(self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"])

    def _end_of_turn(self) -> int:
        turns = [{"role": "user", "content": "?"}, {"role": "assistant", "content": "ANSWER"}]
        tail = self.tokenizer.apply_chat_template(turns, tokenize=False).rpartition("ANSWER")[2]
        added = self.tokenizer.added_tokens_decoder
        return int(next((token for token in self._tokens(tail) if token in added), self.tokenizer.eos_token_id))

    def render(self, text: str, earlier: Sequence[Row] = ()) -> str:
        turns = [{"role": "system", "content": self.form.system}] if self.form.system else []
        turns += [*earlier, {"role": "user", "content": self.form.prompt.replace("{text}", text)}]
        if self.chat:
            return str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
        return "\n".join(turn["content"] for turn in turns)

    def question(self, text: str, earlier: Sequence[Row] = ()) -> list[int]:
        tokens = self.tokenizer(self.render(text, earlier), add_special_tokens=not self.chat, verbose=False)
        start = self.tokenizer.bos_token_id  # A plain text's first token has to follow something.
        return list(tokens["input_ids"]) or [self.end if start is None else start]

    def answer(self, text: str, *, plain: bool = False) -> list[int]:
        return [*self._tokens(text if self.chat or plain else f" {text}"), self.end]

    def fit(self, row: Row, answer_length: int) -> tuple[str, list[Row]]:
        """A long row loses its oldest turns and then the end of its text, never the template around it."""
        text, earlier = row["prompt"], list(row.get("earlier", ()))
        # A prompt that lists many labels must not crowd the text out.
        room = max(self.limit - min(self.overhead, self.limit // 2) - answer_length, FEWEST_TOKENS)
        first = len(earlier) % 2  # After the system prompt.
        while (excess := len(self.question(text, earlier)) - self.overhead - room) > 0 and earlier[first:]:
            del earlier[first : first + 2]
        if excess > 0 and (kept := max(len(tokens := self._tokens(text)) - excess, FEWEST_TOKENS)) < len(tokens):
            text = self.tokenizer.decode(tokens[:kept]).rstrip("\ufffd")
        return text, earlier

    def encode(self, row: Row) -> Example:
        whole, turns = self.answer(row["completion"], plain=not row["prompt"]), row.get("earlier", [])
        prompt, (text, earlier) = self.question(row["prompt"], turns), (row["prompt"], turns)
        answer = whole[: max(self.limit - len(prompt), self.limit // 2, FEWEST_TOKENS)]
        if len(prompt) + len(answer) > self.limit:
            text, earlier = self.fit(row, len(answer))
            prompt = self.question(text, earlier)
        trimmed = text != text.strip() and text not in self.render(text)
        return Example(prompt, answer, (text, earlier) != (row["prompt"], turns), answer != whole, trimmed)


def _grouped(items: Iterable[Item], class_of: Callable[[Item], Hashable]) -> list[list[Item]]:
    groups: dict[Hashable, list[Item]] = {}
    for item in items:
        groups.setdefault(class_of(item), []).append(item)
    return list(groups.values())


def in_proportion(items: Iterable[Item], class_of: Callable[[Item], Hashable]) -> list[Item]:
    """Interleaved, so that any first part has each class in its share, to within about a row for each class."""
    groups = _grouped(items, class_of)
    placed = [((at + 0.5) / len(group) if at else 0, item) for group in groups for at, item in enumerate(group)]
    return [item for _place, item in sorted(placed, key=lambda pair: pair[0])]


def _characters(row: Row) -> int:
    return len(row["prompt"]) + len(row["completion"]) + sum(len(turn["content"]) for turn in row.get("earlier", ()))


def shortest_share(rows: list[Row], share: float, *, labelled: bool) -> list[Row]:
    """Of each class by itself, since the texts of one are often longer than those of another."""
    if (share := max(share, FEWEST_KEPT / len(rows))) >= 1:
        return rows
    classes = _grouped(rows, lambda row: labelled and row["completion"])
    return [row for group in classes for row in sorted(group, key=_characters)[: math.ceil(share * len(group))]]


def training_order(rows: list[Row], batch: int, seed: int, *, labelled: bool) -> Iterator[int]:
    """The rows' numbers, without end. Wherever training stops, it has met the classes in their shares.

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


def learning_rate_share(done: int, steps: int) -> float:
    """It rises for a few steps, holds, and falls to zero over the second half."""
    return min(1.0, (done + 1) / WARMUP_STEPS, 2 * (1 - done / max(steps, done + 1)))
