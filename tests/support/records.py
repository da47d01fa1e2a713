"""Records in a form that is short to compare."""

from glotta.records.types import BadRecord, Document

SYSTEM = {"role": "system", "content": "S"}
USER = {"role": "user", "content": "Q"}
ASSISTANT = {"role": "assistant", "content": "A"}


def shown(records):
    return [_shown(record) for record in records]


def _shown(record):
    if isinstance(record, BadRecord):
        return str(record)
    return "".join(record.pieces) if isinstance(record, Document) else [turn["content"] for turn in record.messages]
