"""The loss on held-out data, over all of it and for each source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from glotta.console import Progress
from glotta.data import NO_LOSS, Examples
from glotta.parallel import Strategy
from glotta.tokenizer import Encoder

_EXAMPLES_AT_ONCE = 256


@dataclass(frozen=True)
class Score:
    nats: float = 0.0
    weight: int = 0  # target tokens, or pairs
    bytes: int = 0  # of the text that those stand for

    def __add__(self, other: "Score") -> "Score":
        return Score(self.nats + other.nats, self.weight + other.weight, self.bytes + other.bytes)

    @property
    def loss(self) -> float:
        return self.nats / self.weight if self.weight else math.nan

    @property
    def perplexity(self) -> float:
        return math.inf if self.loss > 700 else math.exp(self.loss)

    @property
    def bits_per_byte(self) -> float:
        return self.nats / math.log(2) / self.bytes if self.bytes else math.nan


def score_sources(strategy: Strategy, sources: Sequence[Examples], encoder: Encoder, seed: int) -> dict[str, Score]:
    objective, scores, done = strategy.objective, {source.name: Score() for source in sources}, 0
    with Progress("Validating", total := sum(map(len, sources))) as progress:
        for source in sources:
            for start in range(0, len(source), _EXAMPLES_AT_ONCE):
                indices = range(start, min(start + _EXAMPLES_AT_ONCE, len(source)))
                units = [unit for index in indices for unit in objective.units(source[index], (seed, 0, index))]
                micro_batches, nats = strategy.micro_batches(units), 0.0
                for number, micro_batch in enumerate(micro_batches, start=1):
                    nats += float(strategy.score(micro_batch))
                    reached = done + len(indices) * number // len(micro_batches)
                    progress.update(reached, f"{reached:,}/{total:,} examples")
                targets = (np.extract(part.labels != NO_LOSS, part.labels) for unit in units for part in unit)
                size = sum(map(encoder.count_bytes, targets)) if objective.counts == "text" else 0
                scores[source.name] += Score(strategy.world.total(nats)[0], objective.weight(units), size)
                done += len(indices)
    return scores
