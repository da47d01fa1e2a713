"""Removes documents in other languages, and cuts such paragraphs out of mixed ones."""

from collections import Counter

import numpy as np

from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.letters import letters_of, runs_of
from glotta.language import Language, Wanted, foreign_lines

_LEAST_FOREIGN = 40  # letters in a row. Fewer are a name, a command or a saying
_LEAST_OWN = 100  # letters that are worth keeping of a document that is mostly foreign


def language(document: Document, wanted: Wanted) -> Change | None:
    lines, all_lengths = document.text.split("\n"), letters_of(document.text).line_lengths
    written = np.flatnonzero(all_lengths)
    lengths, found = all_lengths[written], foreign_lines(wanted, [lines[number] for number in written])
    sizes: Counter[Language] = Counter()
    for other, length in zip(found, lengths.tolist(), strict=True):
        if other:
            sizes[other] += length
    if not sizes:
        return None
    reason, own = f"in {sizes.most_common(1)[0][0]}", lengths.sum() - sizes.total()
    if own < min(_LEAST_OWN, sizes.total()):
        return removal(document, reason)
    goes = np.zeros(len(lines), bool)
    for start, stop in runs_of(np.array([other is not None for other in found])):
        goes[written[start] : written[stop - 1] + 1] = lengths[start:stop].sum() >= _LEAST_FOREIGN
    return cut(document, goes, reason)
