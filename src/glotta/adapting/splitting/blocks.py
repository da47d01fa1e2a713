"""A corpus as short blocks of text, and finding where they repeat some passages."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import NamedTuple

from glotta.records import Document

_BREAKS = (
    re.compile(rb".*\n", re.DOTALL),
    re.compile(rb".* ", re.DOTALL),
    re.compile(rb".+(?=[^\x80-\xbf])", re.DOTALL),
)
_SHINGLE = 64  # bytes
_SHORTEST_SHINGLE = 16
_STRIDE = 32  # so that any common stretch of 96 bytes is found


class Block(NamedTuple):
    source: int
    document: int  # counted through all sources, as the blocks are
    number: int
    text: bytes


def blocks_of(documents: Iterable[tuple[int, Document]], size: int) -> Iterator[Block]:
    """Cuts documents, each after its source's number, into blocks of at most `size` bytes: at lines, if they can be."""
    number = 0
    for index, (source, document) in enumerate(documents):
        for text in _cut(document, size):
            yield Block(source, index, number, text)
            number += 1


def _cut(document: Document, size: int) -> Iterator[bytes]:
    rest = b""
    for piece in document.pieces:
        rest, start = rest + piece.encode(), 0
        while len(rest) - start > size:
            ends = (found.end() for each in _BREAKS if (found := each.match(rest, start + size // 2, start + size)))
            yield rest[start : (start := next(ends))]
        rest = rest[start:]
    if rest:
        yield rest


class Overlaps:
    """Finds the stretches that a text shares with some passages, whatever its letter case and line breaks."""

    def __init__(self, passages: Iterable[bytes], block_bytes: int) -> None:
        self._shingle = max(_SHORTEST_SHINGLE, min(_SHINGLE, block_bytes // 3))  # a copy may straddle two blocks
        self._stride = _STRIDE if self._shingle == _SHINGLE else 1
        self._owners: dict[bytes, set[int]] = defaultdict(set)
        for index, passage in enumerate(passages):
            for _, shingle in self._shingles(_plain(passage.decode()), 1):
                self._owners[shingle].add(index)

    def of(self, text: bytes) -> set[int]:
        """The passages that it shares a stretch with."""
        shingles = self._shingles(_plain(text.decode()), self._stride)
        return {index for _, shingle in shingles if shingle in self._owners for index in self._owners[shingle]}

    def removed_from(self, text: bytes) -> bytes:
        """`text` without the words of those stretches, which may be no more than a site's footer."""
        if not self.of(text):
            return text
        words, plain = re.findall(r"\s*\S+\s*", text.decode()), _plain(text.decode())
        is_shared = bytearray(len(plain))
        for start, shingle in self._shingles(plain, 1):
            if shingle in self._owners:
                is_shared[start : start + len(shingle)] = b"\1" * len(shingle)
        bounds = pairwise(accumulate((len(_plain(word)) + 1 for word in words), initial=0))
        kept = (word for word, (start, end) in zip(words, bounds, strict=True) if not any(is_shared[start : end - 1]))
        return "".join(kept).encode()

    def _shingles(self, plain: bytes, stride: int) -> Iterator[tuple[int, bytes]]:
        last = max(0, len(plain) - self._shingle)
        return ((start, plain[start : start + self._shingle]) for start in (*range(0, last, stride), last))


def _plain(text: str) -> bytes:
    return " ".join(text.casefold().split()).encode()
