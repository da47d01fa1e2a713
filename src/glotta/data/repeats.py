"""Records that occur twice: within the training data, or there and in validation.

Records are compared by the tokens that training sees, so the same conversation in two file formats is a repeat too.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, islice
from operator import itemgetter

import numpy as np
from xxhash import xxh3_64_intdigest

from glotta.data.corpus import Corpus
from glotta.data.views import Conversations, Examples, Windows

# For training and for validation each, shared among their sources.
MOST_RECORDS = 500_000
MOST_TOKENS = 250_000_000

_AT_ONCE = 1 << 14
_TOKENS_QUOTED = 24

Span = tuple[int, int]


@dataclass(frozen=True)
class Repeats:
    duplicates: int  # training records that equal an earlier one
    overlap: int  # validation records that equal a training record
    training_records: int  # that were compared
    validation_records: int
    complete: bool  # if not, only the start of a large source was compared, and the counts are lower bounds
    first_duplicate: str | None  # its ending, to search the files for
    first_overlap: str | None


def find_repeats(corpus: Corpus, decode: Callable[[list[int]], str]) -> Repeats:
    """Count duplicates within the training data, and validation records that are also in it."""
    training, validation = _Scan(corpus.train), _Scan(corpus.validation)
    seen: set[int] = set()
    duplicates, overlap = _Found(), _Found()
    for tokens in training:
        if (digest := xxh3_64_intdigest(tokens.data)) in seen:
            duplicates.add(tokens)
        seen.add(digest)
    for tokens in validation:
        if xxh3_64_intdigest(tokens.data) in seen:
            overlap.add(tokens)
    return Repeats(
        duplicates=duplicates.count,
        overlap=overlap.count,
        training_records=training.records,
        validation_records=validation.records,
        complete=training.is_complete and validation.is_complete,
        first_duplicate=decode(duplicates.ending) if duplicates.count else None,
        first_overlap=decode(overlap.ending) if overlap.count else None,
    )


class _Found:
    """A count of repeated records, and the last tokens of the first one."""

    def __init__(self) -> None:
        self.count = 0
        self.ending: list[int] = []  # of the first: starts are much alike, with their system prompts

    def add(self, tokens: np.ndarray) -> None:
        self.count += 1
        self.ending = self.ending or tokens[-_TOKENS_QUOTED:].tolist()


class _Scan:
    """The tokens of each record of some sources, in file order and as far as the limits allow."""

    def __init__(self, sources: Sequence[Examples]) -> None:
        self._sources = sources
        self.records, self.is_complete = 0, True

    def __iter__(self) -> Iterator[np.ndarray]:
        tokens_read = 0
        # Small sources go first, and leave the rest of their share to the large ones.
        for done, source in enumerate(sorted(self._sources, key=lambda source: source.tokens)):
            left = len(self._sources) - done
            spans, last_token = _record_spans(source), tokens_read + (MOST_TOKENS - tokens_read) // left
            for start, stop in islice(spans, (MOST_RECORDS - self.records) // left):
                if tokens_read + stop - start > last_token:
                    self.is_complete = False
                    continue
                self.records, tokens_read = self.records + 1, tokens_read + stop - start
                yield source.store.tokens[start:stop]
            self.is_complete &= next(spans, None) is None


def _record_spans(source: Examples) -> Iterator[Span]:
    if isinstance(source, Windows):
        return _documents(source)
    assert isinstance(source, Conversations)
    return _conversations(source)


def _documents(windows: Windows) -> Iterator[Span]:
    """The token span of each document. Where validation takes the end of one, each part counts as a record."""
    ends = windows.store.ends
    for start, stop in zip(map(int, windows.starts), map(int, windows.stops), strict=True):
        inside = ends[slice(*ends.searchsorted([start + 1, stop]))]
        for end in map(int, inside):
            yield start, end
            start = end
        yield start, stop


def _conversations(conversations: Conversations) -> Iterator[Span]:
    """The token span of each record, whose sequences are adjacent: the two of a pair, or one for each turn."""
    for _, group in groupby(_sequences(conversations), key=itemgetter(0)):
        sequences = list(group)
        yield sequences[0][1], sequences[-1][2]


def _sequences(conversations: Conversations) -> Iterator[tuple[int, int, int]]:
    """The record number, start and stop of each chosen sequence."""
    ends, records = conversations.store.ends, conversations.store.column("records")
    for at in range(0, len(conversations.chosen), _AT_ONCE):
        chosen = conversations.chosen[at : at + _AT_ONCE]
        starts = np.where(chosen > 0, ends[chosen - 1], 0)
        yield from zip(records[chosen].tolist(), starts.tolist(), ends[chosen].tolist(), strict=True)
