"""Reads questions with options. A minimal pair is one with no question, and with its right sentence first."""

import ast
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from string import ascii_lowercase
from typing import Any

from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.formats.fields import Fault, Fields, as_list, as_text, unpacked
from glotta.records.strings import quoted
from glotta.records.tasks.rows import key_set, lacking, read_parsed
from glotta.records.types import BadRecord, Place

_PAIRS = (
    ("good", "bad"),
    ("sentence_good", "sentence_bad"),  # BLiMP
    ("source_sentence", "target_sentence"),  # RuBLiMP
    ("sen", "wrong_sen"),  # MultiBLiMP
)
_QUESTIONS = (("question",), ("prompt",))
_LABELS = (("label",), ("answer",), ("correct_answer_num",))
_PASSAGES = ("flores_passage", "passage", "context", "article", "paragraph", "story")
_ONE_TOO_HIGH = ", not from 1"
_MOST_COLUMNS = 10
_STEMS = [f"{stem}{gap}" for stem in ("choice", "option", "mc_answer", "solution") for gap in ("", "_", " ")]
# Options that have a column each, as in XCOPA, Belebele, Global PIQA, INCLUDE and spreadsheets.
_OPTION_COLUMNS = (
    *([f"{stem}{n}" for n in range(_MOST_COLUMNS + 1)] for stem in _STEMS),
    *([f"{stem}{letter}" for letter in ascii_lowercase[:_MOST_COLUMNS]] for stem in (*_STEMS, "")),
)
_CHOICE_KEYS = {
    *(key for keys in (*_QUESTIONS, *_LABELS, _PASSAGES, *_OPTION_COLUMNS) for key in keys),
    *("choices", "premise"),
}


@dataclass(frozen=True, slots=True)
class Question:
    place: Place
    record: dict[str, Any]  # as it is stored
    text: str
    options: list[str]
    label: int  # of the right option
    asks_for: str | None = None  # in COPA's form: "cause" or "effect". The text is then the premise


def read_minimal_pairs(source: Source) -> Iterator[Question | BadRecord]:
    return read_parsed(source, {key for keys in _PAIRS for key in keys}, _minimal_pair, '"good" and "bad"')


def read_questions(source: Source) -> Iterator[Question | BadRecord]:
    """The whole source is read first: labels that count from 1 spoil the records that look sound too."""
    items = list(read_parsed(source, _CHOICE_KEYS, _question, '"question", "choices" and "label"'))
    beyond = [item for item in items if isinstance(item, BadRecord) and item.cause.endswith(_ONE_TOO_HIGH)]
    if beyond and not any(isinstance(item, Question) and item.label == 0 for item in items):
        problem = f"{beyond[0]} No label is 0, so they seem to count from 1."
        raise UserError(problem, "Count from 0 or by letters, or pass --columns correct_answer_num=COLUMN.")
    return iter(items)


def _minimal_pair(place: Place, fields: Fields, record: Fields) -> Question:
    return Question(place, record, "", [_text(fields, key) for key in key_set(fields, _PAIRS)], 0)


def _question(place: Place, fields: Fields, record: Fields) -> Question:
    (asking,), options, (answering,) = key_set(fields, _QUESTIONS), _options(fields), key_set(fields, _LABELS)
    label = _label(answering, _text(fields, answering), options)
    if (relation := _text(fields, asking).lower()) in ("cause", "effect"):
        return Question(place, record, _text(fields, "premise"), options, label, relation)
    if "premise" in fields and relation.rstrip(".").isalpha():
        raise Fault(f'"{asking}" is {quoted(relation)}, where a premise takes "cause", "effect" or a whole question')
    parts = [_text(fields, key) for key in (*_PASSAGES, "premise", asking) if fields.get(key, "") != ""]
    return Question(place, record, "\n".join(parts or [_text(fields, asking)]), options, label)


def _options(fields: Fields) -> list[str]:
    if "choices" in fields:
        listed = as_list(_as_python(unpacked(fields["choices"])), '"choices"')
        options = [as_text(option, "an option").strip() for option in listed]
    elif columns := next((keys for keys in _OPTION_COLUMNS if keys[1] in fields), None):
        filled = [index for index, key in enumerate(columns) if key in fields]
        first = 1 if columns[0].endswith("0") and filled[0] else 0
        options = [_text(fields, key) for key in columns[first : filled[-1] + 1]]
    else:
        raise lacking(["choices"], fields, "choices=COLUMN, or A=COLUMN,B=COLUMN for an option in each")
    if len(options) < 2:
        raise Fault("the question has fewer than two options")
    return options


def _as_python(value: Any) -> Any:
    """The list that pandas has written into a cell. NumPy's form has no commas, and Python would join its items."""
    with suppress(ValueError, SyntaxError, RecursionError, MemoryError):
        return ast.literal_eval(value.strip()) if isinstance(value, str) and re.search(r"['\"\d],", value) else value
    return value


def _label(key: str, given: str, options: list[str]) -> int:
    """The index of the right option, from its number, its letter or its text."""
    if number := re.fullmatch(r"(-?\d{1,9})(?:[.,]0+)?(?:[eE]\+?0+)?", given):
        first = 1 if key == "correct_answer_num" else 0
        if not 0 <= (index := int(number[1]) - first) < len(options):
            hint = _ONE_TOO_HIGH if index == len(options) and not first else ""
            raise Fault(f'"{key}" is {given}, and the options count from {first} to {first + len(options) - 1}{hint}')
        return index
    lettered = [index for index, letter in enumerate(ascii_lowercase[: len(options)]) if given.lower() == letter]
    match sorted({*lettered, *([options.index(given)] if given in options else [])}):
        case [index]:
            return index
        case []:
            raise Fault(f'"{key}" is {quoted(given)}, which is not the number, the letter or the text of an option')
    raise Fault(f'"{key}" is {quoted(given)}, which is the letter of one option and the text of another')


def _text(fields: Fields, key: str) -> str:
    return as_text(fields.get(key), f'"{key}"').strip()
