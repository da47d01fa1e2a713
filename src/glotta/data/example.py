"""Training examples: segments of token ids with their labels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import xxhash

NO_LOSS = -100  # the label of a token that is not a target


class Prediction(NamedTuple):
    """What a teacher expects at each target of a segment."""

    ids: np.ndarray  # of its likeliest tokens
    log_probs: np.ndarray  # theirs, and last that of all others together


class Taught(NamedTuple):
    prediction: Prediction
    weight: float  # of each target's loss
    vocabulary: int  # the teacher's size


@dataclass(frozen=True)
class Segment:
    """Tokens that attend to each other and to nothing else: a conversation, or one document's part of a window."""

    tokens: np.ndarray
    labels: np.ndarray
    taught: Taught | None = None  # which then stands in for the labels' values

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def targets(self) -> int:
        return int(np.count_nonzero(self.labels != NO_LOSS))

    @property
    def key(self) -> int:
        """A hash of its tokens and labels. Stored files go by it."""
        return xxhash.xxh3_64_intdigest(self.tokens.tobytes() + self.labels.tobytes()) >> 1


@dataclass(frozen=True)
class Example:
    """One item of a batch. Labels are unshifted: a target's label is the token itself."""

    source: str
    segments: tuple[Segment, ...]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.segments))


def labelled(tokens: np.ndarray, is_target: np.ndarray | bool = True) -> Segment:
    """A segment whose labels are its tokens where `is_target`, and `NO_LOSS` elsewhere and at the first token."""
    tokens = tokens.astype(np.int64)
    labels = np.where(is_target, tokens, NO_LOSS)
    labels[0] = NO_LOSS  # nothing comes before it to predict it from
    return Segment(tokens, labels)
