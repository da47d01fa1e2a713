"""Applies a source's `sample`: its first records, or a fraction spread over all of it."""

import random
from collections.abc import Iterable, Iterator
from fractions import Fraction
from itertools import islice

from glotta.console import counted, say_once
from glotta.errors import UserError
from glotta.records.strings import is_blank
from glotta.records.types import BadRecord, Document, Place, Record

PASSAGE_CHARACTERS = 2000
ENOUGH_TEXT_FILES = 100  # with fewer, whole files are too coarse a unit for a fraction

Records = Iterator[Record | BadRecord]


def sampled(records: Records, sample: int | float, name: str, text_files: int) -> Records:
    """Returns the records that `sample` keeps. `text_files` counts the files if all are plain text, and else is 0."""
    if isinstance(sample, int):
        unit = "line" if text_files == 1 else "record"
        say_once(f"{name}: sampling no more than the first {counted(sample, unit)}.")
        return (_cut(record, sample) for record in records) if text_files == 1 else islice(records, sample)
    if sample == 1:
        return records
    if 0 < text_files < ENOUGH_TEXT_FILES:
        return _spread((passage for record in records for passage in _passages(record)), sample, name, "passage")
    return _spread(records, sample, name, "record")


def _spread(records: Records, share: float, name: str, unit: str) -> Records:
    say_once(f"{name}: sampling {share * 100:g}% of the {unit}s, spread over the whole source.")
    seen = kept = 0
    for record, is_picked in zip(records, _picks(share), strict=False):
        seen += 1
        if is_picked:
            kept += 1
            yield record
    if seen and not kept:
        raise UserError(
            f"{name}: sample={share} keeps none of its {counted(seen, unit)}.", "Raise sample, or remove it."
        )
    say_once(f"{name}: sampled {kept:,} of {counted(seen, unit)}.")


def _picks(share: float) -> Iterator[bool]:
    """Yields whether to keep each record: one in each 1/share, each with the same chance (Chromy, 1979).

    After n records, n * share have been picked, rounded down or, when `ahead`, up.
    """
    step, whole = Fraction(str(share)).as_integer_ratio()
    draw = random.Random(0).random  # Python keeps this sequence the same in every version
    owed, ahead = 0, False
    while True:
        before, was_ahead = owed, ahead
        due, owed = divmod(before + step, whole)
        ahead = (ahead and draw() * before < owed) if due else (ahead or draw() * (whole - before) < step)
        yield due + ahead > was_ahead


def _passages(record: Record | BadRecord) -> Records:
    """Yields a text file as short documents, each ending at the end of a line if one is near."""
    if not isinstance(record, Document):
        yield record
        return
    line = 1
    for passage in _split(record.pieces):
        if not is_blank(passage):
            yield Document(Place(record.place.file, line), (passage,))
        line += passage.count("\n")


def _split(pieces: Iterable[str]) -> Iterator[str]:
    text, start = "", 0
    for piece in pieces:
        text, start = text[start:] + piece, 0
        while (latest := start + 2 * PASSAGE_CHARACTERS) <= len(text):
            earliest = start + PASSAGE_CHARACTERS
            end = text.find("\n", earliest, latest) + 1 or text.find(" ", earliest, latest) + 1 or earliest
            yield text[start:end]
            start = end
    yield text[start:]


def _cut(record: Record | BadRecord, lines: int) -> Record | BadRecord:
    return Document(record.place, _FirstLines(record.pieces, lines)) if isinstance(record, Document) else record


class _FirstLines:
    def __init__(self, pieces: Iterable[str], count: int) -> None:
        self._pieces, self._count = pieces, count

    def __iter__(self) -> Iterator[str]:
        left = self._count
        for piece in self._pieces:
            if (lines := piece.count("\n")) >= left:
                yield piece[: len(piece) - len(piece.split("\n", left)[-1])]
                return
            left -= lines
            yield piece
