"""Filling in hidden tokens, as BERT learns."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glotta.data import NO_LOSS, Example, Segment, Unit, random_words, scramble
from glotta.fastpath import Scorer
from glotta.objectives.base import Objective
from glotta.tokenizer import RunTokenizer

_STREAM = 2
_SHOWN_AS_MASK, _SHOWN_AS_RANDOM = 0.8, 0.1  # the other targets are shown as they are


@dataclass(frozen=True)
class Masker:
    rate: float
    mask_id: int
    opening: list[int]
    closing: list[int]
    is_ordinary: np.ndarray  # for each id: not a special token

    @classmethod
    def of(cls, tokenizer: RunTokenizer, rate: float) -> "Masker":
        is_ordinary = np.ones(tokenizer.encoder.size, bool)
        is_ordinary[[id_ for id_, token in tokenizer.encoder.added.items() if token.special]] = False
        return cls(rate, tokenizer.tokenizer.mask_token_id, *tokenizer.document_frame, is_ordinary)

    def __call__(self, example: Example, key: Sequence[int]) -> list[Segment]:
        """The masks depend on `key` alone. An example with any ordinary token gets at least one target."""
        parts = [self._framed(segment.tokens) for segment in example.segments]
        tokens = np.concatenate(parts)
        counters = random_words(3, *key, _STREAM)[:, None] + np.arange(len(tokens), dtype=np.uint64)
        chance, action, substitute = (scramble(counters) >> np.uint64(11)) / 2.0**53

        chance[~self.is_ordinary[tokens]] = np.inf
        is_target = (chance < self.rate) | ((chance == chance.min()) & np.isfinite(chance))
        ordinary = np.flatnonzero(self.is_ordinary)
        shown = np.select(
            [is_target & (action < _SHOWN_AS_MASK), is_target & (action < _SHOWN_AS_MASK + _SHOWN_AS_RANDOM)],
            [np.full_like(tokens, self.mask_id), ordinary[(substitute * len(ordinary)).astype(int)]],
            tokens,
        )
        cuts = np.cumsum([len(part) for part in parts])[:-1]
        return list(map(Segment, np.split(shown, cuts), np.split(np.where(is_target, tokens, NO_LOSS), cuts)))

    def _framed(self, tokens: np.ndarray) -> np.ndarray:
        """An encoder always sees [CLS] text [SEP] in use, so the part of a document that a window cut gets them too."""
        opening = self.opening if tokens[: len(self.opening)].tolist() != self.opening else []
        closing = self.closing if tokens[-len(self.closing) :].tolist() != self.closing else []
        return np.concatenate([opening, tokens, closing]).astype(np.int64)


class Masked(Objective):
    counts = "masks"

    def __init__(self, scorer: Scorer, masker: Masker) -> None:
        super().__init__(scorer)
        self._masker = masker

    def units(self, example: Example, key: Sequence[int]) -> list[Unit]:
        return [(segment,) for segment in self._masker(example, key) if segment.targets]
