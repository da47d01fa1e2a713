"""A store, or a part of it, as numbered examples."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from glotta.data.example import Example, labelled
from glotta.data.store import Store


class Examples(Protocol):
    """An indexable data set over one source's store, with its token counts."""

    @property
    def name(self) -> str: ...

    @property
    def store(self) -> Store: ...

    @property
    def tokens(self) -> int: ...

    @property
    def target_tokens(self) -> int: ...

    @property
    def longest(self) -> int: ...

    def __len__(self) -> int: ...

    def __getitem__(self, index: int) -> Example: ...

    def tokens_of(self, index: int) -> int:
        """The number of tokens in one example, without reading it."""


@dataclass(frozen=True)
class Conversations:
    """The chosen sequences of a store: one to an example, or for pairs two."""

    name: str
    store: Store
    chosen: np.ndarray

    def __len__(self) -> int:
        return len(self.chosen) // self._width

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < len(self):
            raise IndexError(index)
        sequences, ends = self.chosen[index * self._width : (index + 1) * self._width], self.store.ends
        spans = [slice(ends[sequence - 1] if sequence else 0, ends[sequence]) for sequence in sequences]
        return Example(
            self.name, tuple(labelled(self.store.tokens[span], self.store.is_target[span]) for span in spans)
        )

    def tokens_of(self, index: int) -> int:
        return int(self.lengths[index * self._width : (index + 1) * self._width].sum())

    @property
    def _width(self) -> int:
        return 2 if self.store.manifest.kind == "pairs" else 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.store.ends, prepend=0)[self.chosen]

    @cached_property
    def tokens(self) -> int:
        return int(self.lengths.sum())

    @property
    def longest(self) -> int:
        return int(self.lengths.reshape(-1, self._width).sum(1).max())

    @property
    def target_tokens(self) -> int:
        return int(self.store.column("target_counts")[self.chosen].sum(dtype=np.int64))


@dataclass(frozen=True)
class Windows:
    """Spans of a text store, laid end to end and cut into windows of `length` tokens."""

    name: str
    store: Store
    starts: np.ndarray
    stops: np.ndarray
    length: int

    def __len__(self) -> int:
        return -(-self.tokens // self.length)

    def __getitem__(self, index: int) -> Example:
        if not 0 <= index < len(self):
            raise IndexError(index)
        start, stop = self._edge(index), self._edge(index + 1)
        parts: list[np.ndarray] = []
        span = int(np.searchsorted(self._offsets, start, side="right")) - 1
        while start < stop:
            first = self.starts[span] + start - self._offsets[span]
            last = min(self.stops[span], first + stop - start)
            inside = slice(*np.searchsorted(self.store.ends, [first + 1, last]))
            parts += np.split(self.store.tokens[first:last], self.store.ends[inside] - first)
            start, span = start + last - first, span + 1
        return Example(self.name, tuple(map(labelled, parts)))

    def tokens_of(self, index: int) -> int:
        return self._edge(index + 1) - self._edge(index)

    @cached_property
    def tokens(self) -> int:
        return int(self._offsets[-1])

    @property
    def longest(self) -> int:
        return min(self.length, self.tokens)

    @property
    def target_tokens(self) -> int:
        """The number of targets: every token but the first of each segment."""
        last_edge, restarts = self._edge(len(self) - 1), 0
        for cuts in self._cuts():
            on_an_edge = ((cuts % self.length == 0) & (cuts < last_edge)) | (cuts == last_edge)
            restarts += int(np.count_nonzero(~on_an_edge))
        return self.tokens - len(self) - restarts

    def _cuts(self) -> Iterator[np.ndarray]:
        """The offsets at which spans and documents start, a million at a time."""
        yield self._offsets[:-1]
        for at in range(0, len(self.store.ends), 1 << 20):
            ends = self.store.ends[at : at + (1 << 20)]
            span = np.searchsorted(self.starts, ends, side="left") - 1
            yield (ends - self.starts[span] + self._offsets[span])[(span >= 0) & (ends < self.stops[span])]

    @cached_property
    def _offsets(self) -> np.ndarray:
        return np.concatenate([[0], np.cumsum(self.stops - self.starts)])

    def _edge(self, index: int) -> int:
        """The offset at which a window starts.

        A last window of one token would have no target, so it borrows a token from the window before.
        """
        edge = min(index * self.length, self.tokens)
        return edge - 1 if 0 < edge == self.tokens - 1 else edge
