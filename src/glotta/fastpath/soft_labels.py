"""The labels of a micro-batch in which some segments have a teacher."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from glotta.data import NO_LOSS, Segment
from glotta.kernels import SoftLabels


def soft_labels_of(segments: Sequence[Segment], send: Callable[..., Tensor]) -> SoftLabels | None:
    """None if no segment is taught. Otherwise an ordinary label is one that is certain, so one kernel serves all."""
    if not (taught := [segment.taught for segment in segments if segment.taught]):
        return None
    width, vocabulary = taught[0].prediction.ids.shape[1], max(each.vocabulary for each in taught)
    ids, probabilities = zip(*(_rows(segment, width) for segment in segments), strict=True)
    wanted = send(np.concatenate(probabilities), torch.float32)
    return SoftLabels(send(np.concatenate(ids)), wanted[:, :-1], wanted[:, -1], vocabulary)


def _rows(segment: Segment, width: int) -> tuple[np.ndarray, np.ndarray]:
    """The ids of each target, and their probabilities with that of the rest."""
    if taught := segment.taught:
        probabilities = np.exp(taught.prediction.log_probs.astype(np.float32))
        return taught.prediction.ids, probabilities * (taught.weight / probabilities.sum(1, keepdims=True))
    labels = segment.labels[segment.labels != NO_LOSS, None]
    fillers = np.arange(width - 1)
    return np.hstack([labels, fillers + (fillers >= labels)]), np.eye(1, width + 1, dtype=np.float32).repeat(
        len(labels), 0
    )
