"""Predicting the next token: pretraining and chat tuning."""

import numpy as np

from glotta.data import NO_LOSS, Example, Segment, Unit
from glotta.objectives.base import Defaults, Objective, RandomKey


class Causal(Objective):
    name = "causal"
    defaults = Defaults(scratch_optimizer="muon")
    has_perplexity = True
    has_bits_per_byte = True

    def units(self, example: Example, key: RandomKey) -> list[Unit]:
        return [(shifted(segment),) for segment in example.segments if segment.targets]


def shifted(segment: Segment) -> Segment:
    """The segment with each label moved to the position that predicts it, and cut after the last such position."""
    last_target = np.flatnonzero(segment.labels != NO_LOSS)[-1]
    return Segment(segment.tokens[:last_target], segment.labels[1 : last_target + 1])
