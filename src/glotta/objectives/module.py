"""A model and its objective as one module, which a parallel strategy can wrap whole."""

import numpy as np
import torch
from torch import Tensor, nn

from glotta.data import NO_LOSS, MicroBatch, Segment
from glotta.fastpath import Scorer
from glotta.objectives.base import Objective


class LossModule(nn.Module):
    def __init__(self, scorer: Scorer, objective: Objective) -> None:
        super().__init__()
        self.scorer, self.objective = scorer, objective

    def forward(self, units: MicroBatch, *, each_token: bool = False) -> Tensor:
        """The summed loss and then each of the objective's metrics, or with `each_token` each target's loss."""
        objective = self.objective
        if not units:  # another process has work, and sharding needs all of them in every pass
            filler = Segment(np.zeros(2, np.int64), np.array([NO_LOSS, 0]))
            zero = 0 * self.scorer([filler] * (1 if each_token else objective.segments_per_unit), summed=True)
            return zero.repeat(1 + len(objective.metrics))
        if each_token:
            return self.scorer([segment for unit in units for segment in unit], summed=False)
        loss = objective.loss(units, self.scorer)
        return torch.stack([loss.total, *(loss.metrics[name].detach().to(loss.total) for name in objective.metrics)])
