"""Cutting a batch into micro-batches by a budget of tokens, and dividing those among processes."""

import heapq
import math
from collections.abc import Sequence

from glotta.data.example import Segment

Unit = tuple[Segment, ...]  # segments whose loss is computed together, so that they cannot be parted
MicroBatch = list[Unit]

_LEAST_FILL = 0.75  # of a padded row


def divide(units: Sequence[Unit], budget: int, processes: int, *, padded: bool) -> list[list[MicroBatch]]:
    """The micro-batches of each process. All get equally many, so some may be empty.

    A unit that is larger than the budget gets a micro-batch to itself.
    """
    longest_first = sorted(units, key=_tokens, reverse=True)
    if padded:
        shares = [_padded(longest_first[rank::processes], budget) for rank in range(processes)]
    else:
        bins = _packed(longest_first, budget, processes)
        shares = [bins[rank::processes] for rank in range(processes)]
    count = max(1, *map(len, shares))
    return [share + [[] for _ in range(count - len(share))] for share in shares]


def _packed(longest_first: list[Unit], budget: int, processes: int) -> list[MicroBatch]:
    """As few bins as will do, evenly filled: a small last one would run slowly, and keep other processes waiting."""
    sizes = [min(_tokens(unit), budget) for unit in longest_first]
    rounds = max(1, math.ceil(sum(sizes) / budget / processes))
    while True:
        bins: list[MicroBatch] = [[] for _ in range(rounds * processes)]
        loads = [(0, index) for index in range(len(bins))]
        for unit, size in zip(longest_first, sizes, strict=True):
            load, index = loads[0]
            bins[index].append(unit)
            heapq.heapreplace(loads, (load + size, index))
        if max(loads)[0] <= budget:
            return [filled for filled in bins if filled]
        rounds += 1 + rounds // 32


def _padded(longest_first: list[Unit], budget: int) -> list[MicroBatch]:
    batches: list[MicroBatch] = []
    for unit in longest_first:
        rows = [len(segment) for other in (*batches[-1], unit) for segment in other] if batches else []
        if rows and max(rows) * len(rows) <= budget and _tokens(unit) >= _LEAST_FILL * _tokens(batches[-1][0]):
            batches[-1].append(unit)
        else:
            batches.append([unit])
    return batches


def _tokens(unit: Unit) -> int:
    return sum(map(len, unit))
