"""Model FLOP utilization: the share of the devices' matrix-multiply peak that goes into the loss and its gradient."""

from typing import NamedTuple

from glotta.data import Share
from glotta.hardware import DTYPES, peak_flops
from glotta.planning import Plan, costs_of, load_of, step_operations


class Work(NamedTuple):
    operations: float
    seconds: float


class Utilization:
    """A shared prefix counts once, and what activation checkpointing computes again does not count."""

    def __init__(self, plan: Plan, *, shares_prefixes: bool) -> None:
        self._train, self._anatomy, self._shared = plan.recipe.train, costs_of(plan.skeleton), shares_prefixes
        self._world = plan.world
        (self.peak,) = plan.world.total(peak_flops(plan.world.device, DTYPES[self._train.precision]))
        self.last = self.total = Work(0.0, 0.0)

    def note_step(self, share: Share, seconds: float) -> None:
        operations = step_operations(self._anatomy, load_of(share.examples, self._train, shared=self._shared))
        self.last = Work(operations if share.slots is None else self._world.total(operations)[0], seconds)
        self.total = Work(self.total.operations + self.last.operations, self.total.seconds + seconds)

    def of(self, work: Work) -> float:
        return work.operations / work.seconds / self.peak
