"""Removes text that overlaps an evaluation set: 60 letters of an item in a row, or the whole of a shorter item."""

import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from glotta.console import counted, log
from glotta.corpus.cleaning.extraction import markup
from glotta.corpus.document import Change, Document, cut, removal
from glotta.corpus.letters import SHINGLE, letters_of, runs_of
from glotta.corpus.masking import masked
from glotta.corpus.reading.inputs import MARKUP_FORMATS, documents_in
from glotta.corpus.request import Input
from glotta.corpus.running.tables import columns, open_table
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records import BadRecord, Row, read_rows

MOST_LETTERS = 20_000_000

_OVERLAP = 60  # about the 13 words that GPT-3's authors used
_LONG_DOCUMENT = 20_000  # characters. A shorter one goes whole, since an answer may stand beside its question


@dataclass(frozen=True)
class Exclusion:
    """The table at `path` has each shingle of an item, the letters that make an overlap with it, and its file."""

    path: Path
    names: list[str]

    def __call__(self, document: Document) -> Change | None:
        letters, (shingles, needed, files) = letters_of(document.text), self._table
        places = np.minimum(shingles.searchsorted(letters.shingles), len(shingles) - 1)
        goes, reason = np.zeros(len(letters.line_ends), bool), None
        for start, stop in runs_of(shingles[places] == letters.shingles):
            if (end := stop + SHINGLE - 1) - start >= needed[places[start:stop]].min():
                goes |= (letters.line_ends > start) & (letters.line_starts < end)
                reason = reason or f"it overlaps {self.names[files[places[start]]]}"
        if not reason:
            return None
        return cut(document, goes, reason) if len(document.text) > _LONG_DOCUMENT else removal(document, reason)

    @cached_property
    def _table(self) -> np.ndarray:
        return open_table(self.path)


def exclusion_tables(inputs: list[Input], encoding: str | None) -> list[np.ndarray]:
    tables, total, too_short = [], 0, 0
    for number, input in enumerate(inputs):
        for item in _items_of(input, encoding):
            text = unicodedata.normalize("NFC", item)
            for letters in map(letters_of, dict.fromkeys([text, masked(text)])):  # as the corpus has it by then
                if (total := total + len(letters)) > MOST_LETTERS:
                    raise UserError(f"--exclude has over {MOST_LETTERS:,} letters.", "Give only evaluation sets.")
                tables.append(columns(letters.shingles, min(len(letters), _OVERLAP), number))
            too_short += len(letters) < SHINGLE and len(item.split()) > 2
    if not any(table.size for table in tables):
        raise UserError(f"--exclude holds no text of {SHINGLE} letters or more.", "Give files with longer items.")
    if too_short:
        log.warning("--exclude: not looked for, with under %d letters: %s.", SHINGLE, counted(too_short, "item"))
    return tables


def _items_of(input: Input, encoding: str | None) -> Iterator[str]:
    """Each line of a text, and each string of a record, whatever its keys. What cannot be read would leak."""
    if not input.format:
        log.warning("--exclude: passing over %s.", input.name)
    elif input.format == "records":
        for row in read_rows(Source(path=input.path, encoding=encoding), ()):
            if isinstance(row, BadRecord):
                raise UserError(f"--exclude: {row}", "Fix the record.")
            yield from _items_in(row.value) if isinstance(row, Row) else "".join(row.pieces).split("\n")
    else:
        for found in documents_in(input, None, encoding):
            if found.failure:
                raise UserError(f"--exclude: {input.name}: {found.failure}", "Fix the file.")
            plain = markup(Document(found.text, input.name, format=found.format), MARKUP_FORMATS)
            yield from (plain.text if plain else found.text).split("\n")


def _items_in(record: Any) -> list[str]:
    """A string that is short beside the others is a label or an option, and may be any common phrase."""
    strings = list(_strings(record))
    longest = max(map(len, strings), default=0)
    return [each for each in strings if 2 * len(each) >= longest or len(letters_of(each)) >= _OVERLAP]


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value.encode(errors="replace").decode()
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _strings(item)
