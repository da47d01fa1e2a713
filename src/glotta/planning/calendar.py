"""How many steps a run has, and which of them end an epoch or are followed by a validation."""

import math
from dataclasses import dataclass

from glotta.data import Order
from glotta.recipe import Train


@dataclass(frozen=True)
class Calendar:
    """A run's number of steps, and when it validates."""

    steps: int
    steps_per_epoch: float
    eval_every: int  # 0 for never
    validates_each_epoch: bool

    @classmethod
    def of(cls, train: Train, order: Order, steps: int | None = None) -> "Calendar":
        """Without `steps`, the length comes from the recipe's steps, tokens or epochs, or else is one epoch."""
        exact = train.tokens / order.tokens_per_step if train.tokens else (train.epochs or 1) * order.steps_per_epoch
        steps = steps or train.steps or max(1, math.ceil(round(exact, 6)))
        each_epoch = train.eval_every_epoch and not (train.steps or train.tokens)
        return cls(steps, order.steps_per_epoch, train.eval_every, each_epoch)

    def ends_epoch(self, step: int) -> bool:
        return math.floor(step / self.steps_per_epoch) > math.floor((step - 1) / self.steps_per_epoch)

    def validates_at(self, step: int) -> bool:
        is_regular = self.eval_every > 0 and step % self.eval_every == 0
        return is_regular or step == self.steps or (self.validates_each_epoch and self.ends_epoch(step))

    @property
    def validations(self) -> float:
        """About how many validations the run has, with that of step 0. Two that fall on one step count twice."""
        regular = (self.steps - 1) // self.eval_every if self.eval_every else 0
        at_epochs = (self.steps - 1) // self.steps_per_epoch if self.validates_each_epoch else 0
        return 1 + min(self.steps, regular + at_epochs + 1)
