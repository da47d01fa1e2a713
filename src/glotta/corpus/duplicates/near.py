"""Near duplicates: whole documents that MinHash finds, and passages that another document holds.

MinHash misses a text that is cut up differently, such as a PDF whose chapters are also web pages. So a sample of
every document's shingles is matched too, and paragraphs go where most of those belong to a copy that is kept.
"""

from pathlib import Path

import numpy as np

from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.duplicates.keys import name_of
from glotta.corpus.duplicates.matching import Matches
from glotta.corpus.letters import letters_of, runs_of

_ONE_IN = 16
_PASSAGE = 500  # letters. Two documents that share less have a phrase or a quotation in common
_COPIED = 0.45  # of its shingles: a passage keeps about as many when every eighth word is changed
_LEAST_SHINGLES = 3
_BEYOND_A_PHRASE = 6  # shingles
_PARAGRAPH = 200  # letters
_LETTERS_IN_PROSE = 0.6  # of its characters. A table that is drawn in text has fewer


def passage_hashes(text: str) -> np.ndarray:
    letters = letters_of(text)
    sample = letters.shingles[letters.sampled(_ONE_IN)]
    return sample if len(sample) >= _LEAST_SHINGLES else sample[:0]


def near_duplicates(document: Document, clusters: Matches, passages: Matches, work: Path) -> Change | None:
    if (original := clusters.original_of(document)) is not None:
        return removal(document, f"a near duplicate of {name_of(work, original)}")
    hashes, holders = passages.of(document)
    if not (is_others := holders != np.uint64(document.key)).any():
        return None
    letters = letters_of(document.text)
    places = letters.sampled(_ONE_IN)
    keys, counts = np.unique(holders[is_others], return_counts=True)
    originals = keys[counts >= min(_PASSAGE / _ONE_IN, max(_COPIED * len(places), _BEYOND_A_PHRASE), len(places))]
    if not len(originals):
        return None
    is_copied = np.isin(letters.shingles[places], hashes[np.isin(holders, originals)])
    reason = f"also in {name_of(work, int(keys[counts.argmax()]))}"
    return cut(document, _copied_lines(document.text, places, is_copied), reason)


def _copied_lines(text: str, places: np.ndarray, is_copied: np.ndarray) -> np.ndarray:
    """Judges each line by its own shingles, and a short one by those around it too."""
    letters, lines = letters_of(text), text.split("\n")
    copied = np.append(0, is_copied.cumsum())

    def shares(margin: np.ndarray | int) -> np.ndarray:
        starts, stops = places.searchsorted([letters.line_starts - margin, letters.line_ends + margin])
        return (copied[stops] - copied[starts]) / np.maximum(stops - starts, 1)

    is_wholly_own = (letters.line_lengths >= _PARAGRAPH) & (shares(0) == 0)
    goes = (shares(np.maximum(_PASSAGE - letters.line_lengths, 0) // 2) > _COPIED) & ~is_wholly_own
    if is_copied.mean() > _COPIED:  # what is left between copied passages must be worth reading alone
        for start, stop in runs_of(~goes):
            first, last = letters.line_starts[start], letters.line_ends[stop - 1]
            inside = is_copied[slice(*places.searchsorted([first, last]))]
            is_prose = last - first >= max(_PARAGRAPH, _LETTERS_IN_PROSE * sum(map(len, lines[start:stop])))
            goes[start:stop] = not is_prose or inside.sum() > _COPIED / 2 * len(inside)
    return goes
