"""Reads the files that training reads too: plain text, JSON, tables and the like."""

import math
from collections.abc import Iterator

from glotta.corpus.reading.files import Found, in_parts
from glotta.recipe import Source
from glotta.records import BadRecord, Document, as_documents, plain_key, read_annotated


def read_records(source: Source) -> Iterator[Found]:
    """A conversation is one document, of its messages. A row's other keys are its metadata."""
    for record, others in read_annotated(source):
        fields = {key: value for key, value in others.items() if _is_metadata(value)}
        id = next((fields.pop(key) for key in list(fields) if plain_key(key) == "id"), None)
        if isinstance(fields.get("metadata"), dict):
            fields |= fields.pop("metadata")
        if isinstance(record, BadRecord):
            yield Found("", "text", record.place.number, id, fields, failure=record.cause)
            continue
        messages = ("".join(each.pieces) for each in as_documents(record))
        pieces = record.pieces if isinstance(record, Document) else ["\n\n".join(messages)]
        yield from in_parts(Found("", "text", record.place.number, id, fields), pieces)


def _is_metadata(value: object) -> bool:
    """JSON has no place for bytes, or for the NaN by which pandas means none."""
    return not (value is None or isinstance(value, bytes) or (isinstance(value, float) and not math.isfinite(value)))
