"""Finds the hashes that several documents have, in bounded memory, by sorting them on disk.

One stage lists each document's hashes. In the next, each task takes a range of hashes, and finds who holds each.
A third then looks up what each document shares. datatrove's own steps give neither a count nor the copy that is kept.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from glotta.corpus.document import Document
from glotta.corpus.duplicates.keys import PLACE_BITS, POSITION, shard_of
from glotta.corpus.running.shards import shard_at
from glotta.corpus.running.tables import between, columns, merged, open_table, tables_in, write_table

_BYTES_A_TASK = 16 << 20


@dataclass
class Matches:
    """Looks up tables of a document's position, a hash of it, and the lowest key among that hash's holders."""

    folder: Path
    _loaded: dict[int, np.ndarray] = field(default_factory=dict)

    def of(self, document: Document) -> tuple[np.ndarray, np.ndarray]:
        """The document's hashes that others have too, in order, and for each the key of the holder to keep."""
        if (shard := shard_of(document.key)) not in self._loaded:
            first, last = shard << PLACE_BITS, ((shard + 1) << PLACE_BITS) - 1
            self._loaded = {
                shard: merged((between(open_table(each), first, last) for each in tables_in(self.folder)), 3)
            }
        _, hashes, holders = between(self._loaded[shard], document.key & POSITION, document.key & POSITION)
        return hashes, holders

    def original_of(self, document: Document) -> int | None:
        """Where each document has one hash: the key of the copy to keep, unless that is this one."""
        return next((key for key in self.of(document)[1].tolist() if key != document.key), None)


@dataclass(frozen=True)
class Matching:
    folder: Path
    hashes_of: Callable[[str], np.ndarray]
    least_holders: int = 2

    def list_hashes(self, documents: Iterable[Document], rank: int, world_size: int) -> Iterator[Document]:
        tables = []
        for document in documents:
            tables.append(columns(np.unique(self.hashes_of(document.text)), document.key))
            yield document
        write_table(shard_at(self.folder / "hashes", rank, ".npy"), tables, 2)

    def tasks(self) -> int:
        return math.ceil(sum(each.stat().st_size for each in tables_in(self.folder / "hashes")) / _BYTES_A_TASK)

    def match(self, data: None, rank: int, world_size: int) -> None:
        first, stop = ((1 << 64) * each // world_size for each in (rank, rank + 1))
        ranges = (between(open_table(each), first, stop - 1) for each in tables_in(self.folder / "hashes"))
        hashes, keys = merged(ranges, 2)
        _, starts, counts = np.unique(hashes, return_index=True, return_counts=True)
        table = columns(keys & np.uint64(POSITION), hashes, keys[starts].repeat(counts))
        shared = table[:, counts.repeat(counts) >= self.least_holders]
        write_table(shard_at(self.folder / "matches", rank, ".npy"), [shared], 3)

    def matches(self) -> Matches:
        return Matches(self.folder / "matches")
