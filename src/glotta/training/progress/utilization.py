"""Model FLOP utilization: the share of the devices' matrix-multiply peak that goes into the loss and its gradient."""

from typing import NamedTuple

import torch

from glotta.data import Share
from glotta.hardware import peak_flops
from glotta.planning import ModelCosts, load_of, step_operations
from glotta.training.step import Stepper


class Work(NamedTuple):
    operations: float
    seconds: float


class Utilization:
    """Counts each step's operations. A shared prefix counts once, and recomputed activations do not count."""

    def __init__(self, stepper: Stepper, costs: ModelCosts, dtype: torch.dtype) -> None:
        self._stepper, self._costs = stepper, costs
        (self.peak,) = stepper.world.total(peak_flops(stepper.world.device, dtype))
        self.last = self.total = Work(0.0, 0.0)

    def note_step(self, share: Share, step: int, seconds: float) -> None:
        stepper = self._stepper
        units = stepper.objective.batch_units(share.examples, stepper.seed, step, share.slots)
        operations = step_operations(self._costs, load_of(units, shared=stepper.scorer.path.shares_prefixes))
        self.last = Work(operations if share.slots is None else stepper.world.total(operations)[0], seconds)
        self.total = Work(self.total.operations + self.last.operations, self.total.seconds + seconds)

    def of(self, work: Work) -> float:
        """The share of the peak rate that `work` reached."""
        return work.operations / work.seconds / self.peak
