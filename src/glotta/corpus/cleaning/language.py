"""Removes documents in other languages, and cuts such paragraphs out of mixed ones."""

from collections import Counter

import numpy as np

from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.letters import WrittenLines, runs_of
from glotta.language import Language, Wanted, foreign_lines

_LEAST_FOREIGN = 40  # letters in a row. Fewer are a name, a command or a saying
_LEAST_OWN = 100  # letters that are worth keeping of a document that is mostly foreign


def language(document: Document, wanted: Wanted) -> Change | None:
    lines = WrittenLines(document.text)
    lengths, found = lines.lengths, foreign_lines(wanted, lines.texts)
    sizes: Counter[Language] = Counter()
    for other, length in zip(found, lengths.tolist(), strict=True):
        if other:
            sizes[other] += length
    if not sizes:
        return None
    reason, own = f"in {sizes.most_common(1)[0][0]}", lengths.sum() - sizes.total()
    if own < min(_LEAST_OWN, sizes.total()):
        return removal(document, reason)
    runs = runs_of(np.array([other is not None for other in found]))
    return cut(document, lines.within(run for run in runs if lengths[slice(*run)].sum() >= _LEAST_FOREIGN), reason)
