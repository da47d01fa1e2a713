"""Model FLOP utilization: the share of the devices' matrix-multiply peak that goes into the loss and its gradient."""

from typing import NamedTuple

import torch

from glotta.data import Unit
from glotta.hardware import World, peak_flops
from glotta.planning import ModelCosts, load_of, step_operations


class Work(NamedTuple):
    operations: float
    seconds: float


class Utilization:
    """Counts each step's operations. A shared prefix counts once, and recomputed activations do not count."""

    def __init__(self, world: World, costs: ModelCosts, dtype: torch.dtype, *, shares_prefixes: bool) -> None:
        self._world, self._costs, self._shares_prefixes = world, costs, shares_prefixes
        (self.peak,) = world.total(peak_flops(world.device, dtype))
        self.last = self.total = Work(0.0, 0.0)

    def note_step(self, units: list[Unit], seconds: float, *, are_own: bool) -> None:
        operations = step_operations(self._costs, load_of(units, shared=self._shares_prefixes))
        self.last = Work(self._world.total(operations)[0] if are_own else operations, seconds)
        self.total = Work(self.total.operations + self.last.operations, self.total.seconds + seconds)

    def of(self, work: Work) -> float:
        """The share of the peak rate that `work` reached."""
        return work.operations / work.seconds / self.peak
