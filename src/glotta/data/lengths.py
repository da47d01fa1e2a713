"""How long the records of some sources are, before any of them is cut."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from glotta.data.store import Kind, Store

_RECORDS_AT_ONCE = 1 << 20
_MOST_BINS = 14


@dataclass(frozen=True)
class Bin:
    shortest: int
    longest: int
    records: int


@dataclass(frozen=True)
class Lengths:
    """Length statistics for one kind of record, in tokens. A pair is as long as its longer side."""

    kind: Kind
    records: int
    median: int
    percentile_99: int  # as a max_length, it keeps 99% of the records whole
    longest: int
    histogram: list[Bin]


def measure_lengths(stores: Sequence[Store], limit: int) -> list[Lengths]:
    """The length statistics of each kind of record in `stores`. No histogram bin reaches across `limit`."""
    kinds = dict.fromkeys(store.manifest.kind for store in stores)
    return [_measure(kind, (store for store in stores if store.manifest.kind == kind), limit) for kind in kinds]


def _measure(kind: Kind, stores: Iterable[Store], limit: int) -> Lengths:
    # Exact at any size, and small: n tokens make no more than sqrt(2n) different lengths.
    tally: Counter[int] = Counter()
    for store in stores:
        for block in _blocks(store):
            values, counts = np.unique(block, return_counts=True)
            tally.update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
    lengths = sorted(tally)
    up_to = np.cumsum([0, *(tally[length] for length in lengths)])
    total = int(up_to[-1])

    def percentile(percent: int) -> int:
        return lengths[np.searchsorted(up_to, -(-total * percent // 100)) - 1]

    edges = _edges(lengths[0], lengths[-1], limit)
    counts = np.diff(up_to[np.searchsorted(lengths, edges, side="right")]).tolist()
    histogram = [Bin(low + 1, high, count) for (low, high), count in zip(pairwise(edges), counts, strict=True)]
    return Lengths(kind, total, percentile(50), percentile(99), lengths[-1], histogram)


def _blocks(store: Store) -> Iterator[np.ndarray]:
    """The lengths of the store's records, a block at a time."""
    is_text = store.manifest.kind == "text"
    column = store.ends if is_text else store.column("full_lengths")
    for start in range(0, len(column), _RECORDS_AT_ONCE):
        block = column[start : start + _RECORDS_AT_ONCE]
        yield np.diff(block, prepend=column[start - 1] if start else 0) if is_text else block


def _edges(shortest: int, longest: int, limit: int) -> list[int]:
    """Histogram bin edges: round numbers in geometric steps, as fine as fit a screen. A bin includes its top edge."""
    for quarters in ((4, 5, 6, 7), (4, 6), (4,)):
        marks = {limit, *((quarter << power) // 4 for power in range(3, 63) for quarter in quarters)}
        first = max((mark for mark in marks if mark < shortest), default=0)
        last = min(mark for mark in marks if mark >= longest)
        edges = [first, *sorted(mark for mark in marks if first < mark <= last)]
        if len(edges) <= _MOST_BINS + 1:
            break
    return edges
