"""A model before and after an adaptation, as summary.json holds it."""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, computed_field


class Scores(BaseModel):
    """A model's and its tokenizer's scores, all on text that no stage trained on."""

    tokens_per_word: float
    bytes_per_token: float
    spaces_separate_words: bool = True  # if not, a "word" is a whole phrase
    bits_per_byte: float
    other_source_bits_per_byte: float | None = None
    replay_bits_per_byte: float | None = None
    english_bits_per_byte: float
    # Of a chat model's answers: to sentences in the new language, and to English prompts.
    stop_rate: float | None = None
    language_rate: float | None = None
    english_stop_rate: float | None = None
    english_language_rate: float | None = None


class Sample(BaseModel):
    """A prompt and the text that the model generated for it."""

    prompt: str
    text: str
    is_question: bool  # or else the start of a text to go on with
    is_cut: bool  # by the limit on new tokens


class Figures(Scores):
    """`Scores`, with generation speed and sample outputs."""

    characters_per_second: float
    samples: list[Sample]


class _Measure(NamedTuple):
    key: str
    title: str
    form: str
    is_cost: bool  # lower is better
    noise: float  # a relative change below this says nothing


_MEASURES = (
    _Measure("bits_per_byte", "Bits per byte in the new language", ".3f", True, 0.001),
    _Measure("other_source_bits_per_byte", "Bits per byte on a held-out source", ".3f", True, 0.001),
    _Measure("replay_bits_per_byte", "Bits per byte on the replay text", ".3f", True, 0.001),
    _Measure("english_bits_per_byte", "Bits per byte on other English", ".3f", True, 0.001),
    _Measure("stop_rate", "Answers that stop", ".0%", False, 0),
    _Measure("language_rate", "Answers in the new language", ".0%", False, 0),
    _Measure("english_stop_rate", "English answers that stop", ".0%", False, 0),
    _Measure("english_language_rate", "English answers in English", ".0%", False, 0),
    _Measure("tokens_per_word", "Tokens per word", ".2f", True, 0.001),
    _Measure("bytes_per_token", "Bytes per token", ".2f", False, 0.001),
    _Measure("characters_per_second", "Characters generated a second", ",.0f", False, 0.1),
)


@dataclass(frozen=True)
class Change:
    """One measure before and after the adaptation, formatted as a row of a table."""

    title: str
    before: str
    after: str
    verdict: str
    is_worse: bool


class Difference(BaseModel):
    """A score after less that before, with its 95% interval. One passage gives none."""

    value: float | None
    low: float | None
    high: float | None
    verdict: str


class Tested(BaseModel):
    """The scores on one file that --eval named, each with its 95% interval."""

    task: str
    data: str  # the file's name
    fingerprint: str  # of its contents
    before: dict[str, Any]  # as `eval --json` prints them
    after: dict[str, Any]
    changes: list[Change]


class Summary(BaseModel):
    base: str
    original: str | None = None  # the first model, if the base is an adaptation of that
    new_tokens: int
    choice: str  # why that many
    stages: list[str]  # the names of their run folders
    before: Figures
    after: Figures
    differences: dict[str, Difference] = {}  # by score
    chat_divergence: list[float | None] | None = None  # from the first model on English chats, with its interval
    caveats: list[str] = []
    tests: list[Tested] = []

    @computed_field  # type: ignore[prop-decorator]
    @property
    def worse(self) -> list[str]:
        """A sentence for each measure that got worse."""
        worse = (change for change in self.changes() if change.is_worse)
        return [f"{change.title}: {change.verdict}, from {change.before} to {change.after}." for change in worse]

    def changes(self) -> list[Change]:
        """The before-and-after row of each measure, with those that got worse first."""
        before, after = dict(self.before), dict(self.after)
        before["bytes_per_token" if self.before.spaces_separate_words else "tokens_per_word"] = None
        if self.before.bytes_per_token == self.after.bytes_per_token:  # the same tokens, so any change is noise
            before["characters_per_second"] = None
        measures = (each for each in _MEASURES if before[each.key] is not None and (before[each.key] or not each.noise))
        changes = [
            _change(each, before[each.key], after[each.key], self.differences.get(each.key)) for each in measures
        ]
        if self.chat_divergence:
            nats, low, high = (math.nan if each is None else each for each in self.chat_divergence)
            title = "KL from the original on English chats"
            changes.append(Change(title, "", f"{nats:.3f}", f"nats a token ({low:.3f} to {high:.3f})", is_worse=False))
        changes += [change for test in self.tests for change in test.changes]
        return sorted(changes, key=lambda change: not change.is_worse)


def _change(measure: _Measure, before: float, after: float, found: Difference | None) -> Change:
    shown = format(before, measure.form), format(after, measure.form)
    is_share = measure.form.endswith("%")
    if found and found.low is not None and found.high is not None and not math.isnan(found.low):
        value, low, high = (
            100 * each / (1 if is_share else before) for each in (after - before, found.low, found.high)
        )
        amount = (
            f"{value:+.0f} points ({low:+.0f} to {high:+.0f})"
            if is_share
            else f"{value:+.1f}% ({low:+.1f} to {high:+.1f})"
        )
        return Change(measure.title, *shown, f"{found.verdict}, {amount}", found.verdict == "worse")
    if is_share:
        return Change(measure.title, *shown, "no clear difference", is_worse=False)
    ratio = after / before
    is_level = abs(ratio - 1) < measure.noise
    is_worse = not is_level and (ratio > 1) == measure.is_cost
    if is_level:
        verdict = "about the same"
    elif measure.is_cost:
        verdict = f"{abs(ratio - 1):.1%} {'worse' if is_worse else 'better'}"
    else:
        verdict = f"{ratio:.2f} times as many"
    return Change(measure.title, *shown, verdict, is_worse)
