"""Which examples make up the batch of a step: a pure function of the data, the seed and the step."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from glotta.data.example import Example
from glotta.data.shuffle import shuffled
from glotta.data.views import Examples

Slot = tuple[Examples, int]  # one example of a batch: its source, and its index there

_STREAM = 0  # keeps these shuffles independent of others that use the same seed


class Order(Protocol):
    """Maps a step, counted from 1, to the examples of its batch."""

    @property
    def steps_per_epoch(self) -> float: ...

    @property
    def tokens_per_step(self) -> float: ...

    def slots_at(self, step: int) -> list[Slot]: ...

    def batch_at(self, step: int) -> list[Example]:
        return [source[index] for source, index in self.slots_at(step)]

    def passes(self, steps: int) -> list[float]:
        """How often `steps` steps go through each source."""


@dataclass(frozen=True)
class Epochs(Order):
    """An order that visits every example once an epoch, reshuffled each time. An epoch's last batch may be short."""

    sources: Sequence[Examples]
    batch_size: int
    seed: int

    @cached_property
    def steps_per_epoch(self) -> int:
        return math.ceil(self._offsets[-1] / self.batch_size)

    @property
    def tokens_per_step(self) -> float:
        return sum(source.tokens for source in self.sources) / self.steps_per_epoch

    def slots_at(self, step: int) -> list[Slot]:
        epoch, batch = divmod(step - 1, self.steps_per_epoch)
        total = int(self._offsets[-1])
        slots = np.arange(batch * self.batch_size, min((batch + 1) * self.batch_size, total))
        indices = shuffled(slots, total, self.seed, _STREAM, epoch)
        owners = np.searchsorted(self._offsets, indices, side="right") - 1
        return [(self.sources[o], int(index - self._offsets[o])) for o, index in zip(owners, indices, strict=True)]

    def passes(self, steps: int) -> list[float]:
        epochs, batches = divmod(steps, self.steps_per_epoch)
        return [epochs + batches * self.batch_size / int(self._offsets[-1])] * len(self.sources)

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.sources)])
