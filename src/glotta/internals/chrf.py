"""sacrebleu's chrF++ in its two steps, which its public methods join: counting n-grams, and scoring the sums."""

from collections.abc import Sequence
from functools import cache
from typing import Any


def statistics(hypotheses: Sequence[str], references: Sequence[str]) -> list[list[int]]:
    """The n-gram counts of each hypothesis."""
    return _metric()._extract_corpus_statistics(hypotheses, [references])


def score(summed: Sequence[float]) -> float:
    return _metric()._compute_score_from_stats(summed).score


@cache
def _metric() -> Any:
    from sacrebleu.metrics import CHRF

    return CHRF(word_order=2)
