"""Documents that equal another, and lines that many documents share."""

from functools import cached_property
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.duplicates.keys import name_of
from glotta.corpus.duplicates.matching import Matches
from glotta.corpus.letters import WrittenLines, runs_of

MANY_DOCUMENTS = 5

_LONG_LINE = 30  # letters. Within a document, a shorter one may be a heading, or a line of dialogue such as "Yes."
_MORE_THAN_BOILERPLATE = 300  # letters
_MORE_THAN_A_REFRAIN = 100  # letters
_COLLECTION = 20_000  # characters: such a file may be many texts, one after another


def text_hashes(text: str) -> np.ndarray:
    return np.array([_hash(text)], np.uint64)


def line_hashes(text: str) -> np.ndarray:
    return _Lines(text).hashes


def exact_duplicates(document: Document, matches: Matches, work: Path) -> Change | None:
    if (original := matches.original_of(document)) is not None:
        return removal(document, f"a duplicate of {name_of(work, original)}")
    if len(document.text) < _COLLECTION:
        return None
    lines = _Lines(document.text)
    is_repeated = np.ones(len(lines.hashes), bool)
    is_repeated[np.unique(lines.hashes, return_index=True)[1]] = False
    # A short line before the first long one may be the end of the text before.
    from_long = [
        (start + int((lines.lengths[start:stop] >= _LONG_LINE).argmax()), stop) for start, stop in runs_of(is_repeated)
    ]
    runs = (run for run in from_long if lines.lengths[slice(*run)].sum() >= _MORE_THAN_A_REFRAIN)
    return cut(document, lines.within(runs), "earlier in this document")


def repeated_lines(document: Document, matches: Matches, *, spares_copies: bool) -> Change | None:
    """Cuts runs of repeated lines that are at the document's start or end, or that have a long line."""
    hashes, holders = matches.of(document)
    if not len(hashes):
        return None
    lines = _Lines(document.text)
    is_repeated = np.isin(lines.hashes, hashes)
    if spares_copies and is_repeated.all():
        return None
    for start, stop in runs_of(np.isin(lines.hashes, hashes[holders == np.uint64(document.key)])):
        if lines.lengths[start:stop].sum() > min(lines.lengths.sum() / 2, _MORE_THAN_BOILERPLATE):
            is_repeated[start:stop] = False  # a text that is often copied stays once
    runs = (
        (start, stop)
        for start, stop in runs_of(is_repeated)
        if start == 0 or stop == len(is_repeated) or lines.lengths[start:stop].max() >= _LONG_LINE
    )
    return cut(document, lines.within(runs), f"in {MANY_DOCUMENTS} or more documents")


class _Lines(WrittenLines):
    @cached_property
    def hashes(self) -> np.ndarray:
        return np.array(list(map(_hash, self.texts)), np.uint64)


def _hash(text: str) -> int:
    return xxh3_64_intdigest(" ".join(text.split()).encode())
