"""One update."""

import math
from dataclasses import dataclass

import torch

from glotta.console import log
from glotta.data import Example, random_words
from glotta.errors import GlottaError
from glotta.optim import LossScale
from glotta.parallel import Rescaling, Strategy


class Diverged(GlottaError):
    pass


@dataclass(frozen=True)
class Update:
    loss: float
    grad_norm: float
    learning_rate: float
    skipped: bool = False


@dataclass(frozen=True)
class Stepper:
    strategy: Strategy
    seed: int
    loss_scale: LossScale | None = None  # fp16 only

    def accumulate_gradients(self, batch: list[Example], step: int, slots: list[int] | None = None) -> float:
        """Leaves the gradient of the whole batch's mean loss, however the batch is cut, and returns that loss.

        With `slots`, `batch` holds only the examples in those, and the other processes have the rest.
        """
        objective, world, are_own = self.strategy.objective, self.strategy.world, slots is not None
        examples = zip(slots or range(len(batch)), batch, strict=True)
        units = [unit for slot, example in examples for unit in objective.units(example, (self.seed, step, slot))]
        weight = max(1, world.total(objective.weight(units))[0] if are_own else objective.weight(units))
        micro_batches, losses = self.strategy.micro_batches(units, are_own=are_own), []
        for index, micro_batch in enumerate(micro_batches):
            torch.manual_seed(int(random_words(1, self.seed, step, world.rank, index)[0]))  # dropout saves no state
            is_last = index == len(micro_batches) - 1
            losses.append(self.strategy.backward(micro_batch, self._scale / weight, is_last=is_last))
        return world.total(float(torch.stack(losses).sum()))[0] / weight

    def update(self, step: int, loss: float, learning_rate: float) -> Update:
        if not math.isfinite(loss):
            raise Diverged(f"The loss at step {step} is {loss}")
        norm = self.strategy.update(learning_rate, Rescaling(self._scale, self.strategy.train.clip_norm))
        if math.isfinite(norm):
            if self.loss_scale:
                self.loss_scale.note_good_step()
            return Update(loss, norm, learning_rate)
        if not (self.loss_scale and self.loss_scale.lower()):
            raise Diverged(f"The gradient at step {step} is not finite")
        log.warning("Step %d is skipped: its gradient overflowed fp16. The loss scale is now %g.", step, self._scale)
        return Update(loss, norm, 0.0, skipped=True)

    @property
    def _scale(self) -> float:
        return self.loss_scale.scale if self.loss_scale else 1.0
