"""Reads documents, conversations and pairs: `readers` turn bytes into rows, and `formats` rows into records."""

from glotta.records.bad_records import BadRecordPolicy, check_kind
from glotta.records.discovery import (
    Stamps,
    every_file,
    is_note,
    is_spreadsheet,
    local_files,
    source_files,
    source_fingerprint,
    source_stamps,
)
from glotta.records.errors import SourceError, UnknownFormat
from glotta.records.formats.registry import EXPECTED_KEYS
from glotta.records.readers import is_plain_text, raw_format_of, reader_for
from glotta.records.readers.encodings import count_utf8
from glotta.records.readers.files import DataFile, open_bytes, open_text, type_of
from glotta.records.reading import ColumnNames, parse_columns, read_annotated, read_records, read_rows, source_at
from glotta.records.strings import find_flaw, plain_key
from glotta.records.tasks.last_words import LastWord, plain_words, read_last_words
from glotta.records.tasks.prompts import ANSWER_KEY, Prompt, read_prompts, stream_prompts
from glotta.records.tasks.questions import Question, read_minimal_pairs, read_questions
from glotta.records.tasks.rows import groups_of
from glotta.records.tasks.translations import Translation, read_translations
from glotta.records.texts import Files, Texts, as_documents, sources_at
from glotta.records.types import (
    SPEAKER_LABEL,
    STRETCHES,
    BadRecord,
    Conversation,
    Document,
    LeftOut,
    Message,
    Pair,
    Place,
    Record,
    Row,
    as_context,
)

__all__ = [
    "ANSWER_KEY",
    "EXPECTED_KEYS",
    "SPEAKER_LABEL",
    "STRETCHES",
    "BadRecord",
    "BadRecordPolicy",
    "ColumnNames",
    "Conversation",
    "DataFile",
    "Document",
    "Files",
    "LastWord",
    "LeftOut",
    "Message",
    "Pair",
    "Place",
    "Prompt",
    "Question",
    "Record",
    "Row",
    "SourceError",
    "Stamps",
    "Texts",
    "Translation",
    "UnknownFormat",
    "as_context",
    "as_documents",
    "check_kind",
    "count_utf8",
    "every_file",
    "find_flaw",
    "groups_of",
    "is_note",
    "is_plain_text",
    "is_spreadsheet",
    "local_files",
    "open_bytes",
    "open_text",
    "parse_columns",
    "plain_key",
    "plain_words",
    "raw_format_of",
    "read_annotated",
    "read_last_words",
    "read_minimal_pairs",
    "read_prompts",
    "read_questions",
    "read_records",
    "read_rows",
    "read_translations",
    "reader_for",
    "source_at",
    "source_files",
    "source_fingerprint",
    "source_stamps",
    "sources_at",
    "stream_prompts",
    "type_of",
]
