"""The rows of one call of a language model, with the labels that the loss is really taken over."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import torch

from ..job_state import job
from ..patching import guarded, tell
from ..shortening import batch_feed
from . import model_facts
from .tensor_values import autocast_dtype

IGNORED = -100
MOST_TOKENS = 1 << 15  # Of a batch, though at least one row.


def _as_labels(targets: Any, length: int) -> Any:
    """Each position's target becomes the next one's label, which is how transformers writes them."""
    return torch.nn.functional.pad(targets, (1, 0), value=IGNORED)[:, :length]


class ModelCall:
    def __init__(self, module: Any, first: Any, kwargs: dict[str, Any]) -> None:
        self.module, self.first = module, first
        self.has_tokens = first is not None and first.dim() == 2 and not first.is_floating_point()
        self.mask, self.positions, self.labels, shifted = (
            value if self.has_tokens and getattr(value, "shape", None) == first.shape else None
            for value in map(kwargs.get, ("attention_mask", "position_ids", "labels", "shift_labels"))
        )
        if shifted is not None:
            self.labels = _as_labels(shifted, first.shape[1])
        self.labels_from = "model"
        self.autocast = autocast_dtype()

    def take_targets(self, targets: Any, ignored: int, reduced: bool) -> None:
        rows, length = self.first.shape if self.has_tokens else (0, 0)
        if not reduced:  # The job weighs the tokens by a mask of its own.
            self.labels = None
        elif rows and targets.numel() in (rows * length, rows * (length - 1)):
            self.labels = _as_labels(targets.masked_fill(targets == ignored, IGNORED).reshape(rows, -1), length)
            self.labels_from = "loss"

    def rows(self) -> list[dict[str, Any]]:
        if not self.has_tokens:
            return []
        if self.labels is None:
            self.labels, self.labels_from = batch_feed.labels_of(self.first), "batch"
        count = max(1, MOST_TOKENS // self.first.shape[1])
        parts = [None if t is None else t[:count].long().tolist() for t in (self.first, self.labels, self.mask)]
        rows = []
        for number in range(min(count, len(self.first))):
            for start, end in self._sequences(number):
                ids, labels, mask = (part and part[number][start:end] for part in parts)
                rows.append({"ids": ids, "labels": labels, "mask": mask, "packed": end - start < self.first.shape[1]})
        if job.instruments.tracing and job.passes == 1:
            _show_one(rows)
        return rows

    def _sequences(self, number: int) -> Iterator[tuple[int, int]]:
        """Packed rows are told apart by their positions, which start again."""
        positions = [] if self.positions is None else self.positions[number].tolist()
        starts = [at for at in range(1, len(positions) - 1) if positions[at : at + 2] == [0, 1]]
        unmasked = self.mask is None or bool(self.mask[number][0])  # Or it is padding on the left that ends there.
        edges = [0, *(starts if unmasked else []), self.first.shape[1]]
        return zip(edges, edges[1:])


@guarded
def _show_one(rows: list[dict[str, Any]]) -> None:
    words = model_facts.tokenizer()
    if words is not None and rows[0]["labels"]:
        row = rows[0]
        tokens = zip(row["ids"], row["labels"], row["mask"] or itertools.repeat(1))
        kept = [(token, label != IGNORED) for token, label, real in tokens if real or label != IGNORED]
        runs = itertools.groupby(kept, key=lambda pair: pair[1])
        spans = [{"text": words.decode([token for token, _ in run]), "trained": trained} for trained, run in runs]
        tell(example=spans)
