"""Prefix sharing: packing segments into one row, in which a prefix that several have in common is stored once."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from glotta.data.example import Segment

_SHORTEST = 4  # documents begin with the same token or two by chance, which would not repay gathering their keys


@dataclass(frozen=True)
class Row:
    tokens: np.ndarray
    positions: np.ndarray
    own_lengths: tuple[int, ...]  # in the row's order: how many tokens each segment adds to it
    order: Sequence[int]  # the segments, in the row's order
    places: list[np.ndarray]  # for each segment, in the order given: where in the row its tokens lie


def lay_out(segments: Sequence[Segment], *, share: bool) -> Row:
    """Pack segments into one row. With `share`, common prefixes are stored once.

    Once sorted, a segment has its longest common prefix with its neighbour, so the row is a whole trie.
    """
    order: Sequence[int] = sorted(range(len(segments)), key=lambda index: sort_key(segments[index])) if share else []
    shared = shared_lengths([segments[index] for index in order])
    if not any(shared):
        order, shared = range(len(segments)), [0] * len(segments)
    tokens, positions, places, end = [], [], {}, 0
    previous = np.arange(0)
    for index, start in zip(order, shared, strict=True):
        own = np.arange(start, len(segments[index]))
        tokens.append(segments[index].tokens[start:])
        positions.append(own)
        places[index] = previous = np.concatenate([previous[:start], end - start + own])
        end += len(own)
    in_given_order = [places[index] for index in range(len(segments))]
    return Row(np.concatenate(tokens), np.concatenate(positions), tuple(map(len, tokens)), order, in_given_order)


def sort_key(segment: Segment) -> bytes:
    """A key that sorts segments with a common prefix next to each other."""
    return segment.tokens.astype(np.int64, copy=False).tobytes()


def shared_lengths(segments: Sequence[Segment]) -> list[int]:
    """The length of the prefix that each segment shares with the one before it."""
    return [0, *(shared_length(first, second) for first, second in pairwise(segments))][: len(segments)]


def shared_length(first: Segment, second: Segment) -> int:
    """The length of the common prefix, or 0 if it is too short to share. `second` keeps at least one own token."""
    most = min(len(first), len(second) - 1)
    differing = np.flatnonzero(first.tokens[:most] != second.tokens[:most])
    length = int(differing[0]) if len(differing) else most
    return length if length >= _SHORTEST else 0


def distinct_tokens(segments: Sequence[Segment]) -> int:
    """The length of the segments' packed row, in which shared prefixes count once."""
    return sum(map(len, segments)) - sum(shared_lengths(sorted(segments, key=sort_key)))
