"""Predicting the next token: pretraining and chat tuning."""

from collections.abc import Sequence

import numpy as np

from glotta.data import NO_LOSS, Example, Segment, Unit
from glotta.objectives.base import Objective


class Causal(Objective):
    def units(self, example: Example, key: Sequence[int]) -> list[Unit]:
        return [(shifted(segment),) for segment in example.segments if segment.targets]


def shifted(segment: Segment) -> Segment:
    """Each label moved to the position that predicts it. Nothing after the last of those reaches the loss."""
    last_target = np.flatnonzero(segment.labels != NO_LOSS)[-1]
    return Segment(segment.tokens[:last_target], segment.labels[1 : last_target + 1])
