"""Sorted tables of 64-bit numbers on disk, of which a task reads only the range that it needs.

A table is an array with one row for each of its fields, and so one column for each entry.
"""

from collections.abc import Iterable
from pathlib import Path

import numpy as np

from glotta.corpus.running.shards import new_file


def columns(*fields: np.ndarray | int) -> np.ndarray:
    """A table of these fields. A single number stands in every entry."""
    return np.stack(np.broadcast_arrays(*(np.asarray(field, np.uint64) for field in fields))).reshape(len(fields), -1)


def merged(tables: Iterable[np.ndarray], fields: int) -> np.ndarray:
    """The entries of all the tables, sorted by their first two fields."""
    table = np.concatenate([np.empty((fields, 0), np.uint64), *tables], axis=1)
    return table.take(np.lexsort(table[1::-1]), axis=1)


def write_table(path: Path, tables: Iterable[np.ndarray], fields: int) -> None:
    with new_file(path) as draft, draft.open("wb") as file:
        np.save(file, merged(tables, fields))


def open_table(path: Path) -> np.ndarray:
    return np.asarray(np.load(path, mmap_mode="r"))


def tables_in(folder: Path) -> list[Path]:
    return sorted(folder.glob("[0-9]*.npy"))


def between(table: np.ndarray, first: int, last: int) -> np.ndarray:
    """A copy of the entries whose first field is in this range, with both ends."""
    return table[:, table[0].searchsorted(np.uint64(first)) : table[0].searchsorted(np.uint64(last), "right")].copy()
