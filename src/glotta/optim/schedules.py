"""The learning rate of each step."""

import math
from dataclasses import dataclass

_WSD_DECAY_SHARE = 0.2


@dataclass(frozen=True)
class Schedule:
    """A linear warm-up to `peak`, and then a decay towards `floor`."""

    kind: str  # as `train.schedule` gives it
    peak: float
    steps: int
    warmup_steps: int
    floor: float = 0.0
    cycles: int = 1

    def rate_at(self, step: int) -> float:
        """The rate of a step, counted from 1. Neither the first nor the last is wasted on a rate of zero."""
        warmup = self.warmup_steps
        if step <= warmup:
            return self.peak * step / warmup
        done, length = step - 1 - warmup, self.steps - warmup
        match self.kind:
            case "cosine" | "cosine_restarts":
                left = (1 + math.cos(math.pi * (done * self.cycles % length) / length)) / 2
            case "linear":
                left = 1 - done / length
            case "wsd":
                left = min(1, (1 - done / length) / _WSD_DECAY_SHARE)
            case "inverse_sqrt":
                left = math.sqrt(max(warmup, 1) / (max(warmup, 1) + done))
            case _:
                left = 1
        return self.floor + (self.peak - self.floor) * left
