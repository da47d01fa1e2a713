"""A uniform sample of a corpus, as large as a tokenizer can be trained on in bounded memory."""

import heapq
import random
import re
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from glotta.console import Progress, log
from glotta.records import Document

TEXT_BUDGET = 200_000_000  # bytes
# The trainer needs about 100 bytes for each byte of a distinct word, and in a script without spaces all are distinct.
DISTINCT_WORDS_BUDGET = 16_000_000
PASSAGE_CHARACTERS = 2048

_PASSAGE_OVERHEAD = 128  # bytes that Python spends on keeping one, however short it is
_THROUGH_LAST_WORD = re.compile(r".*\S(?=\s)", re.DOTALL)


@dataclass(frozen=True)
class Sample:
    passages: list[bytes]  # UTF-8, which is the smallest form for most scripts
    character_counts: dict[str, int]  # of the whole corpus, so that no rare character is missed

    @property
    def size(self) -> int:
        return sum(map(len, self.passages))

    def texts(self) -> Iterator[str]:
        """Yield the passages to a tokenizer trainer, showing progress. It counts words as they come, then merges."""
        total = len(self.passages)
        with Progress("Counting words", total) as progress:
            for done, passage in enumerate(self.passages):
                if done % 256 == 0:
                    progress.update(done, f"{done / total:.0%}")
                yield passage.decode()
        log.info("Learning the vocabulary from %s of text.", _megabytes(self.size))


def draw_sample(documents: Iterable[Document]) -> Sample:
    """Reservoir-sample passages up to the memory budgets, in one pass, and the same ones every time.

    Each passage gets a random key, and those with the highest keys are kept.
    """
    lots = random.Random(0)
    kept: list[tuple[float, bytes]] = []
    counts = np.zeros(sys.maxunicode + 1, np.int64)
    held = corpus_size = 0
    for document in documents:
        for text in passages(document):
            np.add.at(counts, np.frombuffer(text.encode("utf-32-le"), np.uint32), 1)
            passage = text.encode()
            corpus_size += len(passage)
            heapq.heappush(kept, (lots.random(), passage))
            held += len(passage) + _PASSAGE_OVERHEAD
            while held > TEXT_BUDGET:
                held -= len(heapq.heappop(kept)[1]) + _PASSAGE_OVERHEAD

    chosen = _while_words_fit(passage for _, passage in sorted(kept, reverse=True))
    sample = Sample(list(chosen), {chr(code): int(counts[code]) for code in np.flatnonzero(counts)})
    if sample.size < corpus_size:
        log.info(
            "To bound memory, the tokenizer learns from %s drawn evenly from all %s. The budget is %s of text, "
            "with %s of distinct words.",
            *map(_megabytes, (sample.size, corpus_size, TEXT_BUDGET, DISTINCT_WORDS_BUDGET)),
        )
    return sample


def passages(document: Document) -> Iterator[str]:
    """The document in short parts, cut at the end of a word wherever there is one."""
    text = ""
    for piece in document.pieces:
        text += piece
        start = 0
        while len(text) - start > PASSAGE_CHARACTERS:
            words = _THROUGH_LAST_WORD.match(text, start, start + PASSAGE_CHARACTERS)
            cut = words.end() if words else start + PASSAGE_CHARACTERS
            yield text[start:cut]
            start = cut
        text = text[start:]
    if text:
        yield text


def _while_words_fit(candidates: Iterable[bytes]) -> Iterator[bytes]:
    """Yield passages until their distinct words exceed `DISTINCT_WORDS_BUDGET`.

    Words are split at whitespace. A pre-tokenizer splits at least there, so these words bound its own, and are far
    quicker to find.
    """
    seen: set[bytes] = set()
    size = 0
    for passage in candidates:
        new = set(passage.split()) - seen
        size += sum(map(len, new))
        if size > DISTINCT_WORDS_BUDGET:
            return
        seen |= new
        yield passage


def _megabytes(size: int) -> str:
    return f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size:,} bytes"
