"""What the report says about a run's data: the quick part of what `check` shows, in bounded time."""

from dataclasses import replace

from glotta.data import Example, Examples, Segment, Store, measure_lengths
from glotta.objectives import Masker
from glotta.planning import Plan, sample_of
from glotta.recipe import decided
from glotta.reporting import DataSummary, ShownExample, SourceSummary

_MEASURED_RECORDS = 1_000_000
_EXAMPLES = 4
_TOKENS_OF_A_WINDOW = 160
_CHARACTERS_OF_A_SPAN = 800


def describe_data(plan: Plan) -> DataSummary:
    sources, counts = plan.corpus.train, plan.corpus.counts
    most = _MEASURED_RECORDS // len(sources)
    lengths = measure_lengths([_start_of(s.store, most) for s in sources], decided(plan.recipe.data.max_length))
    first = [(source, index) for index in range(_EXAMPLES) for source in sources if index < len(source)]
    return DataSummary(
        sources=[
            SourceSummary(name=source.name, examples=len(source), tokens=source.tokens, passes=passes)
            for source, passes in zip(sources, plan.order.passes(plan.steps), strict=True)
        ],
        validation_examples=sum(map(len, plan.corpus.validation)),
        truncated=counts["truncated"],
        dropped=counts["dropped"],
        skipped=counts["skipped"],
        lost_target_tokens=counts["cut_targets"],
        lengths=lengths,
        lengths_are_complete=all(source.store.length(_record_column(source.store)) <= most for source in sources),
        examples=[_example(plan, source, index) for source, index in first[:_EXAMPLES]],
    )


def _record_column(store: Store) -> str:
    return "ends" if store.manifest.kind == "text" else "full_lengths"


def _start_of(store: Store, records: int) -> Store:
    """A view in which the lengths of only the first `records` can be read."""
    column = _record_column(store)
    return Store(store.folder, replace(store.manifest, sizes={column: store.column(column)[:records].nbytes}))


def _example(plan: Plan, source: Examples, index: int) -> ShownExample:
    example = source[index]
    is_cut = source.store.manifest.kind == "text" and example.tokens > _TOKENS_OF_A_WINDOW
    if is_cut:
        example = _opening_of(example)
    if rate := plan.recipe.train.mask_rate:  # masks are drawn anew at each step: these are typical ones
        masked = Masker.of(plan.tokenizer, rate)(example, (plan.recipe.seed, 0, index))
        example = replace(example, segments=tuple(masked))
    sample = sample_of(example, plan.tokenizer.tokenizer, is_pair=plan.recipe.train.objective == "dpo")
    sides = [sample.chosen, sample.rejected] if sample.chosen and sample.rejected else [sample.spans]
    shown = [[(_abridged(text), is_target) for text, is_target in side] + [(" …", False)] * is_cut for side in sides]
    return ShownExample(source=source.name, sides=shown)


def _opening_of(window: Example) -> Example:
    segments, room = [], _TOKENS_OF_A_WINDOW
    for segment in window.segments:
        if room > 0:
            segments.append(Segment(segment.tokens[:room], segment.labels[:room]))
        room -= len(segment)
    return replace(window, segments=tuple(segments))


def _abridged(text: str) -> str:
    """Both ends stay, since that is where a mask goes wrong."""
    half = _CHARACTERS_OF_A_SPAN // 2
    return text if len(text) <= _CHARACTERS_OF_A_SPAN else f"{text[:half]} […] {text[-half:]}"
