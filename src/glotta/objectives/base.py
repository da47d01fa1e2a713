"""What every objective has in common."""

from collections.abc import Sequence
from typing import Literal

import numpy as np
from torch import Tensor, nn

from glotta.data import NO_LOSS, Example, MicroBatch, Segment, Unit
from glotta.fastpath import Scorer


class Objective(nn.Module):
    """One module from tokens to a summed loss, which a strategy can wrap whole. By default, a loss for each token."""

    # What the loss is a mean over. Only for "text" is it the likelihood of the text, which has bits per byte.
    counts: Literal["text", "masks", "pairs"] = "text"

    def __init__(self, scorer: Scorer) -> None:
        super().__init__()
        self.scorer = scorer

    def units(self, example: Example, key: Sequence[int]) -> list[Unit]:
        """The example as the scorer takes it. Any randomness comes from `key`."""
        raise NotImplementedError

    def weight(self, units: Sequence[Unit]) -> int:
        """What the summed loss of `units` is divided by."""
        return sum(segment.targets for unit in units for segment in unit)

    def loss(self, units: MicroBatch) -> Tensor:
        return self.scorer([segment for unit in units for segment in unit], summed=True)

    def forward(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        if not units:  # another process has work, and sharding needs all of them in every pass
            filler = Segment(np.zeros(2, np.int64), np.array([NO_LOSS, 0]))
            return 0 * self.scorer([filler] * (2 if self.counts == "pairs" and not each_token else 1), summed=True)
        if each_token:
            return self.scorer([segment for unit in units for segment in unit], summed=False)
        return self.loss(units)
