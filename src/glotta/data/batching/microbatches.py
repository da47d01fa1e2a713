"""Cutting a batch into micro-batches by a budget of tokens, and dividing those among processes."""

import bisect
import heapq
import math
from collections.abc import Sequence
from itertools import pairwise

from glotta.data.batching.prefixes import distinct_tokens, shared_length, sort_key
from glotta.data.example import Segment

Unit = tuple[Segment, ...]  # segments whose loss is computed together, so that they cannot be parted
MicroBatch = list[Unit]

_LEAST_FILL = 0.75  # of a padded row
SHARED_TOKEN_COST = 1 / 16  # each segment attends to a copy of the keys and values that it shares


def divide(
    units: Sequence[Unit], budget: int, processes: int, *, padded: bool, shared: bool = False
) -> list[list[MicroBatch]]:
    """The micro-batches of each process. All get equally many, so some may be empty.

    A unit that is larger than the budget gets a micro-batch to itself. With `shared`, a prefix counts once.
    """
    longest_first = sorted(units, key=_tokens, reverse=True)
    if padded:
        shares = [_padded(longest_first[rank::processes], budget) for rank in range(processes)]
    else:
        bins = _packed(longest_first, budget, processes)
        if shared and distinct_tokens(_segments(units)) < sum(map(_tokens, units)):
            bins = min(_kept_with_kin(units, budget, processes), bins, key=lambda each: _duration(each, processes))
        shares = [bins[rank::processes] for rank in range(processes)]
    count = max(1, *map(len, shares))
    return [share + [[] for _ in range(count - len(share))] for share in shares]


def _packed(longest_first: list[Unit], budget: int, processes: int) -> list[MicroBatch]:
    """Pack units into as few micro-batches as fit the budget, evenly filled.

    A small last one would run slowly, and keep other processes waiting.
    """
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


def _kept_with_kin(units: Sequence[Unit], budget: int, processes: int) -> list[MicroBatch]:
    """Pack units so that those with a common prefix share a micro-batch.

    Sorting makes them neighbours. The sorted list is then cut into as few and as even runs as fit the budget.
    """
    ordered = sorted(units, key=lambda unit: sort_key(unit[0]))
    alone = [distinct_tokens(unit) + SHARED_TOKEN_COST * (_tokens(unit) - distinct_tokens(unit)) for unit in ordered]
    saved = [0, *((1 - SHARED_TOKEN_COST) * shared_length(a[0], b[0]) for a, b in pairwise(ordered))]

    def cut(most: int) -> list[MicroBatch]:
        runs: list[MicroBatch] = []
        load = math.inf
        for unit, cost, saving in zip(ordered, alone, saved, strict=True):
            if (load := load + cost - saving) > most:
                runs.append([])
                load = cost
            runs[-1].append(unit)
        return runs

    count = processes * math.ceil(len(cut(budget)) / processes)
    return cut(bisect.bisect_left(range(budget), True, key=lambda most: len(cut(most)) <= count))


def _duration(bins: list[MicroBatch], processes: int) -> int:
    """The step's estimated time, in tokens, if every round of micro-batches waits for its largest."""
    loads = [distinct_tokens(_segments(units)) for units in bins]
    return sum(max(loads[first : first + processes]) for first in range(0, len(loads), processes))


def _padded(longest_first: list[Unit], budget: int) -> list[MicroBatch]:
    """Group units of similar length into micro-batches that fit the budget after padding."""
    batches: list[MicroBatch] = []
    for unit in longest_first:
        rows = [len(segment) for other in (*batches[-1], unit) for segment in other] if batches else []
        if rows and max(rows) * len(rows) <= budget and _tokens(unit) >= _LEAST_FILL * _tokens(batches[-1][0]):
            batches[-1].append(unit)
        else:
            batches.append([unit])
    return batches


def _segments(units: Sequence[Unit]) -> list[Segment]:
    return [segment for unit in units for segment in unit]


def _tokens(unit: Unit) -> int:
    return sum(map(len, unit))
