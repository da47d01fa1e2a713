"""The token store: one source, tokenized once, as flat arrays that are read through memory maps.

It grows a shard at a time. A shard is appended to every column, flushed, and then committed in `store.json`, so an
interrupted build loses only the shard that it was working on.
"""

import os
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import xxhash

from glotta.storage import atomic, fingerprint, remembered_hash, running_hash

Kind = Literal["text", "chat", "pairs"]

_MANIFEST = "store.json"
_COLUMNS = {
    "tokens": None,  # uint16 or uint32, as the vocabulary needs
    "ends": np.int64,  # where each document or sequence ends in `tokens`
    "is_target": np.bool_,  # chat: one for each token
    "target_counts": np.int32,  # chat: one for each sequence
    "records": np.int64,  # chat: the record that each sequence came from
    "full_lengths": np.int32,  # chat: the length of each record before any cut, dropped ones too
    "left_out": np.uint8,  # UTF-8 lines that name the records which were skipped or dropped
}


@dataclass
class Manifest:
    """The contents of store.json: how much of the store has been committed."""

    kind: Kind
    dtype: str
    consumed: int = 0  # items of the input that the committed shards cover
    sizes: dict[str, int] = field(default_factory=dict)  # committed bytes of each column
    checksums: dict[str, str] = field(default_factory=dict)  # of those bytes
    counts: Counter[str] = field(default_factory=Counter)
    source: str = ""  # the fingerprint of the files that it was made from
    fingerprint: str | None = None  # set once the store is complete


class Store:
    def __init__(self, folder: Path, manifest: Manifest, *, was_damaged: bool = False) -> None:
        self.folder, self.manifest, self.was_damaged = folder, manifest, was_damaged
        self._hashes: dict[str, xxhash.xxh3_128] = {}

    @classmethod
    def open(cls, folder: Path, kind: Kind, dtype: np.dtype) -> "Store":
        """Open what has been committed in `folder` if it is intact, and otherwise an empty store."""
        # A cache may be cleaned at any time, and in part. A crash may leave zeros where data should be.
        with suppress(OSError, ValueError, TypeError):
            manifest = Manifest(**atomic.read_json(folder / _MANIFEST))
            manifest.counts = Counter(manifest.counts)
            if (store := cls(folder, manifest)).is_intact():
                return store
        return cls(folder, Manifest(kind, dtype.name), was_damaged=(folder / _MANIFEST).exists())

    @property
    def is_complete(self) -> bool:
        return self.manifest.fingerprint is not None

    @cached_property
    def tokens(self) -> np.ndarray:
        return self.column("tokens")

    @cached_property
    def ends(self) -> np.ndarray:
        return self.column("ends")

    @cached_property
    def is_target(self) -> np.ndarray:
        return self.column("is_target")

    def column(self, name: str) -> np.ndarray:
        dtype, length = self._dtype(name), self.length(name)
        return np.asarray(np.memmap(self.folder / name, dtype, "r", shape=length)) if length else np.empty(0, dtype)

    def length(self, name: str) -> int:
        return self.manifest.sizes.get(name, 0) // self._dtype(name).itemsize

    def left_out(self) -> list[str]:
        """A line for each record that was skipped or dropped."""
        return self.column("left_out").tobytes().decode().split("\n")[:-1]

    def note_left_out(self, lines: list[str]) -> None:
        if lines:
            text = "".join(line.replace("\n", " ") + "\n" for line in lines)
            self.append(left_out=np.frombuffer(text.encode(errors="backslashreplace"), np.uint8))

    def append(self, **columns: np.ndarray) -> None:
        self.folder.mkdir(exist_ok=True)
        for name, values in columns.items():
            size = self.manifest.sizes.get(name, 0)
            with (self.folder / name).open("ab") as file:
                file.truncate(size)  # drops what an interrupted build left uncommitted
                content = values.astype(self._dtype(name), copy=False).tobytes()
                self.manifest.sizes[name] = size + file.write(content)
            self._hashes.setdefault(name, xxhash.xxh3_128()).update(content)

    def commit(self, consumed: int) -> None:
        """Sync the columns to disk and write the manifest, which then covers `consumed` items of the input."""
        self.folder.mkdir(exist_ok=True)
        for name, size in self.manifest.sizes.items():
            os.truncate(self.folder / name, size)
            atomic.flush(self.folder / name)
        self.manifest.consumed = consumed
        self.manifest.checksums = {name: running.hexdigest() for name, running in self._hashes.items()}
        atomic.write_json(self.folder / _MANIFEST, vars(self.manifest))

    def complete(self, consumed: int) -> None:
        """Commit, and mark the store as complete by giving it a fingerprint of its contents."""
        self.commit(consumed)
        contents = [name for name in ("tokens", "ends", "is_target") if self.length(name)]
        self.manifest.fingerprint = fingerprint([self.manifest.checksums[name] for name in contents])
        self.commit(consumed)

    def is_intact(self) -> bool:
        """Whether the committed bytes have their checksums. A complete store is read again only after a change."""
        sizes = self.manifest.sizes
        if self.is_complete:
            return {name: remembered_hash(self.folder / name) for name in sizes} == self.manifest.checksums
        self._hashes = {name: running_hash(self.folder / name, size) for name, size in sizes.items()}
        return {name: running.hexdigest() for name, running in self._hashes.items()} == self.manifest.checksums

    def _dtype(self, name: str) -> np.dtype:
        return np.dtype(_COLUMNS[name] or self.manifest.dtype)
