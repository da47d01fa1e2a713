"""A text as its letters and digits alone, which is how texts are measured and compared in any script.

Nothing depends on spaces, so Chinese and Thai need no word splitter, and a line break or a hyphen makes no difference.
A character that stands for a syllable counts as two or three letters, so that one threshold suits every script.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache

import numpy as np
import regex

SHINGLE = 24  # letters: about five words

_WEIGHTS = {
    r"[\p{L}\p{M}\p{N}]+": 1,
    r"[\p{Hiragana}\p{Katakana}\p{Ethiopic}&&\p{L}]+": 2,
    r"[\p{Han}\p{Hangul}&&\p{L}]+": 3,
}
_ODD = 0x9E3779B97F4A7C15


@dataclass(frozen=True)
class Letters:
    codes: np.ndarray
    line_ends: np.ndarray  # for each line, how many letters there are up to its end

    def __len__(self) -> int:
        return len(self.codes)

    @property
    def line_starts(self) -> np.ndarray:
        return np.append(0, self.line_ends[:-1])

    @cached_property
    def line_lengths(self) -> np.ndarray:
        return self.line_ends - self.line_starts

    @cached_property
    def thirds(self) -> np.ndarray:
        """The hash of the 8 letters that begin at each place."""
        hashes = self.codes.astype(np.uint64)
        for width in (1, 2, 4):
            hashes = _chained(hashes[:-width], hashes[width:])
        return hashes

    @cached_property
    def shingles(self) -> np.ndarray:
        """The hash of the 24 letters that begin at each place."""
        return _mixed(_chained(_chained(self.thirds[:-16], self.thirds[8:-8]), self.thirds[16:]))

    def sampled(self, one_in: int) -> np.ndarray:
        """The places of some shingles. They are chosen by their hash, so that two texts choose the same ones."""
        return np.flatnonzero(self.shingles & np.uint64(one_in - 1) == 0)


@lru_cache(1)  # several steps in a row ask for the same text
def letters_of(text: str) -> Letters:
    codes = np.frombuffer(f"{text.casefold()}\n".encode("utf-32-le"), np.uint32)
    weights = _weights()[codes]
    return Letters(np.repeat(codes, weights), weights.cumsum(dtype=np.int64)[codes == ord("\n")])


class WrittenLines:
    """Those lines of a text that have letters, so that a run of them goes on across blank ones."""

    def __init__(self, text: str) -> None:
        lines = text.split("\n")
        self._count = len(lines)
        self._numbers = [number for number, line in enumerate(lines) if any(map(str.isalpha, line))]
        self.texts = [lines[number] for number in self._numbers]
        self.lengths = letters_of(text).line_lengths[self._numbers]

    def within(self, runs: Iterable[tuple[int, int]]) -> np.ndarray:
        """For each of the text's lines, whether it lies in one of these runs."""
        flags = np.zeros(self._count, bool)
        for start, stop in runs:
            flags[self._numbers[start] : self._numbers[stop - 1] + 1] = True
        return flags


def runs_of(flags: np.ndarray) -> list[tuple[int, int]]:
    """The start and the stop of each stretch in which `flags` is true."""
    edges = np.flatnonzero(np.diff(flags, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))


def _chained(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _mixed(first) + second


def _mixed(hashes: np.ndarray) -> np.ndarray:
    spread = hashes * np.uint64(_ODD)
    return spread ^ (spread >> np.uint64(32))


@cache
def _weights() -> np.ndarray:
    weights = np.zeros(0x110000, np.uint8)
    every_character = "".join(map(chr, range(0x40000)))  # no letter lies beyond
    for characters, weight in _WEIGHTS.items():
        for run in regex.finditer(characters, every_character, regex.VERSION1):
            weights[run.start() : run.end()] = weight
    return weights
