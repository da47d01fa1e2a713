"""Data files as documents and conversations: `readers` turn bytes into rows, and `formats` turns rows into records."""

from glotta.records.discovery import source_files
from glotta.records.reading import read_records
from glotta.records.types import BadRecord, Conversation, Document, Message, Place, Record

__all__ = ["BadRecord", "Conversation", "Document", "Message", "Place", "Record", "read_records", "source_files"]
