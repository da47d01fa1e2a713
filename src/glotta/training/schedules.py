"""The learning rate of each step."""

import math
from collections.abc import Callable

from glotta.recipe import Train, decided

# From the share of the decay that has passed, to the share of the rate that is left.
_DECAYS: dict[str, Callable[[float], float]] = {
    "constant": lambda passed: 1.0,
    "cosine": lambda passed: (1 + math.cos(math.pi * passed)) / 2,
}


def learning_rate(train: Train, step: int, steps: int) -> float:
    """Steps count from 1. Neither the first nor the last is wasted on a rate of zero."""
    peak, floor, warmup = decided(train.learning_rate), train.min_learning_rate, decided(train.warmup_steps)
    if step <= warmup:
        return peak * step / warmup
    return floor + (peak - floor) * _DECAYS[train.schedule]((step - 1 - warmup) / (steps - warmup))
