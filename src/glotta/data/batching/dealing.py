"""The part of a step's batch that one process reads."""

import heapq
from collections import Counter
from dataclasses import dataclass

from glotta.data.batching.order import Order
from glotta.data.example import Example

_LEAST_DEALT = 4  # examples for each process. Fewer would leave their work uneven, and cost little to read whole.


@dataclass(frozen=True)
class Share:
    examples: list[Example]
    slots: list[int] | None  # their places in the batch, or None if every process has read all of it
    source_tokens: Counter[str]  # of the whole batch


def share_at(order: Order, step: int, rank: int, processes: int) -> Share:
    """The examples of a step's batch that process `rank` reads.

    A large batch is divided among the processes by example length, so a process's work does not grow with the cluster.
    Every process reads all of a small one.
    """
    slots, source_tokens = order.slots_at(step), Counter[str]()
    sizes = [source.tokens_of(index) for source, index in slots]
    for (source, _), size in zip(slots, sizes, strict=True):
        source_tokens[source.name] += size
    if processes == 1 or len(slots) < _LEAST_DEALT * processes:
        return Share([source[index] for source, index in slots], None, source_tokens)
    own = _dealt(sizes, processes)[rank]
    return Share([source[index] for source, index in map(slots.__getitem__, own)], own, source_tokens)


def _dealt(sizes: list[int], processes: int) -> list[list[int]]:
    """The indices into `sizes` that each process gets: longest first, each to the process with the fewest tokens."""
    hands: list[list[int]] = [[] for _ in range(processes)]
    loads = [(0, rank) for rank in range(processes)]
    for slot in sorted(range(len(sizes)), key=lambda slot: -sizes[slot]):
        load, rank = loads[0]
        hands[rank].append(slot)
        heapq.heapreplace(loads, (load + sizes[slot], rank))
    return hands
