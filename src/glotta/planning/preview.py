"""What a plan will train on, told without training."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby, islice
from typing import Any

import numpy as np
from transformers import PreTrainedTokenizerBase

from glotta.data import NO_LOSS, Example, Lengths, Repeats, Segment, find_repeats, measure_lengths
from glotta.objectives import Masker
from glotta.planning.estimates.estimate import estimate
from glotta.planning.plan import Plan
from glotta.recipe import decided

Spans = list[tuple[str, bool]]  # stretches of text, and whether each is a target


@dataclass(frozen=True)
class SourceShare:
    name: str
    share: float  # of the tokens trained on
    passes: float
    examples: int
    tokens: int


@dataclass(frozen=True)
class Sample:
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

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def preview_of(plan: Plan, show: int) -> Preview:
    sources, counts, tokenizer = plan.corpus.train, plan.corpus.counts, plan.tokenizer.tokenizer
    max_length = decided(plan.recipe.data.max_length)
    passes = plan.order.passes(plan.steps)
    seen = [source.tokens * times for source, times in zip(sources, passes, strict=True)]
    first: Iterable[Example] = islice((source[index] for source in sources for index in range(len(source))), show)
    targets = sum(source.target_tokens for source in sources)
    if rate := plan.recipe.train.mask_rate:  # masks are drawn anew at each step: these are typical ones
        masker, targets = Masker.of(plan.tokenizer, rate), round(rate * targets)
        first = (replace(one, segments=tuple(masker(one, (plan.recipe.seed, 0, n)))) for n, one in enumerate(first))
    needs = estimate(plan)  # before the search for repeats adds to this process's memory
    return Preview(
        parameters=sum(weight.numel() for weight in plan.skeleton.parameters()),
        trained_parameters=sum(weight.numel() for weight in plan.skeleton.parameters() if weight.requires_grad),
        peak_memory_bytes=needs.peak_memory_bytes,
        device_memory_bytes=plan.world.memory,
        fits_in_memory=needs.fits,
        estimated_seconds=needs.seconds,
        examples=sum(map(len, sources)),
        tokens=sum(source.tokens for source in sources),
        target_tokens=targets,
        truncated=counts["truncated"],
        dropped=counts["dropped"] + counts["skipped"],
        skipped=counts["skipped"],
        lost_target_tokens=counts["cut_targets"],
        spelled_special_tokens=counts["spelled_special"],
        validation_examples=sum(map(len, plan.corpus.validation)),
        steps=plan.steps,
        max_length=max_length,
        lengths=measure_lengths([source.store for source in sources], max_length),
        repeats=find_repeats(plan.corpus, tokenizer.decode),
        sources=[
            SourceShare(source.name, tokens / sum(seen), times, len(source), source.tokens)
            for source, tokens, times in zip(sources, seen, passes, strict=True)
        ],
        samples=[sample_of(example, tokenizer, is_pair=plan.recipe.train.objective == "dpo") for example in first],
    )


def sample_of(example: Example, tokenizer: PreTrainedTokenizerBase, *, is_pair: bool) -> Sample:
    ids, labels = _joined(example.segments)
    if not is_pair:
        return Sample(example.source, ids, labels, _spans(ids, labels, tokenizer))
    chosen, rejected = (_spans(*_joined([side]), tokenizer) for side in example.segments)
    return Sample(example.source, ids, labels, chosen + rejected, chosen, rejected)


def _joined(segments: Sequence[Segment]) -> tuple[list[int], list[int]]:
    ids, labels = zip(*((segment.tokens, segment.labels) for segment in segments), strict=True)
    return np.concatenate(ids).tolist(), np.concatenate(labels).tolist()


def _spans(ids: list[int], labels: list[int], tokenizer: PreTrainedTokenizerBase) -> Spans:
    spans, shown, count = [], "", 0
    for is_target, run in groupby(label != NO_LOSS for label in labels):
        # Decoded from the start each time: alone, a stretch may lose its first space or split a character.
        count += len(list(run))
        text = tokenizer.decode(ids[:count])
        text = text.rstrip("\ufffd") if count < len(ids) else text
        spans.append((text[len(shown) :], is_target))
        shown = text
    return spans
