"""The learning rate of each step."""

import math

from glotta.recipe import Train, decided

_WSD_DECAY_SHARE = 0.2


def learning_rate(train: Train, step: int, steps: int) -> float:
    """Steps count from 1. Neither the first nor the last is wasted on a rate of zero."""
    peak, floor, warmup = decided(train.learning_rate), train.min_learning_rate, decided(train.warmup_steps)
    if step <= warmup:
        return peak * step / warmup
    done, length = step - 1 - warmup, steps - warmup
    match train.schedule:
        case "cosine" | "cosine_restarts":
            left = (1 + math.cos(math.pi * (done * (train.cycles or 1) % length) / length)) / 2
        case "linear":
            left = 1 - done / length
        case "wsd":
            left = min(1, (1 - done / length) / _WSD_DECAY_SHARE)
        case "inverse_sqrt":
            left = math.sqrt(max(warmup, 1) / (max(warmup, 1) + done))
        case _:
            left = 1
    return floor + (peak - floor) * left
