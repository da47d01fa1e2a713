"""A model before and after an adaptation, as summary.json holds it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import BaseModel, computed_field


class Scores(BaseModel):
    """A model's and its tokenizer's scores, all on text that no stage trained on."""

    tokens_per_word: float
    bytes_per_token: float
    spaces_separate_words: bool = True  # if not, a "word" is a whole phrase
    bits_per_byte: float
    replay_bits_per_byte: float | None
    english_bits_per_byte: float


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
    _Measure("replay_bits_per_byte", "Bits per byte on the replay text", ".3f", True, 0.001),
    _Measure("english_bits_per_byte", "Bits per byte on other English", ".3f", True, 0.001),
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
    new_tokens: int
    choice: str  # why that many
    stages: list[str]  # the names of their run folders
    before: Figures
    after: Figures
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
        changes = [_change(each, before[each.key], after[each.key]) for each in _MEASURES if before[each.key]]
        changes += [change for test in self.tests for change in test.changes]
        return sorted(changes, key=lambda change: not change.is_worse)


def _change(measure: _Measure, before: float, after: float) -> Change:
    ratio = after / before
    is_level = abs(ratio - 1) < measure.noise
    is_worse = not is_level and (ratio > 1) == measure.is_cost
    if is_level:
        verdict = "about the same"
    elif measure.is_cost:
        verdict = f"{abs(ratio - 1):.1%} {'worse' if is_worse else 'better'}"
    else:
        verdict = f"{ratio:.2f} times as many"
    return Change(measure.title, format(before, measure.form), format(after, measure.form), verdict, is_worse)
