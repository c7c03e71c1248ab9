"""A Gemma 4 of real shapes, whose weights are made at random where they are to stay, and never saved."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from transformers import Gemma4Config, Gemma4ForConditionalGeneration, GenerationConfig

from . import tiny

VOCABULARY = 8192  # Enough for most words of the rows to be one token, as they are for the real tokenizer.
SPREAD = 0.02
ROWS_DRAWN_IN_RAM = 256  # The rest repeat them: a CPU takes half a minute to draw billions of numbers.


def save_all_but_weights(folder: Path, shapes: dict[str, Any], texts: Iterable[str]) -> None:
    Gemma4Config(**shapes, **tiny.MEDIA_TOKENS).save_pretrained(folder)
    tiny.make_tokenizer(texts, min(VOCABULARY, shapes["text_config"]["vocab_size"])).save_pretrained(folder)


@dataclass
class _Weight:
    """A tensor that is made only when the loader reads it, like a slice of a safetensors file."""

    name: str
    shape: tuple[int, ...]
    dtype: Any
    device: Any

    def __getitem__(self, _everything: Any) -> Any:
        placed = {"dtype": self.dtype, "device": self.device}
        if len(self.shape) < 2:
            return torch.full(self.shape, tiny.norm_weight(self.name, math.prod(self.shape)), **placed)
        if self.device != "cpu":
            return torch.empty(self.shape, **placed).normal_(std=SPREAD)
        drawn = torch.empty(min(ROWS_DRAWN_IN_RAM, self.shape[0]), *self.shape[1:], **placed).normal_(std=SPREAD)
        return drawn.index_select(0, torch.arange(self.shape[0]) % len(drawn))


class RandomGemma4:
    """Stands in for a model class. transformers still places, ties and quantizes the weights, as it does real ones."""

    @staticmethod
    def from_pretrained(folder: Path, *, dtype: Any, device_map: dict[str, Any], **options: Any) -> Any:
        def device_of(name: str) -> Any:
            device = device_map[max(filter(name.startswith, device_map), key=len)]
            return f"cuda:{device}" if isinstance(device, int) else device

        config = Gemma4Config.from_pretrained(folder)
        with torch.device("meta"):
            empty = Gemma4ForConditionalGeneration(config).state_dict()
        del empty["lm_head.weight"]  # It is tied to the embeddings.
        weights = {name: _Weight(name, tuple(one.shape), dtype, device_of(name)) for name, one in empty.items()}
        options |= {"config": config, "generation_config": GenerationConfig(), "state_dict": weights}
        return Gemma4ForConditionalGeneration.from_pretrained(None, dtype=dtype, device_map=device_map, **options)
