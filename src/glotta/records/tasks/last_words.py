"""Reads sentences whose last word is to be predicted, and says what counts as the same word."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from glotta.recipe import Source
from glotta.records.formats.fields import Fault, Fields, as_text
from glotta.records.strings import quoted
from glotta.records.tasks.rows import read_parsed
from glotta.records.types import BadRecord, Place

KEYS = ("sentence", "last_word")

# Those of Latin, Greek and Cyrillic. The marks of other scripts are vowels, without which a word is another.
_ACCENTS = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^ '-]+(?:['-][^ '-]+)*")


@dataclass(frozen=True, slots=True)
class LastWord:
    """A sentence, and the word that should follow it."""

    place: Place
    record: dict[str, Any]  # as it is stored
    sentence: str
    word: str  # as `plain_words` spells it


def read_last_words(source: Source) -> Iterator[LastWord | BadRecord]:
    return read_parsed(source, KEYS, _last_word, '"sentence" and "last_word"')


def plain_words(text: str) -> list[str]:
    """Returns the text's words without case or accents. A hyphen or an apostrophe inside a word is part of it."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", text.casefold())).replace("’", "'")
    return _WORD.findall("".join(c if unicodedata.category(c)[0] in "LMN" or c in "'-" else " " for c in plain))


def _last_word(place: Place, fields: Fields, record: Fields) -> LastWord:
    sentence, written = (as_text(fields.get(key), f'"{key}"') for key in KEYS)
    if len(words := plain_words(written)) != 1:
        raise Fault(f'"last_word" is {quoted(written)}, which is not one word')
    return LastWord(place, record, sentence, words[0])
