"""A summed loss, and the means that follow from it."""

import math
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Totals:
    """Sums of loss and metrics over some examples, which can be added together."""

    nats: float = 0.0
    weight: int = 0  # what the loss is a mean over: target tokens, or pairs
    bytes: int = 0  # of the text that those stand for
    metric_sums: dict[str, float] = field(default_factory=dict)

    def __add__(self, other: "Totals") -> "Totals":
        ours, theirs = self.metric_sums, other.metric_sums
        sums = {name: ours.get(name, 0) + theirs.get(name, 0) for name in ours | theirs}
        return Totals(self.nats + other.nats, self.weight + other.weight, self.bytes + other.bytes, sums)

    @property
    def loss(self) -> float:
        return self._mean(self.nats)

    @property
    def metrics(self) -> dict[str, float]:
        return {name: self._mean(total) for name, total in self.metric_sums.items()}

    @property
    def perplexity(self) -> float:
        return perplexity_of(self.loss)

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes if self.bytes else math.nan

    def _mean(self, total: float) -> float:
        return total / self.weight if self.weight else math.nan


def perplexity_of(loss: float) -> float:
    return math.inf if loss > 700 else math.exp(loss)
