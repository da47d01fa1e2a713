"""Joins the premise of a COPA question to its options, into one sentence, as lm-eval does for XCOPA."""

import unicodedata
from dataclasses import replace

from glotta.console import listed, say_once
from glotta.errors import UserError
from glotta.language import Language, main_languages
from glotta.records import Question

# What comes before a cause, and before an effect.
_CONNECTIVES = {
    "en": ("because", "therefore"),
    "et": ("sest", "seetõttu"),
    "ht": ("poukisa", "donk sa"),
    "id": ("karena", "maka"),
    "it": ("perché", "quindi"),
    "qu": ("imataq", "chaymi"),
    "sw": ("kwa sababu", "kwa hiyo"),
    "ta": ("காரணமாக", "எனவே"),
    "th": ("เพราะ", "ดังนั้น"),
    "tr": ("çünkü", "bu yüzden"),
    "vi": ("bởi vì", "vì vậy"),
    "zh": ("因为", "所以"),
}


def with_connectives(questions: list[Question], language: Language | None, path: str) -> list[Question]:
    """The questions, with any that are in COPA's form joined. Their language is identified unless it is given."""
    if not (copa := [question for question in questions if question.asks_for]):
        return questions
    candidates = [language] if language else main_languages(" ".join([each.text, *each.options]) for each in copa)[:1]
    known = [
        wider for each in candidates for wider in (each, each.macrolanguage) if wider and wider.code in _CONNECTIVES
    ]
    if not known:
        raise UserError(
            f"{path} is in COPA's form, and glotta has no connecting words for {listed(map(str, candidates)) or 'it'}.",
            f'Write each premise with its "because" or "so" as "question", or give --language: {listed(_CONNECTIVES)}.',
        )
    because, so = _CONNECTIVES[known[0].code]
    say_once(f'{path}: premises are joined to their options by {known[0].name} "{because}" and "{so}".')
    return [_joined(each, because if each.asks_for == "cause" else so) if each.asks_for else each for each in questions]


def _joined(question: Question, connective: str) -> Question:
    premise = question.text[:-1] if unicodedata.category(question.text[-1]).startswith("P") else question.text
    options = [option[0].lower() + option[1:] for option in question.options]
    return replace(question, text=f"{premise} {connective}", options=options, asks_for=None)
