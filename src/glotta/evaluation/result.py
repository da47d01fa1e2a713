"""The result of evaluating one model, and how it comes from the scores of its examples."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from typing import Any, Literal, NamedTuple, TypedDict

import numpy as np

from glotta.evaluation.scores import Score

Verdict = Literal["better", "worse", "no clear difference"]


class Difference(TypedDict):
    """A score less the first model's, on the same examples, with its 95% interval."""

    value: float
    low: float
    high: float
    verdict: Verdict


@dataclass(frozen=True)
class Evaluation:
    """One model's scores. What was not measured is None."""

    model: str
    loss: float | None = None  # nats for each target token
    perplexity: float | None = None
    bits_per_byte: float | None = None
    accuracy: float | None = None
    examples: int | None = None  # records that were scored
    tokens: int | None = None
    bytes: int | None = None
    lost_bytes: int | None = None  # that the tokenizer has no token for
    truncated: int | None = None  # windows or examples that exceed the context
    dropped: int | None = None  # records that gave no score
    harness: dict[str, dict[str, float]] | None = None  # by task and metric
    step: int | None = None  # of a checkpoint from before its run's end
    accuracy_per_byte: float | None = None
    chrf: float | None = None  # chrF++, from 0 to 100
    stop_rate: float | None = None
    language_rate: float | None = None
    loop_rate: float | None = None
    # These three are by score. One of the harness is named task/metric.
    chance: dict[str, float] | None = None
    intervals: dict[str, list[float]] | None = None
    differences: dict[str, Difference] | None = None
    by: dict[str, "Evaluation"] | None = None
    details: list[dict[str, Any]] | None = field(default=None, repr=False)  # each record, with what the model did

    @property
    def scores(self) -> dict[str, float]:
        own = {name: value for name in TITLES if (value := getattr(self, name)) is not None}
        tasks = (self.harness or {}).items()
        return own | {
            f"{task}/{metric}": value
            for task, metrics in tasks
            for metric, value in metrics.items()
            if "_stderr" not in metric
        }

    def to_json(self) -> dict[str, Any]:
        values = {each.name: getattr(self, each.name) for each in fields(self) if each.name != "details"}
        return {key: _as_json(value) for key, value in values.items() if value is not None}


TITLES = {
    "loss": "Loss",
    "perplexity": "Perplexity",
    "bits_per_byte": "Bits per byte",
    "accuracy": "Accuracy",
    "accuracy_per_byte": "Accuracy, by byte",
    "chrf": "chrF++",
    "stop_rate": "Answers that stop",
    "language_rate": "Answers in the language",
    "loop_rate": "Answers that loop",
}


def shown(name: str, value: float, *, signed: bool = False) -> str:
    """A score as a table has it."""
    is_share = name.startswith("accuracy") or name.endswith("_rate")
    form = ".1%" if is_share else {"perplexity": ",.2f", "chrf": ".1f"}.get(name, ",.4f")
    return format(value, f"+{form}" if signed else form)


def shown_difference(name: str, found: Difference) -> str:
    value, low, high = (
        shown(name, each, signed=True).rstrip("%") for each in (found["value"], found["low"], found["high"])
    )
    unit = " points" if shown(name, 0).endswith("%") else ""
    return f"{found['verdict']}, {value}{unit}" + (
        " (no interval)" if math.isnan(found["low"]) else f" ({low} to {high})"
    )


class Reported(NamedTuple):
    """A score of lm-eval's."""

    value: float
    interval: list[float] | None
    score: Score | None  # if its examples give it
    chance: float | None


@dataclass(frozen=True)
class Outcome:
    """What a task has found of one model, example by example."""

    scores: Mapping[str, Score]
    counts: dict[str, int] = field(default_factory=dict)  # by their names in `Evaluation`
    chance: Mapping[str, Score] = field(default_factory=dict)
    details: list[dict[str, Any]] | None = None
    harness: dict[str, dict[str, Reported]] = field(default_factory=dict)  # by task and metric

    def evaluation(self, model: str, first: "Outcome | None" = None, groups: Sequence[str] | None = None) -> Evaluation:
        """The scores with their intervals, against those of the `first` model, and for each example's group."""
        values: dict[str, Any] = {name: score.value for name, score in self.scores.items()}
        intervals = {name: list(score.interval()) for name, score in self.scores.items()}
        intervals |= {name: each.interval for name, each in self._reported.items() if each.interval}
        chance = {name: score.value for name, score in self.chance.items()}
        chance |= {name: each.chance for name, each in self._reported.items() if each.chance}
        masks = {group: np.array([each == group for each in groups or ()]) for group in dict.fromkeys(groups or ())}
        by = {group: self.among(mask).evaluation(model, first and first.among(mask)) for group, mask in masks.items()}
        harness = {task: {name: each.value for name, each in row.items()} for task, row in self.harness.items()}
        return Evaluation(
            model,
            **values | self.counts,
            harness=harness or None,
            chance=chance or None,
            intervals=intervals or None,
            differences=self._differences(first) if first else None,
            by=by or None,
            details=self.details,
        )

    def among(self, chosen: np.ndarray) -> "Outcome":
        scores, chance = (
            {name: score.among(chosen) for name, score in each.items()} for each in (self.scores, self.chance)
        )
        return Outcome(scores, {"examples": int(next(iter(scores.values())).is_scored.sum())}, chance)

    @property
    def _reported(self) -> dict[str, Reported]:
        return {f"{task}/{name}": each for task, row in self.harness.items() for name, each in row.items()}

    @property
    def comparable(self) -> dict[str, Score]:
        return {**self.scores, **{name: each.score for name, each in self._reported.items() if each.score}}

    def _differences(self, first: "Outcome") -> dict[str, Difference]:
        """A score for each token compares only if the models have the same tokens."""
        skipped = () if self.counts.get("tokens") == first.counts.get("tokens") else ("loss", "perplexity")
        ours, theirs = self.comparable, first.comparable
        return {name: difference(ours[name], theirs[name]) for name in ours if name in theirs and name not in skipped}


def difference(score: Score, first: Score) -> Difference:
    value, (low, high) = score.minus(first)
    verdict: Verdict = "no clear difference"
    if (low > 0 or high < 0) and score.can_differ_from(first):
        verdict = "better" if (high < 0) == score.is_cost else "worse"
    return Difference(value=value, low=low, high=high, verdict=verdict)


def _as_json(value: Any) -> Any:
    """`value` with infinity and NaN replaced by None, since JSON cannot write them."""
    if isinstance(value, Evaluation):
        return {key: item for key, item in value.to_json().items() if key != "model"}
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
