"""Filling in masked tokens, as BERT learns."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from glotta.data import NO_LOSS, Example, Segment, Unit, random_words, scramble
from glotta.objectives.base import Defaults, Objective, RandomKey
from glotta.tokenizer import RunTokenizer

_STREAM = 2  # keeps the masks independent of other draws from the same seed
_SHOWN_AS_MASK = 0.8
_SHOWN_AS_RANDOM = 0.1  # the other targets are shown as they are


class Masked(Objective):
    name = "masked"
    task = "masked"
    record_kind = "text"
    defaults = Defaults(scratch_rate_factor=0.25)  # encoders, with their norms after each block, diverge sooner
    options: ClassVar = {"mask_rate": 0.15}
    has_perplexity = True

    def __init__(self, tokenizer: RunTokenizer, mask_rate: float) -> None:
        self.target_share = mask_rate
        self._mask_id = tokenizer.tokenizer.mask_token_id
        self._opening, self._closing = tokenizer.document_frame
        self.window_margin = len(self._opening) + len(self._closing)
        self._is_ordinary = np.ones(tokenizer.encoder.size, bool)  # for each id: not a special token
        self._is_ordinary[[id_ for id_, token in tokenizer.encoder.added.items() if token.special]] = False

    def units(self, example: Example, key: RandomKey) -> list[Unit]:
        return [(segment,) for segment in self.shown(example, key).segments if segment.targets]

    def shown(self, example: Example, key: RandomKey) -> Example:
        """The example with masks, which depend on `key` alone. If it has any ordinary token, it gets a target."""
        parts = [self._framed(segment.tokens) for segment in example.segments]
        tokens = np.concatenate(parts)
        counters = random_words(3, *key, _STREAM)[:, None] + np.arange(len(tokens), dtype=np.uint64)
        chance, action, substitute = (scramble(counters) >> np.uint64(11)) / 2.0**53
        chance[~self._is_ordinary[tokens]] = np.inf
        is_target = (chance < self.target_share) | ((chance == chance.min()) & np.isfinite(chance))
        ordinary = np.flatnonzero(self._is_ordinary)
        shown = np.select(
            [is_target & (action < _SHOWN_AS_MASK), is_target & (action < _SHOWN_AS_MASK + _SHOWN_AS_RANDOM)],
            [np.full_like(tokens, self._mask_id), ordinary[(substitute * len(ordinary)).astype(int)]],
            tokens,
        )
        cuts = np.cumsum([len(part) for part in parts])[:-1]
        labels = np.where(is_target, tokens, NO_LOSS)
        return replace(example, segments=tuple(map(Segment, np.split(shown, cuts), np.split(labels, cuts))))

    def _framed(self, tokens: np.ndarray) -> np.ndarray:
        """The tokens between [CLS] and [SEP], as an encoder always sees them, also where a window cut a document."""
        opening = self._opening if tokens[: len(self._opening)].tolist() != self._opening else []
        closing = self._closing if tokens[-len(self._closing) :].tolist() != self._closing else []
        return np.concatenate([opening, tokens, closing]).astype(np.int64)
