"""The sizes of a run's micro-batches, estimated from a sample of its steps."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from glotta.data import Unit, divide, shared_lengths, sort_key
from glotta.planning.estimates.layer_costs import ModelCosts
from glotta.planning.inputs import Inputs

_SAMPLED_EXAMPLES = 1024


@dataclass(frozen=True)
class Load:
    """The size of a micro-batch or of a step, in the terms that memory and time depend on."""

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


def sample_workload(inputs: Inputs, costs: ModelCosts, steps: int, budget: int, processes: int) -> Workload:
    """Cuts some steps' batches into micro-batches of `budget` tokens, as training will."""
    corpus, order, objective = inputs.corpus, inputs.order, inputs.objective
    shared = corpus.has_prompts and costs.can_share_prefixes(in_pairs=objective.segments_per_unit > 1)
    count = max(1, min(steps, _SAMPLED_EXAMPLES // inputs.batch_size))
    sampled = np.unique(np.linspace(1, steps, count, dtype=int)).tolist()
    batches = [objective.batch_units(order.batch_at(step), inputs.seed, step) for step in sampled]
    shares = [share for units in batches for share in divide(units, budget, processes, padded=False, shared=shared)]
    first = [load_of(share[0], shared=shared) for share in shares]
    later = [load_of(micro_batch, shared=shared) for share in shares for micro_batch in share[1:]]
    step = sum(first + later, Load(0, 0, 0, 0, 0)).times(1 / len(batches))
    tokens = max(1, sum(len(segment) for units in batches for unit in units for segment in unit) / len(batches))
    if len(sampled) < steps:  # the longest example is likely to be in a step that was not sampled
        longest, sides = corpus.longest, objective.segments_per_unit
        (later or first).append(
            Load(longest, longest * step.targets / tokens, longest**2 / sides, longest, longest / sides)
        )
    held_out = step.times(sum(source.tokens for source in corpus.validation) / tokens)
    return Workload(first, later, step, held_out)


def load_of(units: Iterable[Unit], *, shared: bool) -> Load:
    """The size of these units together. With `shared`, a prefix that several segments have in common counts once."""
    segments = [segment for unit in units for segment in unit]
    if shared:
        segments.sort(key=sort_key)
    lengths = np.array([len(segment) for segment in segments])
    own = lengths - shared_lengths(segments) if shared else lengths
    targets = sum(segment.targets for segment in segments)
    return Load(int(own.sum()), targets, int(own @ lengths), int(lengths.sum()), int(lengths.max(initial=0)))
