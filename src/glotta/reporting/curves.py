"""Metrics as curves, downsampled so that a browser draws them quickly."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean

from glotta.runs import Metrics

MOST_POINTS = 1000


@dataclass(frozen=True)
class Curve:
    steps: list[int]
    values: list[float]
    band: tuple[list[float], list[float]] | None = None  # once thinned: the least and the most behind each point


def curve(points: Iterable[tuple[int, float | None]]) -> Curve:
    """A curve of at most `MOST_POINTS` points, from (step, value) pairs.

    A longer one becomes means of neighbours, with a min-max band that keeps every spike visible. The first and last
    points stay exact.
    """
    known = [(step, value) for step, value in points if value is not None]
    steps, values = [step for step, _ in known], [value for _, value in known]
    if len(known) <= MOST_POINTS:
        return Curve(steps, _rounded(values))
    inner = MOST_POINTS - 2
    edges = [0, *(1 + (len(known) - 2) * index // inner for index in range(inner + 1)), len(known)]
    groups = [values[start:stop] for start, stop in pairwise(edges)]
    middles = [steps[(start + stop) // 2] for start, stop in pairwise(edges)]
    return Curve(middles, _rounded(map(fmean, groups)), (_rounded(map(min, groups)), _rounded(map(max, groups))))


def curve_of(metrics: Sequence[Metrics], key: str) -> Curve:
    return curve((line["step"], line.get(key)) for line in metrics)


def speed_of(metrics: Sequence[Metrics]) -> Curve:
    """The throughput curve: tokens a second since the previous logged step."""
    return curve(
        (now["step"], (now["tokens"] - then["tokens"]) / (now["seconds"] - then["seconds"]))
        for then, now in pairwise([{"tokens": 0, "seconds": 0}, *metrics])
        if now["seconds"] > then["seconds"]
    )


def _rounded(values: Iterable[float]) -> list[float]:
    return [float(f"{value:.5g}") for value in values]
