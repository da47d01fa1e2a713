"""A language that is learned from a few pages, as one more class of py3langid's naive Bayes model of byte n-grams."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, replace
from itertools import islice
from statistics import median

import numpy as np

from glotta.console import counted, listed, log
from glotta.errors import UserError
from glotta.language.model import identifier, ngrams_of
from glotta.records import Texts

LEAST_CHARACTERS = 1000

_PASSAGE_CHARACTERS = 300
_MOST_PASSAGES = 2000
_NEIGHBOURS = 3
_DISCOUNT = 1.4  # the weight of an n-gram that is met twice, which tells more of the subject than of the language
_LEAD_OF_A_SUBJECT = 0.25  # about the most that a sample in a known language gains from its own words
_UNSEEN = 2  # the weight of what the sample lacks, for each distinct n-gram that it has


@dataclass(frozen=True)
class SampledLanguage:
    log_probabilities: np.ndarray  # of each of the model's n-grams
    passages: list[str]  # that it was learned from

    @classmethod
    def learn(cls, passages: list[str]) -> SampledLanguage:
        """The sample's common n-grams, smoothed with those of the nearest known languages.

        Text then counts as the sample's by what sets it apart from those, and not by the few words that it has.
        """
        model = identifier()
        counts = np.zeros(len(model.nb_ptc))
        for passage in passages:
            ngrams, weights = ngrams_of(passage)
            counts[ngrams] += weights
        seen = np.flatnonzero(counts)
        nearest = np.argsort(counts[seen] @ model.nb_ptc[seen])[-_NEIGHBOURS:]
        background = np.exp(model.nb_ptc[:, nearest].astype(float)).mean(axis=1)
        common, total = np.maximum(counts - _DISCOUNT, 0), counts.sum() + _UNSEEN * max(len(seen), 1)
        return cls(np.log((common + (total - common.sum()) * background) / total), passages)

    def adapted_to(self, texts: list[str]) -> SampledLanguage:
        """Learned again with those texts of a corpus that are in it, since a few pages know few subjects.

        It then knows the corpus's subjects better than any other language does, and is set back by that much.
        """
        split = (textwrap.wrap(text, _PASSAGE_CHARACTERS) for text in texts)
        found = [
            passage for passages in split if passages and median(map(self.lead, passages)) > 0 for passage in passages
        ]
        if len(found) < len(self.passages):
            return self
        adapted = self.learn(self.passages + found)
        return replace(adapted, log_probabilities=adapted.log_probabilities - _LEAD_OF_A_SUBJECT)

    def is_likeliest(self, text: str) -> bool:
        return self.lead(text) > 0

    def lead(self, text: str) -> float:
        """By how much it explains `text` better than any known language does, in nats for each n-gram."""
        ngrams, weights = ngrams_of(text)
        best_known = (weights @ identifier().nb_ptc[ngrams]).max()
        return float(weights @ self.log_probabilities[ngrams] - best_known) / max(weights.sum(), 1)


def is_distinct(passages: list[str]) -> bool:
    """Whether the passages are in none of the known languages: one half of them then explains the other far better."""
    half = len(passages) // 2
    return median(map(SampledLanguage.learn(passages[:half]).lead, passages[half:])) > _LEAD_OF_A_SUBJECT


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
