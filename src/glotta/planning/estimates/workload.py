"""The micro-batches that a run will really meet, from a sample of its steps."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from glotta.data import Example, Examples, Order, Unit, divide, shared_lengths, sort_key
from glotta.objectives import shifted
from glotta.planning.estimates.layer_costs import ModelCosts
from glotta.recipe import Train, decided

if TYPE_CHECKING:
    from glotta.planning.plan import Plan

_SAMPLED_EXAMPLES = 1024


@dataclass(frozen=True)
class Load:
    tokens: float
    targets: float
    pairs: float  # of positions in one sequence: the sum of the squared lengths
    keys: float  # tokens, with a shared prefix counted for each sequence that attends to it
    longest: float

    def __add__(self, other: "Load") -> "Load":
        sums = (
            self.tokens + other.tokens,
            self.targets + other.targets,
            self.pairs + other.pairs,
            self.keys + other.keys,
        )
        return Load(*sums, max(self.longest, other.longest))

    def times(self, factor: float) -> "Load":
        return Load(factor * self.tokens, factor * self.targets, factor * self.pairs, factor * self.keys, self.longest)


@dataclass(frozen=True)
class Workload:
    first_micro_batches: list[Load]  # of a step, which meet no gradients
    later_micro_batches: list[Load]
    step: Load  # the mean, over all processes
    validation: Load


def workload_of(plan: "Plan", costs: ModelCosts) -> Workload:
    train, corpus, shared = plan.recipe.train, plan.corpus, expects_shared_prefixes(plan, costs)
    return sample_workload(
        train, plan.order, plan.steps, corpus.train, corpus.validation, plan.world.size, shared=shared
    )


def expects_shared_prefixes(plan: "Plan", costs: ModelCosts) -> bool:
    """Whether the probe will allow them, as far as the model's shape tells."""
    train = plan.recipe.train
    matrices = [matrix for layer in costs.layers for matrix in layer.matrices]
    drops = train.objective != "dpo" and (costs.drops_attention or any(layer.dropouts for layer in costs.layers))
    return plan.has_prompts and not (drops or costs.has_plain_attention or any(m.drops_input for m in matrices))


def load_of(batch: Iterable[Example], train: Train, *, shared: bool) -> Load:
    return _load(_units(batch, train), train, shared=shared)


def sample_workload(
    train: Train,
    order: Order,
    steps: int,
    sources: Sequence[Examples],
    validation: Sequence[Examples],
    processes: int,
    *,
    shared: bool = False,
) -> Workload:
    sampled = np.unique(np.linspace(1, steps, max(1, min(steps, _SAMPLED_EXAMPLES // train.batch_size)), dtype=int))
    batches, budget = [_units(order.batch_at(int(step)), train) for step in sampled], decided(train.micro_batch_tokens)
    shares = [share for units in batches for share in divide(units, budget, processes, padded=False, shared=shared)]
    first = [_load(share[0], train, shared=shared) for share in shares]
    later = [_load(micro_batch, train, shared=shared) for share in shares for micro_batch in share[1:]]
    step = sum(first + later, Load(0, 0, 0, 0, 0)).times(1 / len(batches))
    tokens = max(1, sum(len(segment) for units in batches for unit in units for segment in unit) / len(batches))
    if len(sampled) < steps:  # the longest example is likely to be in a step that was not sampled
        longest = max(source.longest for source in sources)
        sides = 2 if train.objective == "dpo" else 1
        (later or first).append(
            Load(longest, longest * step.targets / tokens, longest**2 / sides, longest, longest / sides)
        )
    held_out = step.times(sum(source.tokens for source in validation) / tokens)
    return Workload(first, later, step, held_out)


def _units(batch: Iterable[Example], train: Train) -> list[Unit]:
    """As the objectives cut them, which cannot be asked without a model."""
    if train.objective == "dpo":
        return [tuple(map(shifted, example.segments)) for example in batch]
    segments = (segment for example in batch for segment in example.segments if segment.targets)
    return [(segment if train.objective == "masked" else shifted(segment),) for segment in segments]


def _load(units: Iterable[Unit], train: Train, *, shared: bool) -> Load:
    segments = [segment for unit in units for segment in unit]
    if shared:
        segments.sort(key=sort_key)
    lengths = np.array([len(segment) for segment in segments])
    own = lengths - shared_lengths(segments) if shared else lengths
    targets = sum(segment.targets for segment in segments) * (train.mask_rate or 1)
    return Load(int(own.sum()), targets, int(own @ lengths), int(lengths.sum()), int(lengths.max(initial=0)))
