"""Records in a form that is short to compare."""

import tracemalloc

from glotta.records.reading import read_records
from glotta.records.types import BadRecord, Document

SYSTEM = {"role": "system", "content": "S"}
USER = {"role": "user", "content": "Q"}
ASSISTANT = {"role": "assistant", "content": "A"}


def shown(records):
    return [_shown(record) for record in records]


def characters_and_peak_memory(source):
    """Reads a source of documents to its end."""
    tracemalloc.start()
    try:
        characters = sum(len(piece) for record in read_records(source) for piece in record.pieces)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    return characters, peak


def _shown(record):
    if isinstance(record, BadRecord):
        return str(record)
    return "".join(record.pieces) if isinstance(record, Document) else [turn["content"] for turn in record.messages]
