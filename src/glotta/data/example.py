"""What the model learns from."""

from dataclasses import dataclass

import numpy as np

NO_LOSS = -100


@dataclass(frozen=True)
class Segment:
    """Tokens that attend to each other and to nothing else: a conversation, or one document's part of a window."""

    tokens: np.ndarray
    labels: np.ndarray

    def __len__(self) -> int:
        return len(self.tokens)

    @property
    def targets(self) -> int:
        return int(np.count_nonzero(self.labels != NO_LOSS))


@dataclass(frozen=True)
class Example:
    """One slot of a batch. Labels are unshifted: a target's label is the token itself."""

    source: str
    segments: tuple[Segment, ...]

    @property
    def tokens(self) -> int:
        return sum(map(len, self.segments))


def labelled(tokens: np.ndarray, is_target: np.ndarray | bool = True) -> Segment:
    tokens = tokens.astype(np.int64)
    labels = np.where(is_target, tokens, NO_LOSS)
    labels[0] = NO_LOSS  # nothing comes before it to predict it from
    return Segment(tokens, labels)
