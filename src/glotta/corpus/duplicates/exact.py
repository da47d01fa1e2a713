"""Documents that equal another, and lines that many documents share."""

from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest

from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.duplicates.keys import name_of
from glotta.corpus.duplicates.matching import Matches
from glotta.corpus.letters import letters_of, runs_of

MANY_DOCUMENTS = 5

_LONG_LINE = 30  # letters. Within a document, a shorter one may be a heading, or a line of dialogue such as "Yes."
_MORE_THAN_BOILERPLATE = 1500  # letters


def text_hashes(text: str) -> np.ndarray:
    return np.array([_hash(text)], np.uint64)


def line_hashes(text: str) -> np.ndarray:
    return np.array([_hash(line) for line in text.split("\n") if any(map(str.isalpha, line))], np.uint64)


def exact_duplicates(document: Document, matches: Matches, work: Path) -> Change | None:
    others = [key for key in matches.of(document)[1].tolist() if key != document.key]
    return removal(document, f"a duplicate of {name_of(work, others[0])}") if others else None


def repeated_lines(document: Document, matches: Matches) -> Change | None:
    """Cuts runs of repeated lines that are at the document's start or end, or that have a long line."""
    if not (holders := dict(zip(*(each.tolist() for each in matches.of(document)), strict=True))):
        return None
    lines, all_lengths = document.text.split("\n"), letters_of(document.text).line_lengths
    written = [number for number, line in enumerate(lines) if any(map(str.isalpha, line))]
    lengths, keys = all_lengths[written], [holders.get(_hash(lines[number])) for number in written]
    is_repeated, is_own = np.array([key is not None for key in keys]), np.array([key == document.key for key in keys])
    if lengths[is_own].sum() > min(lengths.sum() / 2, _MORE_THAN_BOILERPLATE):  # a text that is often copied stays once
        is_repeated &= ~is_own
    goes = np.zeros(len(lines), bool)
    for start, stop in runs_of(is_repeated):
        is_at_an_edge = start == 0 or stop == len(written)
        goes[written[start] : written[stop - 1] + 1] = is_at_an_edge or lengths[start:stop].max() >= _LONG_LINE
    return cut(document, goes, f"in {MANY_DOCUMENTS} or more documents")


def _hash(text: str) -> int:
    return xxh3_64_intdigest(" ".join(text.split()).encode())
