"""The junk and repetition filters. They count letters and not words, and give way to what is usual in the corpus."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median

import numpy as np
import regex

from glotta.corpus.document import Change, Document, removal
from glotta.corpus.letters import letters_of
from glotta.corpus.steps import Step

_LEAST_LETTERS = "least letters"

# Addresses, tags and signs.
_NOT_WORDS = regex.compile(r"(?<![!-~])[!-~]{30,}|</?[a-zA-Z][^<>\n]{0,300}>|[^\p{L}\p{M}\s]+")
_BROKEN = regex.compile(r"[\ufffd\p{Co}]|\(cid:\d+\)|\?{4,}")
_ENDS_IN_PUNCTUATION = regex.compile(r"(?r)\p{P}\s*$")
_SHORT_LINE, _LINES_OF_A_LIST = 20, 8
_HIGHEST_LIMIT = 0.9  # so that a corpus of junk is not taken for the norm


@dataclass(frozen=True)
class Rule:
    step: Step
    what: str  # as in "70% of it is ..."
    share: Callable[[str], float]
    limit: float  # for a corpus that usually has none


def _not_words(text: str) -> float:
    return 1 - len("".join(_NOT_WORDS.sub("", text).split())) / max(len("".join(text.split())), 1)


def _broken(text: str) -> float:
    return sum(map(len, _BROKEN.findall(text))) / len(text)


def _list_items(text: str) -> float:
    lengths = letters_of(text).line_lengths.tolist()
    lines = zip(text.split("\n"), lengths, strict=True)
    items = [length for line, length in lines if 0 < length < _SHORT_LINE and not _ENDS_IN_PUNCTUATION.match(line)]
    return sum(items) / sum(lengths) if len(items) >= _LINES_OF_A_LIST else 0


def _repeats(hashes: np.ndarray, within: int) -> float:
    """The share of the hashes that have occurred before in their block: a long book may well repeat itself."""
    blocks = (np.sort(hashes[start : start + within]) for start in range(0, len(hashes), within))
    return sum(np.count_nonzero(block[1:] == block[:-1]) for block in blocks) / max(len(hashes), 1)


RULES = (
    Rule(Step.JUNK, "digits, signs, addresses or tags", _not_words, 0.5),
    Rule(Step.JUNK, "broken characters", _broken, 0.03),
    Rule(Step.JUNK, "short lines, as in a menu", _list_items, 0.8),
    Rule(Step.REPETITION, "repeated phrases", lambda text: _repeats(letters_of(text).shingles, 8000), 0.4),
    Rule(Step.REPETITION, "repeated words", lambda text: _repeats(letters_of(text).thirds, 1000), 0.55),
)


def limits_for(sample: Sequence[str]) -> dict[str, float]:
    """Each rule's limit, counted from the share that the corpus's median document has."""
    usual = {rule: median(map(rule.share, sample)) if sample else 0 for rule in RULES}
    limits = {rule.what: min(share + rule.limit * (1 - share), _HIGHEST_LIMIT) for rule, share in usual.items()}
    length = median(len(letters_of(text)) for text in sample) if sample else 0
    return {name: round(limit, 3) for name, limit in limits.items()} | {_LEAST_LETTERS: min(length // 20, 30)}


def quality(document: Document, step: Step, limits: dict[str, float]) -> Change | None:
    if step is Step.JUNK and (length := len(letters_of(document.text))) < limits[_LEAST_LETTERS]:
        return removal(document, f"it has only {length} letters")
    for rule in RULES:
        if rule.step is step and (share := rule.share(document.text)) > limits[rule.what]:
            return removal(document, f"{share:.0%} of it is {rule.what}, and the limit is {limits[rule.what]:.0%}")
    return None
