"""One update."""

import math
from dataclasses import dataclass

import torch

from glotta.console import log
from glotta.data.example import Example
from glotta.data.microbatches import divide
from glotta.data.shuffle import random_words
from glotta.errors import GlottaError
from glotta.parallel.strategy import Strategy
from glotta.recipe import Recipe, decided
from glotta.training.loss_scale import LossScale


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
    recipe: Recipe
    loss_scale: LossScale | None  # fp16 only

    def accumulate_gradients(self, batch: list[Example], step: int) -> float:
        """Leaves the gradient of the whole batch's mean loss, however the batch is cut, and returns that loss."""
        objective, seed = self.strategy.objective, self.recipe.seed
        units = [unit for slot, example in enumerate(batch) for unit in objective.units(example, (seed, step, slot))]
        weight = max(1, objective.weight(units))
        budget, padded = decided(self.recipe.train.micro_batch_tokens), objective.scorer.path.layout != "packed"
        (micro_batches,) = divide(units, budget, 1, padded=padded)
        losses = []
        for index, micro_batch in enumerate(micro_batches):
            torch.manual_seed(int(random_words(1, seed, step, 0, index)[0]))  # dropout needs no saved state
            is_last = index == len(micro_batches) - 1
            losses.append(self.strategy.backward(micro_batch, self._scale / weight, is_last=is_last))
        return float(torch.stack(losses).sum()) / weight

    def update(self, step: int, loss: float, learning_rate: float) -> Update:
        scale, clip = self._scale, self.recipe.train.clip_norm
        if not math.isfinite(loss):
            raise Diverged(f"The loss at step {step} is {loss}")
        norm = self.strategy.gradient_norm() / scale
        if math.isfinite(norm):
            self.strategy.update(learning_rate, min(1.0, clip / (norm + 1e-6) if clip else 1.0) / scale)
            if self.loss_scale:
                self.loss_scale.note_good_step()
            return Update(loss, norm, learning_rate)
        if not (self.loss_scale and self.loss_scale.lower()):
            raise Diverged(f"The gradient at step {step} is not finite")
        self.strategy.discard_gradients()
        log.warning("Step %d is skipped: its gradient overflowed fp16. The loss scale is now %g.", step, self._scale)
        return Update(loss, norm, 0.0, skipped=True)

    @property
    def _scale(self) -> float:
        return self.loss_scale.scale if self.loss_scale else 1.0
