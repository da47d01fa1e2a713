"""A corpus as short blocks of text, and finding the blocks that repeat a stretch of others."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from glotta.records import Document

_BREAKS = (
    re.compile(rb".*\n", re.DOTALL),
    re.compile(rb".* ", re.DOTALL),
    re.compile(rb".+(?=[^\x80-\xbf])", re.DOTALL),
)
_SHINGLE = 64  # bytes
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
    """Tells which of some passages a text shares a stretch with, whatever its letter case and line breaks."""

    def __init__(self, passages: Iterable[bytes]) -> None:
        self._owners: dict[bytes, set[int]] = defaultdict(set)
        for index, passage in enumerate(map(_plain, passages)):
            for start in range(max(1, len(passage) - _SHINGLE + 1)):
                self._owners[passage[start : start + _SHINGLE]].add(index)

    def of(self, text: bytes) -> set[int]:
        plain = _plain(text)
        last = max(0, len(plain) - _SHINGLE)
        shingles = (plain[start : start + _SHINGLE] for start in (*range(0, last, _STRIDE), last))
        return {index for shingle in shingles if shingle in self._owners for index in self._owners[shingle]}


def _plain(text: bytes) -> bytes:
    return " ".join(text.decode().casefold().split()).encode()
