"""One optimizer step: the gradient of a batch's mean loss, however the batch is cut, and the update."""

import math
from dataclasses import dataclass

import torch

from glotta.console import log
from glotta.data import Unit, random_words
from glotta.errors import GlottaError
from glotta.evaluation import Totals
from glotta.fastpath import Scorer
from glotta.hardware import World
from glotta.objectives import Objective
from glotta.optim import LossScale
from glotta.parallel import Rescaling, Strategy
from glotta.training.microbatching import MicroBatcher


class Diverged(GlottaError):
    """The loss, the gradient or the weights are no longer finite."""


@dataclass(frozen=True)
class Update:
    grad_norm: float
    learning_rate: float
    skipped: bool = False  # since the gradient overflowed fp16


@dataclass
class Stepper:
    """A model that is set up for training, with the parts that drive it."""

    world: World
    scorer: Scorer
    objective: Objective
    strategy: Strategy
    batcher: MicroBatcher
    seed: int
    clip_norm: float
    loss_scale: LossScale | None  # fp16 only

    def accumulate_gradients(self, units: list[Unit], step: int, *, are_own: bool = False) -> Totals:
        """Leaves the gradient of the whole batch's mean loss on the weights, and returns that loss with its metrics.

        `units` are the whole batch, unless they `are_own`: then the other processes have the rest.
        """
        objective, world = self.objective, self.world
        weight = max(1, round(world.total(objective.weight(units))[0]) if are_own else objective.weight(units))
        micro_batches, sums = self.batcher.cut(units, are_own=are_own), []
        for index, micro_batch in enumerate(micro_batches):
            torch.manual_seed(int(random_words(1, self.seed, step, world.rank, index)[0]))  # dropout saves no state
            is_last = index == len(micro_batches) - 1
            sums.append(self.strategy.backward(micro_batch, self._scale / weight, is_last=is_last))
        nats, *metrics = world.total(*map(float, torch.stack(sums).sum(0)))
        return Totals(nats, weight, metric_sums=dict(zip(objective.metrics, metrics, strict=True)))

    def update(self, step: int, loss: float, learning_rate: float) -> Update:
        """Clips the gradient and steps the optimizer. In fp16, an overflow skips the step and lowers the loss scale."""
        if not math.isfinite(loss):
            raise Diverged(f"The loss at step {step} is {loss}")
        norm = self.strategy.update(learning_rate, Rescaling(self._scale, self.clip_norm))
        if math.isfinite(norm):
            if self.loss_scale:
                self.loss_scale.note_good_step()
            return Update(norm, learning_rate)
        if not (self.loss_scale and self.loss_scale.lower()):
            raise Diverged(f"The gradient at step {step} is not finite")
        log.warning("Step %d is skipped: its gradient overflowed fp16. The loss scale is now %g.", step, self._scale)
        return Update(norm, 0.0, skipped=True)

    @property
    def _scale(self) -> float:
        return self.loss_scale.scale if self.loss_scale else 1.0
