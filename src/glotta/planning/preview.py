"""The preview that `glotta check` shows: a plan's data, memory and time, without training."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from itertools import groupby, islice
from typing import Any

import numpy as np
import psutil
from transformers import PreTrainedTokenizerBase

from glotta.data import NO_LOSS, Example, Lengths, Repeats, Segment, find_repeats, measure_lengths
from glotta.hardware import World
from glotta.model import trained_parts
from glotta.planning.estimates.duration import operations_per_second, run_operations
from glotta.planning.estimates.workload import sample_workload
from glotta.planning.inputs import Inputs
from glotta.planning.job import Plan

Spans = list[tuple[str, bool]]  # stretches of text, and whether each is a target

# The kernels' code and the work space of the matrix library, which a process that has only planned has not touched.
_RUNTIME_BYTES = 100 * 10**6
_CONTEXT_TOKENS = 8


@dataclass(frozen=True)
class SourceShare:
    name: str
    share: float  # of the tokens trained on
    passes: float
    examples: int
    tokens: int


@dataclass(frozen=True)
class Sample:
    """One training example as ids and as text, with its targets marked."""

    source: str
    input_ids: list[int]  # of a pair: the chosen side's, then the rejected side's
    labels: list[int]  # unshifted; -100 where no loss is taken
    spans: Spans  # the same as text
    chosen: Spans | None = None  # a pair's two sides, each with the prompt
    rejected: Spans | None = None


@dataclass(frozen=True)
class Preview:
    examples: int
    tokens: int
    target_tokens: int
    truncated: int
    dropped: int  # for any reason
    skipped: int  # those of them that were bad records
    lost_target_tokens: int  # of the records that max_length cuts or drops
    spelled_special_tokens: int
    validation_examples: int
    steps: int
    parameters: int
    trained_parameters: int
    peak_memory_bytes: int  # on each device
    device_memory_bytes: int
    fits_in_memory: bool
    estimated_seconds: float
    max_length: int
    lengths: list[Lengths]  # of the records in data.train, the held-out and the dropped ones too
    repeats: Repeats
    sources: list[SourceShare]
    samples: list[Sample]
    trained_modules: dict[str, int] = field(default_factory=dict)  # the trained parameters of each kind of module
    exports: dict[str, str | None] = field(default_factory=dict)  # for each: None, or why the result cannot have it

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def preview_of(plan: Plan, world: World, show: int) -> Preview:
    """The figures of `glotta check`, with the first `show` examples."""
    job, inputs = plan
    corpus, counts, weights = inputs.corpus, inputs.corpus.counts, job.footprint.weights
    sources, passes = corpus.train, inputs.order.passes(job.calendar.steps)
    seen = [source.tokens * times for source, times in zip(sources, passes, strict=True)]
    first = islice((source[index] for source in sources for index in range(len(source))), show)
    peak, fits, seconds = _estimate(plan, world)  # before the search for repeats adds to this process's memory
    return Preview(
        parameters=weights.total,
        trained_parameters=weights.trained,
        trained_modules=trained_parts(inputs.skeleton),
        peak_memory_bytes=peak,
        device_memory_bytes=world.memory,
        fits_in_memory=fits,
        estimated_seconds=seconds,
        examples=sum(map(len, sources)),
        tokens=sum(source.tokens for source in sources),
        target_tokens=round(inputs.objective.target_share * sum(source.target_tokens for source in sources)),
        truncated=counts["truncated"],
        dropped=counts["dropped"] + counts["skipped"] + counts["left_out"],
        skipped=counts["skipped"],
        lost_target_tokens=counts["cut_targets"],
        spelled_special_tokens=counts["spelled_special"],
        validation_examples=sum(map(len, corpus.validation)),
        steps=job.calendar.steps,
        max_length=inputs.max_length,
        lengths=measure_lengths([source.store for source in sources], inputs.max_length),
        repeats=find_repeats(corpus, inputs.tokenizer.tokenizer.decode),
        sources=[
            SourceShare(source.name, tokens / sum(seen), times, len(source), source.tokens)
            for source, tokens, times in zip(sources, seen, passes, strict=True)
        ],
        samples=[sample_of(example, number, inputs) for number, example in enumerate(first)],
    )


def sample_of(example: Example, number: int, inputs: Inputs) -> Sample:
    """An example as its objective shows it, in ids and in text. Any random draw in it depends on `number`."""
    example, tokenizer = inputs.objective.shown(example, (inputs.seed, 0, number)), inputs.tokenizer.tokenizer
    ids, labels = _joined(example.segments)
    if inputs.objective.record_kind != "pairs":
        return Sample(example.source, ids, labels, _spans(ids, labels, tokenizer))
    chosen, rejected = (_spans(*_joined([side]), tokenizer) for side in example.segments)
    return Sample(example.source, ids, labels, chosen + rejected, chosen, rejected)


def _estimate(plan: Plan, world: World) -> tuple[int, bool, float]:
    """The peak bytes on each device, whether they fit, and the seconds of the whole run."""
    job, inputs = plan
    footprint, costs, steps = job.footprint, job.footprint.costs, job.calendar.steps
    workload = sample_workload(inputs, costs, steps, job.micro_batch_tokens, world.size)
    needed = max(
        footprint.needed(load, accumulates=accumulates, has_stepped=steps > 1)
        for accumulates, loads in ((False, workload.first_micro_batches), (True, workload.later_micro_batches))
        for load in loads
    )
    # This process has the libraries, the tokenizer and the data that training would have.
    baseline = _RUNTIME_BYTES + (psutil.Process().memory_info().rss if footprint.is_cpu else 0)
    rate = world.size * operations_per_second(world.device, job.strategy.dtype, costs.hidden)
    seconds = run_operations(workload, job.calendar, costs, job.strategy, inputs.objective) / rate
    return round(baseline + footprint.with_checkpoint(needed)), baseline + needed <= world.memory, seconds


def _joined(segments: Sequence[Segment]) -> tuple[list[int], list[int]]:
    ids, labels = zip(*((segment.tokens, segment.labels) for segment in segments), strict=True)
    return np.concatenate(ids).tolist(), np.concatenate(labels).tolist()


def _spans(ids: list[int], labels: list[int], tokenizer: PreTrainedTokenizerBase) -> Spans:
    """Decode `ids` into stretches of text, each with whether it is a target."""
    spans, end = [], 0
    for is_target, run in groupby(label != NO_LOSS for label in labels):
        start, end = end, end + len(list(run))
        # Alone, a stretch may lose its first space or split a character.
        before, text = (tokenizer.decode(ids[max(0, start - _CONTEXT_TOKENS) : stop]) for stop in (start, end))
        text = text.rstrip("\ufffd") if end < len(ids) else text
        spans.append((text[len(before.rstrip("\ufffd")) :], is_target))
    return spans
