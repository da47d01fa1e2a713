"""Reads texts with their reference translations: as records, or line by line from two text files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from glotta.console import counted
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.formats.fields import Fields, as_text
from glotta.records.reading import read_rows
from glotta.records.tasks.rows import key_set, read_parsed
from glotta.records.types import BadRecord, Document, Place

_KEYS = ("source", "reference")


@dataclass(frozen=True, slots=True)
class Translation:
    place: Place
    record: dict[str, Any]  # as it is stored
    source: str
    reference: str


def read_translations(source: Source, reference: Source | None) -> Iterator[Translation | BadRecord]:
    if reference is None:
        return read_parsed(source, _KEYS, _translation, '"source" and "reference", or a second file as --reference')
    ours, theirs = _lines(source), _lines(reference)
    if len(ours) != len(theirs):
        problem = f"{source.path} has {counted(len(ours), 'line')}, and {reference.path} has {len(theirs):,}."
        raise UserError(problem, "Give each line its translation, on the same line of the other file.")
    return _side_by_side(ours, theirs)


def _translation(place: Place, fields: Fields, record: Fields) -> Translation:
    return Translation(place, record, *(as_text(fields[key], f'"{key}"').strip() for key in key_set(fields, [_KEYS])))


def _side_by_side(ours: list[tuple[Place, str]], theirs: list[tuple[Place, str]]) -> Iterator[Translation | BadRecord]:
    for (place, source), (other, reference) in zip(ours, theirs, strict=True):
        if source and reference:
            yield Translation(place, {"source": source, "reference": reference}, source, reference)
        elif source or reference:
            yield BadRecord(other if source else place, f"the line is empty, and {place if source else other} is not")


def _lines(source: Source) -> list[tuple[Place, str]]:
    """Every line up to the last that has text."""
    lines = []
    for item in read_rows(source, _KEYS):
        if isinstance(item, BadRecord):
            raise UserError(str(item), "Give a file with a text on each line.")
        if not isinstance(item, Document):
            remedy = (
                "Give two .txt files, or leave out --reference and name the columns: --columns source=A,reference=B."
            )
            raise UserError(f"{source.path} is not plain text, which --reference goes with.", remedy)
        numbered = enumerate("".join(item.pieces).rstrip().split("\n"), start=1)
        lines += [(Place(item.place.file, number), line.strip()) for number, line in numbered]
    return lines
