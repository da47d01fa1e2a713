"""Data files as documents, conversations and pairs: `readers` turn bytes into rows, and `formats` rows into records."""

from glotta.records.discovery import source_files, source_fingerprint
from glotta.records.reading import read_records
from glotta.records.types import BadRecord, Conversation, Document, Message, Pair, Place, Record

__all__ = [
    "BadRecord",
    "Conversation",
    "Document",
    "Message",
    "Pair",
    "Place",
    "Record",
    "read_records",
    "source_files",
    "source_fingerprint",
]
