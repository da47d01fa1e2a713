"""Maps a file's keys to glotta's, by letter case or by the source's `columns`, and parses each row in its format."""

from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache
from typing import Any

from glotta.console import listed
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Source, inline
from glotta.records.errors import SourceError, UnknownFormat
from glotta.records.formats import shapes
from glotta.records.formats.conversations import is_tidy_chat
from glotta.records.formats.dialogues import is_dialogue, parse_dialogue
from glotta.records.formats.fields import Fault, Fields, as_object, fields_of, is_null
from glotta.records.formats.marks import verdict
from glotta.records.formats.registry import EXPECTED_KEYS, FORMATS, KNOWN_KEYS, Format, format_of, parse_document
from glotta.records.formats.suggestions import suggest_columns
from glotta.records.strings import plain_key, quoted
from glotta.records.types import BadRecord, Conversation, Place, Record, Row


class Columns:
    """Turns the rows of one source into records."""

    def __init__(self, source: Source) -> None:
        self._renamed = {plain_key(ours): theirs for ours, theirs in (source.columns or {}).items()}
        self._theirs = {plain_key(theirs) for theirs in self._renamed.values()}
        # Keys that the user has named decide the format, whatever else a record holds.
        self._formats = [format for format in FORMATS if format.keys.issuperset(self._renamed)]
        if not self._formats:
            raise self._why_no_format(source.path)
        self._only_a_document = lru_cache(self._uses_only_text)

    def records(self, row: Row) -> Iterator[Record | BadRecord]:
        value, place = row.value, row.place
        try:
            # The bulk of any corpus
            if type(value) is dict and type(value.get("text")) is str and self._only_a_document(tuple(value)):
                yield from parse_document(value, place)
            elif type(value) is dict and len(value) == 1 and not self._renamed and is_tidy_chat(value.get("messages")):
                yield Conversation(place, value["messages"])
            elif is_dialogue(value):
                yield parse_dialogue(value, place)
            elif format := self._format_of(as_object(value, "the record")):
                yield from format.parse(fields_of(self._as_ours(value), "the record", format.keys), place)
            elif value:
                raise Fault(f"the record matches no format; its keys are {_named(value)}")
            else:
                raise Fault("the record is empty")
        except Fault as fault:
            yield BadRecord(place, str(fault))

    def recognises(self, value: Any) -> bool:
        return is_dialogue(value) or (isinstance(value, dict) and self._format_of(value) is not None)

    def used(self, keys: Collection[str]) -> list[str]:
        """Returns those of a row's or a header's keys that play a part in its record."""
        if not (format := self._format_of(keys if isinstance(keys, dict) else dict.fromkeys(keys))):
            return []
        wanted = format.keys.difference(self._renamed) | self._theirs
        if isinstance(keys, dict):  # such as a label that is no boolean
            given = {plain_key(key): value for key, value in keys.items() if not is_null(value) and value != ""}
            wanted -= {key for key in shapes.VERDICT if key in given and verdict(key, given[key]) is None}
        return [key for key in keys if plain_key(key) in wanted]

    def missing(self, keys: Collection[str]) -> list[str]:
        """Returns the columns that the source names and `keys` lacks."""
        present = {plain_key(key) for key in keys}
        return [theirs for theirs in self._renamed.values() if plain_key(theirs) not in present]

    def refusal(self, place: Place, keys: Mapping[str, Any]) -> UserError:
        """Returns the error that says why a file with these keys, each with a value of its own, cannot be read."""
        if missing := self.missing(keys):
            backwards = self._theirs <= KNOWN_KEYS and {plain_key(key) for key in keys}.issuperset(self._renamed)
            remedy = self._turn_round() if backwards else f"Correct columns.{did_you_mean(missing[0], keys)}"
            problem = f"{place}: there is no column {quoted(missing[0])}, only {_named(keys)}."
            return SourceError(problem, remedy, key="columns")
        if self._renamed:
            lacking = self._formats[0].required.difference(self._renamed, map(plain_key, keys))
            problem = f"beside the keys in columns, a record needs {_named(sorted(lacking))}; it has {_named(keys)}"
            return SourceError(f"{place}: {problem}.", "Add that to columns.", key="columns")
        suggestions = suggest_columns(keys)
        example = " or ".join(map(_as_yaml, suggestions))
        return UnknownFormat(
            f"{place}: the record matches no format; its keys are {_named(keys)}.",
            f"A record needs {EXPECTED_KEYS}. Say which keys to use with the source's columns, such as {example}.",
            suggestions=suggestions,
        )

    def _uses_only_text(self, keys: tuple[str, ...]) -> bool:
        return not self._renamed and self.used(keys) == ["text"]

    def _format_of(self, value: dict[str, Any]) -> Format | None:
        return format_of(self._as_ours(value), self._formats)

    def _as_ours(self, value: dict[str, Any]) -> dict[str, Any]:
        return renamed(value, self._renamed)

    def _why_no_format(self, path: str) -> UserError:
        if not (unknown := [key for key in self._renamed if key not in KNOWN_KEYS]):
            problem = f"{path}: no format has the keys {_named(self._renamed)} together."
            return UserError(problem, f"Correct columns: use {EXPECTED_KEYS}.")
        problem = f"{path}: {quoted(unknown[0])} in columns is not one of glotta's keys."
        if self._theirs <= KNOWN_KEYS:
            return UserError(problem, self._turn_round())
        return UserError(problem, f"Use one of {listed(sorted(KNOWN_KEYS))}.{did_you_mean(unknown[0], KNOWN_KEYS)}")

    def _turn_round(self) -> str:
        turned = _as_yaml({theirs: ours for ours, theirs in self._renamed.items()})
        return f"The mapping looks reversed: glotta's key comes first, then the file's. Write columns: {turned}."


def renamed(row: dict[str, Any], columns: Mapping[str, str]) -> dict[str, Any]:
    """Returns the row with each column that `columns` names under glotta's key for it."""
    if not columns:
        return row
    spelled = {plain_key(key): key for key in row} | {key: key for key in row}
    found = {ours: spelled.get(theirs) or spelled.get(plain_key(theirs)) for ours, theirs in columns.items()}
    taken = {*columns, *map(plain_key, columns.values())}
    others = {key: item for key, item in row.items() if plain_key(key) not in taken}
    return others | {ours: row[key] for ours, key in found.items() if key}


def named_fields(row: Any, source: Source) -> Fields:
    """Returns a row's fields under glotta's keys, for records that are not training data."""
    columns = {plain_key(ours): theirs for ours, theirs in (source.columns or {}).items()}
    value = renamed(as_object(row, "the record"), columns)
    if missing := [theirs for ours, theirs in columns.items() if ours not in value]:
        raise Fault(f"there is no column {quoted(missing[0])}, only {_named(row)}")
    return fields_of(value, "the record")


def _named(keys: Collection[str]) -> str:
    return listed(map(quoted, keys), 30)


def _as_yaml(mapping: Mapping[str, str]) -> str:
    return "{" + ", ".join(f"{inline(key)}: {inline(value)}" for key, value in mapping.items()) + "}"
