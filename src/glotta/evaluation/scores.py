"""Scores that keep what each example added to them, so that they have intervals and compare example by example."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from glotta.evaluation.totals import perplexity_of

CONFIDENCE = 0.95

Interval = tuple[float, float]


@dataclass(frozen=True)
class Score:
    """A function of some statistics' sums. It has a row of them for each example, with NaN where that was not scored.

    Its intervals are the jackknife's, which needs no seed and suits any smooth function.
    """

    statistics: np.ndarray
    of_sums: Callable[[np.ndarray], float]
    is_cost: bool = False  # lower is better
    bounds: Interval = (-math.inf, math.inf)

    @property
    def is_scored(self) -> np.ndarray:
        return ~np.isnan(self.statistics[:, -1])  # a loss may be NaN, and what it is divided by is not

    @property
    def value(self) -> float:
        return self.of_sums(self.statistics[self.is_scored].sum(axis=0)) if self.is_scored.any() else math.nan

    def among(self, chosen: np.ndarray) -> Self:
        return replace(self, statistics=self.statistics[chosen])

    def interval(self) -> Interval:
        margin = _jackknife_margin(self.leaving_each_out())
        low, high = np.clip([self.value - margin, self.value + margin], *self.bounds).tolist()
        return low, high

    def minus(self, other: Self) -> tuple[float, Interval]:
        """The difference and its interval, on the examples that both have scored."""
        ours, theirs = (each.among(self.is_scored & other.is_scored) for each in (self, other))
        centre, margin = ours.centre_and_margin(theirs)
        widest = self.bounds[1] - self.bounds[0]
        low, high = np.clip([centre - margin, centre + margin], -widest, widest).tolist()
        return ours.value - theirs.value, (low, high)

    def can_differ_from(self, other: Self) -> bool:
        """Whether enough examples differ for a verdict. Five that all lean one way do so by chance once in sixteen."""
        both = self.is_scored & other.is_scored
        return int((self.statistics[both] != other.statistics[both]).any(axis=1).sum()) > 5

    def centre_and_margin(self, other: Self) -> tuple[float, float]:
        """Those of the difference's interval, given the same examples."""
        return self.value - other.value, _jackknife_margin(self.leaving_each_out() - other.leaving_each_out())

    def leaving_each_out(self) -> np.ndarray:
        rows = self.statistics[self.is_scored]
        return np.array([self.of_sums(rest) for rest in rows.sum(axis=0) - rows] if len(rows) > 1 else [])


class Share(Score):
    """The share of examples for which something holds. Its intervals stay honest near none and all."""

    def interval(self) -> Interval:
        from scipy.stats import binomtest

        hits, count = self.statistics[self.is_scored].sum(axis=0).astype(int).tolist()
        if not count:
            return math.nan, math.nan
        low, high = binomtest(hits, count).proportion_ci(CONFIDENCE, "wilson")
        return float(low), float(high)

    def centre_and_margin(self, other: Self) -> tuple[float, float]:
        """Agresti and Min's, which adds half an example to each of the four ways that two models can fare on one."""
        from scipy.stats import norm

        changes, count = self.statistics[:, 0] - other.statistics[:, 0], len(self.statistics) + 2
        centre = changes.sum() / count
        variance = ((np.abs(changes).sum() + 1) / count - centre**2) / count
        return float(centre), float(norm.ppf((1 + CONFIDENCE) / 2) * math.sqrt(variance))


class Perplexity(Score):
    def interval(self) -> Interval:
        low, high = Score(self.statistics, _quotient).interval()
        return perplexity_of(low), perplexity_of(high)


def share(outcomes: Iterable[bool | None], *, is_cost: bool = False) -> Share:
    return Share(rows([None if each is None else (each, 1) for each in outcomes], 2), _quotient, is_cost, (0, 1))


def ratio(parts: Sequence[Sequence[float] | None], *, is_cost: bool, bounds: Interval = (0, math.inf)) -> Score:
    """One sum over another, from each example's part of both."""
    return Score(rows(parts, 2), _quotient, is_cost, bounds)


def perplexity(loss: Score) -> Perplexity:
    return Perplexity(loss.statistics, lambda sums: perplexity_of(_quotient(sums)), is_cost=True)


def rows(statistics: Sequence[Sequence[float] | None], width: int) -> np.ndarray:
    return np.array([[math.nan] * width if row is None else row for row in statistics], float).reshape(-1, width)


def _quotient(sums: np.ndarray) -> float:
    return float(sums[0] / sums[1]) if sums[1] else math.nan


def _jackknife_margin(estimates: np.ndarray) -> float:
    from scipy.stats import t

    if (count := len(estimates)) < 2 or not np.isfinite(estimates).all():
        return math.nan
    return float(t.ppf((1 + CONFIDENCE) / 2, count - 1) * math.sqrt((count - 1) * estimates.var()))
