"""A language that is learned from a few pages, as one more class of py3langid's naive Bayes model of byte n-grams."""

from __future__ import annotations

import textwrap
import unicodedata
from collections import Counter
from dataclasses import dataclass
from functools import cache
from itertools import islice
from statistics import median
from typing import TYPE_CHECKING

import numpy as np

from glotta.console import counted, listed, log
from glotta.errors import UserError
from glotta.records import Texts

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

LEAST_CHARACTERS = 1000

_PASSAGE_CHARACTERS = 300
_MOST_PASSAGES = 2000
_NEIGHBOURS = 3
_DISCOUNT = 1.4  # the weight of an n-gram that is met twice, which tells more of the subject than of the language
_LEAD_OF_A_SUBJECT = 0.25  # about the most that a sample in a known language gains from its own words
_UNSEEN = 2  # the weight of what the sample lacks, for each distinct n-gram that it has


@dataclass(frozen=True)
class SampledLanguage:
    model: LanguageIdentifier
    log_probabilities: np.ndarray  # of each of the model's n-grams

    @classmethod
    def learn(cls, model: LanguageIdentifier, passages: list[str]) -> SampledLanguage:
        """The sample's common n-grams, smoothed with those of the nearest known languages.

        Text then counts as the sample's by what sets it apart from those, and not by the few words that it has.
        """
        counts = np.zeros(len(model.nb_ptc))
        for passage in passages:
            ngrams, weights = _ngrams(model, passage)
            counts[ngrams] += weights
        seen = np.flatnonzero(counts)
        nearest = np.argsort(counts[seen] @ model.nb_ptc[seen])[-_NEIGHBOURS:]
        background = np.exp(model.nb_ptc[:, nearest].astype(float)).mean(axis=1)
        common, total = np.maximum(counts - _DISCOUNT, 0), counts.sum() + _UNSEEN * max(len(seen), 1)
        return cls(model, np.log((common + (total - common.sum()) * background) / total))

    def is_likeliest(self, text: str) -> bool:
        return self.lead(text) > 0

    def lead(self, text: str) -> float:
        """By how much it explains `text` better than any known language does, in nats for each n-gram."""
        ngrams, weights = _ngrams(self.model, text)
        best_known = (weights @ self.model.nb_ptc[ngrams]).max()
        return float(weights @ self.log_probabilities[ngrams] - best_known) / max(weights.sum(), 1)


def is_distinct(model: LanguageIdentifier, passages: list[str]) -> bool:
    """Whether the passages are in none of the known languages: one half of them then explains the other far better."""
    half = len(passages) // 2
    return median(map(SampledLanguage.learn(model, passages[:half]).lead, passages[half:])) > _LEAD_OF_A_SUBJECT


def passages_of(sample: Texts) -> list[str]:
    pieces = (piece for document in sample.documents("Reading") for piece in document.pieces)
    passages = list(
        islice((each for piece in pieces for each in textwrap.wrap(piece, _PASSAGE_CHARACTERS)), _MOST_PASSAGES)
    )
    names, size = listed(source.path for source in sample.sources), sum(map(len, passages))
    if size < LEAST_CHARACTERS:
        problem = f"{names}: {counted(size, 'character')} are too few to learn a language from."
        raise UserError(problem, f"Give a few pages, of at least {LEAST_CHARACTERS:,} characters.")
    log.info("The language is identified by %s of %s.", counted(size, "character"), names)
    return passages


def _ngrams(model: LanguageIdentifier, text: str) -> tuple[np.ndarray, np.ndarray]:
    """The model's n-grams that occur in `text`, and the weight that it gives to each."""
    from py3langid.langid import visit_counts

    spelled = unicodedata.normalize("NFC", text.lower() if text.isupper() else text).encode()
    counts = visit_counts(model.tk_nextmove, _row_starts(model), model.tk_output, spelled) or Counter()
    return np.array(list(counts), int), np.log1p(np.array(list(counts.values()), np.float32))


@cache
def _row_starts(model: LanguageIdentifier) -> list[int]:
    """Where each state of the model's automaton has its moves, one for each byte."""
    return [256 * row for row in model.tk_row]
