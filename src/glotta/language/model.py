"""py3langid's naive Bayes model of byte n-grams."""

from __future__ import annotations

import unicodedata
from collections import Counter
from functools import cache
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

NO_LANGUAGE = "zxx"  # numbers, markup and the like


@cache
def identifier() -> LanguageIdentifier:
    from py3langid.langid import MODEL_FILE, LanguageIdentifier

    return LanguageIdentifier.from_model_file(MODEL_FILE)


def ngrams_of(text: str) -> tuple[np.ndarray, np.ndarray]:
    """The model's n-grams that occur in `text`, and the weight that it gives to each."""
    from py3langid.langid import visit_counts

    spelled = unicodedata.normalize("NFC", text.lower() if text.isupper() else text).encode()
    counts = visit_counts(identifier().tk_nextmove, _row_starts(), identifier().tk_output, spelled) or Counter()
    return np.array(list(counts), int), np.log1p(np.array(list(counts.values()), np.float32))


@cache
def _row_starts() -> list[int]:
    """Where each state of the model's automaton has its moves, one for each byte."""
    return [256 * row for row in identifier().tk_row]
