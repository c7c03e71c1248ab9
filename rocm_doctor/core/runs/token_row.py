"""One sequence as it reaches a causal language model. A label stands at the position of the token that it teaches."""

from itertools import takewhile

import msgspec

IGNORED = -100


class SpecialTokens(msgspec.Struct, frozen=True):
    bos: int | None = None
    pad: int | None = None
    stops: list[int] = []  # Those at which generation ends.
    special: list[int] = []
    bos_expected: bool = False
    bos_recurs: bool = False  # It also opens each turn, or ends a text.
    spare: str = ""  # A token that no text holds, and that could be the padding.


class TokenRow(msgspec.Struct, frozen=True):
    ids: list[int]
    labels: list[int] | None = None
    mask: list[int] | None = None
    packed: bool = False

    def content(self, pad: int | None, stops: list[int]) -> range:
        """The positions that are no padding. Where padding is the stop token, the first at the end is the stop."""
        if self.mask and not all(self.mask):
            real = [at for at, attended in enumerate(self.mask) if attended]
            return range(real[0], real[-1] + 1) if real else range(0)
        leading, trailing = (len(list(takewhile(lambda token: token == pad, i))) for i in (self.ids, self.ids[::-1]))
        doubles_as_stop = pad in stops
        start = leading if leading > doubles_as_stop else 0
        return range(start, len(self.ids) - max(trailing - doubles_as_stop, 0))

    def is_trained(self, at: int) -> bool:
        """Tell whether the token at a position is taught. Nothing predicts the first."""
        return bool(at and self.labels and self.labels[at] != IGNORED)

    @property
    def trained(self) -> list[int]:
        return [at for at in range(len(self.ids)) if self.is_trained(at)]

    def agreement(self, shift: int) -> int:
        """Count the labels that are the token which stands `shift` positions later."""
        assert self.labels
        return sum(0 <= at + shift < len(self.ids) and self.ids[at + shift] == self.labels[at] for at in self.trained)
