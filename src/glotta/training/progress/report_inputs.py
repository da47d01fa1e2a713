"""Collecting what the report shows besides the metrics: a summary of the data, and answers before and after."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from glotta.console import log
from glotta.data import Example, Examples, Segment, Store, measure_lengths
from glotta.errors import first_line
from glotta.fastpath import Scorer
from glotta.planning import Inputs, Plan, sample_of
from glotta.reporting import Answer, Answers, DataSummary, Exchange, ShownExample, SourceSummary
from glotta.training.progress.sample_answers import LONGEST_PROMPT, SamplePrompt, answer, choose_prompts

_MEASURED_RECORDS = 1_000_000  # at most, for the histogram of lengths
_EXAMPLES = 4
_PASSAGES = 40
_TOKENS_OF_A_WINDOW = 160  # shown of a text example
_CHARACTERS_OF_A_SPAN = 800  # shown at most


class ReportInputs:
    """Writes the report's inputs into the run folder. Main process only; makes no collective calls.

    Its failures are only warnings, since the model matters more than its report.
    """

    def __init__(self, plan: Plan, scorer: Scorer, folder: Path) -> None:
        self._job, self._inputs = plan
        self._scorer, self._folder = scorer, folder
        self._prompts: list[SamplePrompt] = []
        self._answers = Answers()

    def note_start(self, earlier_run: Path | None) -> None:
        """Write the data summary and the model's answers before training.

        On a resume the untrained model is gone, so its answers come from `earlier_run`, the checkpoint's run folder.
        """
        try:
            _summarize_data(self._inputs, self._job.calendar.steps).write(self._folder)
        except Exception as error:
            log.warning("The report will not describe the data: %s", first_line(error))
        try:
            self._answers = self._choose_questions()
            if self._answers.why_none:
                log.info("The report will show no answers, since %s.", self._answers.why_none)
            if earlier_run:
                self._recall_answers(Answers.read(earlier_run) or Answers())
            else:
                for exchange, before in self._ask():
                    exchange.before = before
            self._answers.write(self._folder)
        except Exception as error:  # a model can object to generating in any way
            log.warning("The report will lack the answers before training: %s", first_line(error))

    def note_end(self) -> None:
        """Write the model's answers after training."""
        if not self._prompts:
            return
        try:
            for exchange, after in self._ask():
                exchange.after = after
            self._answers.write(self._folder)
        except Exception as error:
            log.warning("The report will lack the answers after training: %s", first_line(error))

    def _choose_questions(self) -> Answers:
        """Choose the prompts, and return them without answers. If there are none, `why_none` gives the reason."""
        inputs, strategy = self._inputs, self._job.strategy
        if inputs.model.task == "masked":
            return Answers(why_none="a masked model does not write text")
        if strategy.stage:
            return Answers(why_none="DeepSpeed holds the weights" if strategy.deepspeed else "the weights are sharded")
        learns_prompts = self._job.recipe.data.loss_on == "all"
        choose = partial(choose_prompts, tokenizer=inputs.tokenizer, learns_prompts=learns_prompts)
        held_out = choose(inputs.corpus.validation)
        self._prompts = held_out or choose(inputs.corpus.train)
        if not self._prompts:
            return Answers(why_none=f"the first examples have no prompt of at most {LONGEST_PROMPT} tokens")
        exchanges = [Exchange(prompt=prompt.text, expected=prompt.expected) for prompt in self._prompts]
        return Answers(exchanges=exchanges, held_out=bool(held_out))

    def _ask(self) -> list[tuple[Exchange, Answer]]:
        answers = answer(self._prompts, self._scorer, self._inputs.tokenizer) if self._prompts else []
        return list(zip(self._answers.exchanges, answers, strict=True))

    def _recall_answers(self, earlier: Answers) -> None:
        if not self._prompts:  # kept for a later attempt, under a strategy that can answer
            self._answers = earlier.model_copy(update={"why_none": self._answers.why_none})
        known = {exchange.prompt: exchange.before for exchange in earlier.exchanges}
        for exchange in self._answers.exchanges:
            exchange.before, exchange.after = known.get(exchange.prompt), None


def _summarize_data(inputs: Inputs, steps: int) -> DataSummary:
    """Summarize the data for the report: the part of what `check` shows that takes bounded time."""
    sources, counts = inputs.corpus.train, inputs.corpus.counts
    most = _MEASURED_RECORDS // len(sources)
    first = [(source, index) for index in range(_EXAMPLES) for source in sources if index < len(source)]
    return DataSummary(
        sources=[
            SourceSummary(name=source.name, examples=len(source), tokens=source.tokens, passes=passes)
            for source, passes in zip(sources, inputs.order.passes(steps), strict=True)
        ],
        validation_examples=sum(map(len, inputs.corpus.validation)),
        truncated=counts["truncated"],
        dropped=counts["dropped"],
        skipped=counts["skipped"],
        lost_target_tokens=counts["cut_targets"],
        lengths=measure_lengths([_start_of(source.store, most) for source in sources], inputs.max_length),
        lengths_are_complete=all(source.store.length(_record_column(source.store)) <= most for source in sources),
        examples=[_shown(source, index, inputs) for source, index in first[:_EXAMPLES]],
        passages=_passages(inputs, steps),
    )


def _passages(inputs: Inputs, steps: int) -> list[str]:
    """The first targets of evenly spaced examples. Each source gives as many as its share of the run."""
    sources, passages = inputs.corpus.train, []
    trained = [source.tokens * passes for source, passes in zip(sources, inputs.order.passes(steps), strict=True)]
    for source, tokens in zip(sources, trained, strict=True):
        count = min(len(source), round(_PASSAGES * tokens / (sum(trained) or 1)))
        for number in range(count):
            segment = max(source[number * len(source) // count].segments, key=len)
            passages.append(
                inputs.tokenizer.tokenizer.decode(segment.labels[segment.labels >= 0][:_TOKENS_OF_A_WINDOW])
            )
    return passages


def _shown(source: Examples, index: int, inputs: Inputs) -> ShownExample:
    example = source[index]
    is_cut = source.store.manifest.kind == "text" and example.tokens > _TOKENS_OF_A_WINDOW
    sample = sample_of(_opening_of(example) if is_cut else example, index, inputs)
    sides = [sample.chosen, sample.rejected] if sample.chosen and sample.rejected else [sample.spans]
    ending = [(" …", False)] if is_cut else []
    shown = [[(_abridged(text), is_target) for text, is_target in side] + ending for side in sides]
    return ShownExample(source=source.name, sides=shown)


def _record_column(store: Store) -> str:
    return "ends" if store.manifest.kind == "text" else "full_lengths"


def _start_of(store: Store, records: int) -> Store:
    """A view in which the lengths of only the first `records` can be read."""
    column = _record_column(store)
    return Store(store.folder, replace(store.manifest, sizes={column: store.column(column)[:records].nbytes}))


def _opening_of(window: Example) -> Example:
    segments, room = [], _TOKENS_OF_A_WINDOW
    for segment in window.segments:
        if room > 0:
            segments.append(Segment(segment.tokens[:room], segment.labels[:room]))
        room -= len(segment)
    return replace(window, segments=tuple(segments))


def _abridged(text: str) -> str:
    """Shortens a long span by cutting its middle: mask errors show at the ends."""
    half = _CHARACTERS_OF_A_SPAN // 2
    return text if len(text) <= _CHARACTERS_OF_A_SPAN else f"{text[:half]} […] {text[-half:]}"
