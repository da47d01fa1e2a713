"""What the readers of test records share: named fields, a row's faults, and the column that groups the records."""

from collections.abc import Callable, Collection, Iterator
from typing import Any, TypeVar

from glotta.console import listed
from glotta.errors import UserError, did_you_mean
from glotta.recipe import Source
from glotta.records.formats.columns import named_fields
from glotta.records.formats.fields import Fault, Fields, as_text, is_null
from glotta.records.reading import read_rows
from glotta.records.strings import plain_key, quoted
from glotta.records.types import BadRecord, Document, Place, Row

T = TypeVar("T")

NO_GROUP = "(none)"


def read_parsed(
    source: Source, keys: Collection[str], parse: Callable[[Place, Fields, Fields], T], needs: str
) -> Iterator[T | BadRecord]:
    """Yields what `parse` makes of each row's place, fields and stored value. `needs` tells the user the usual keys."""
    for item in read_rows(source, keys):
        if isinstance(item, Document):
            raise UserError(f"{item.place} is plain text.", f"Give records with {needs}.")
        try:
            yield parse(item.place, named_fields(item.value, source), item.value) if isinstance(item, Row) else item
        except Fault as fault:
            yield BadRecord(item.place, str(fault))


def key_set(fields: Fields, spellings: Collection[tuple[str, ...]]) -> tuple[str, ...]:
    """The first of these sets of keys that the record has whole."""
    if found := next((keys for keys in spellings if fields.keys() >= set(keys)), None):
        return found
    nearest = max(spellings, key=lambda keys: len(fields.keys() & keys))
    raise lacking([key for key in nearest if key not in fields], fields)


def lacking(keys: list[str], fields: Fields, columns: str | None = None) -> Fault:
    needed, found = " and ".join(map(quoted, keys)), listed(map(quoted, fields), 30) or "nothing"
    columns = columns or ",".join(f"{key}=COLUMN" for key in keys)
    return Fault(f"the record lacks {needed}, and has {found} (name its columns with --columns {columns})")


def groups_of(rows: list[dict[str, Any]], column: str, path: str) -> list[str]:
    """Each row's value in `column`, as text."""
    keyed = [{plain_key(key): value for key, value in row.items()} for row in rows]
    if not any(plain_key(column) in row for row in keyed):
        known = dict.fromkeys(str(key) for row in rows for key in row)
        problem = f"{path} has no column {quoted(column)}.{did_you_mean(column, known)}"
        raise UserError(problem, f"Give --by one of: {listed(known, 30)}.")
    values = (row.get(plain_key(column)) for row in keyed)
    try:
        return [
            ("" if is_null(each) else as_text(each, "a value", may_be_blank=True).strip()) or NO_GROUP
            for each in values
        ]
    except Fault as fault:
        raise UserError(f"{path}, column {quoted(column)}: {fault}.", "Give --by a column of names.") from None
