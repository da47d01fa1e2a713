"""The order of a weighted mixture. Weights are shares of tokens, however long each source's examples are."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property

import numpy as np

from glotta.data.batching.order import Order, Slot
from glotta.data.shuffle import shuffled
from glotta.data.views import Examples

_STREAM = 3  # keeps these shuffles independent of others that use the same seed


@dataclass(frozen=True)
class Mixture(Order):
    """An order in which each source fills a fixed share of the slots, and is read in successive shuffled passes."""

    sources: Sequence[Examples]
    weights: Sequence[float]
    batch_size: int
    seed: int

    @property
    def steps_per_epoch(self) -> float:
        """The steps that it takes to read as many tokens as the sources hold together."""
        return sum(source.tokens for source in self.sources) / self.tokens_per_step

    @property
    def tokens_per_step(self) -> float:
        return float(self.batch_size * sum(map(Fraction, self.weights)) / sum(self._slot_rates))

    def slots_at(self, step: int) -> list[Slot]:
        before, after = self.drawn((step - 1) * self.batch_size), self.drawn(step * self.batch_size)
        batch = []
        for number, (source, start, stop) in enumerate(zip(self.sources, before, after, strict=True)):
            passes, positions = np.divmod(np.arange(start, stop), len(source))
            for pass_ in np.unique(passes).tolist():
                indices = shuffled(positions[passes == pass_], len(source), self.seed, _STREAM, number, pass_)
                batch += [(source, index) for index in indices.tolist()]
        return batch

    def passes(self, steps: int) -> list[float]:
        drawn = self.drawn(steps * self.batch_size)
        return [count / len(source) for count, source in zip(drawn, self.sources, strict=True)]

    def drawn(self, slots: int) -> list[int]:
        """How many of the first `slots` slots each source fills.

        Each source in turn takes its rounded share of what the earlier ones left. No count ever falls as `slots` grows,
        which is what lets a batch be the difference of two calls.
        """
        counts, rest = [], sum(self._slot_rates)
        for rate in self._slot_rates:
            counts.append(math.floor(slots * rate / rest + Fraction(1, 2)) if rate else 0)
            slots, rest = slots - counts[-1], rest - rate
        return counts

    @cached_property
    def _slot_rates(self) -> list[Fraction]:
        """Each source's weight over its mean example length, in exact arithmetic so that every machine agrees."""
        return [
            Fraction(weight) * len(source) / source.tokens
            for source, weight in zip(self.sources, self.weights, strict=True)
        ]
