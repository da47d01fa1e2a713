"""Finds the stretches of a document that are in another language than the wanted one.

A short line cannot be identified alone. So the lines are labelled together, by the Viterbi algorithm: each has a score
for each language, and a change of language has a cost.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np

from glotta.language.codes import Language
from glotta.language.identifier import Wanted
from glotta.language.model import NO_LANGUAGE, identifier, ngrams_of

# In nats over the root of a line's bytes, the scale on which py3langid's scores are calibrated.
_COST_OF_A_CHANGE = 1.5
_COST_OF_A_FOREIGN_LINE = 0.3
_COST_OF_A_FOREIGN_START = 0.75
_COST_OF_A_TWINS_LINE = 1.0
_COST_OF_A_FOREIGN_PHRASE = 2.0  # as the whole text, which is too little to tell near languages apart

_PHRASE_BYTES = 50

_TWINS = (("bs", "hr", "sr"), ("id", "ms"), ("nb", "nn", "no"))


def foreign_lines(wanted: Wanted, lines: Sequence[str]) -> list[Language | None]:
    """For each line, the other language that it is in, or None if it is in the wanted one or in no language."""
    if not lines:
        return []
    foreign, costs = _classes(wanted.language, has_sample=bool(wanted.sample))
    scores = [_scores(line, wanted) - costs for line in lines]
    is_a_phrase = sum(len(line.encode()) for line in lines) < _PHRASE_BYTES
    scores[0] -= (_COST_OF_A_FOREIGN_PHRASE if is_a_phrase else _COST_OF_A_FOREIGN_START) * (costs > 0)
    return [foreign[label] for label in _likeliest_path(scores)]


def twins_of(language: Language | None) -> list[Language]:
    """The languages that the identifier often takes for this one, and this one for them."""
    group = next((group for group in _TWINS if language and language.code in group), ())
    return [twin for twin in map(Language.of, group) if twin != language]


@cache
def _classes(wanted: Language | None, *, has_sample: bool) -> tuple[list[Language | None], np.ndarray]:
    """For each of the scores, its language if that is foreign, and what a line in it costs."""
    languages = (None if code == NO_LANGUAGE else Language.of(code) for code in identifier().nb_classes)
    foreign = [None if language and wanted and wanted.includes(language) else language for language in languages]
    foreign += [None] if has_sample else []
    special: dict[Language | None, float] = {None: 0, **dict.fromkeys(twins_of(wanted), _COST_OF_A_TWINS_LINE)}
    return foreign, np.array([special.get(each, _COST_OF_A_FOREIGN_LINE) for each in foreign])


def _scores(line: str, wanted: Wanted) -> np.ndarray:
    ngrams, weights = ngrams_of(line)
    scores = weights @ _log_probabilities()[ngrams]
    if wanted.sample:
        scores = np.append(scores, weights @ wanted.sample.log_probabilities[ngrams])
    return (scores - scores.max()) / math.sqrt(len(line.encode()) or 1)


@cache
def _log_probabilities() -> np.ndarray:
    return identifier().nb_ptc.astype(np.float32)  # converting a line's rows would take longer than all else


def _likeliest_path(scores: list[np.ndarray]) -> list[int]:
    totals, choices = scores[0], []
    for line in scores[1:]:
        leader = int(totals.argmax())
        by_changing = totals[leader] - _COST_OF_A_CHANGE
        choices.append((leader, totals < by_changing))
        totals = np.maximum(totals, by_changing) + line
    path = [int(totals.argmax())]
    for leader, has_changed in reversed(choices):
        path.append(leader if has_changed[path[-1]] else path[-1])
    return path[::-1]
