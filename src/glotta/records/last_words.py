"""Reads sentences whose last word is to be predicted, and says what counts as the same word."""

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass

from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.formats.columns import named_fields
from glotta.records.formats.fields import Fault, as_text
from glotta.records.reading import read_rows
from glotta.records.strings import quoted
from glotta.records.types import BadRecord, Document, Place, Row

KEYS = ("sentence", "last_word")

# Those of Latin, Greek and Cyrillic. The marks of other scripts are vowels, without which a word is another.
_ACCENTS = re.compile("[\u0300-\u036f]")
_WORD = re.compile(r"[^ '-]+(?:['-][^ '-]+)*")


@dataclass(frozen=True, slots=True)
class LastWord:
    """A sentence, and the word that should follow it."""

    place: Place
    sentence: str
    word: str  # as `plain_words` spells it


def read_last_words(source: Source) -> Iterator[LastWord | BadRecord]:
    for item in read_rows(source, KEYS):
        if isinstance(item, Document):
            raise UserError(f"{item.place} is plain text.", 'Give records with "sentence" and "last_word".')
        try:
            yield _last_word(item, source) if isinstance(item, Row) else item
        except Fault as fault:
            yield BadRecord(item.place, str(fault))


def plain_words(text: str) -> list[str]:
    """Returns the text's words without case or accents. A hyphen or an apostrophe inside a word is part of it."""
    plain = _ACCENTS.sub("", unicodedata.normalize("NFD", text.casefold())).replace("’", "'")
    return _WORD.findall("".join(c if unicodedata.category(c)[0] in "LMN" or c in "'-" else " " for c in plain))


def _last_word(row: Row, source: Source) -> LastWord:
    fields = named_fields(row.value, source)
    sentence, written = (as_text(fields.get(key), f'"{key}"') for key in KEYS)
    if len(words := plain_words(written)) != 1:
        raise Fault(f'"last_word" is {quoted(written)}, which is not one word')
    return LastWord(row.place, sentence, words[0])
