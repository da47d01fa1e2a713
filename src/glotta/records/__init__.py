"""Reads documents, conversations and pairs: `readers` turn bytes into rows, and `formats` rows into records."""

from glotta.records.bad_records import BadRecordPolicy, check_kind
from glotta.records.discovery import Stamps, is_spreadsheet, local_files, source_fingerprint, source_stamps
from glotta.records.errors import SourceError, UnknownFormat
from glotta.records.formats.registry import EXPECTED_KEYS
from glotta.records.reading import ColumnNames, parse_columns, read_records, source_at
from glotta.records.strings import find_flaw
from glotta.records.tasks.last_words import LastWord, plain_words, read_last_words
from glotta.records.tasks.prompts import ANSWER_KEY, Prompt, read_prompts, stream_prompts
from glotta.records.tasks.questions import Question, read_minimal_pairs, read_questions
from glotta.records.tasks.rows import groups_of
from glotta.records.tasks.translations import Translation, read_translations
from glotta.records.texts import Files, Texts, as_documents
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
    "SourceError",
    "Stamps",
    "Texts",
    "Translation",
    "UnknownFormat",
    "as_context",
    "as_documents",
    "check_kind",
    "find_flaw",
    "groups_of",
    "is_spreadsheet",
    "local_files",
    "parse_columns",
    "plain_words",
    "read_last_words",
    "read_minimal_pairs",
    "read_prompts",
    "read_questions",
    "read_records",
    "read_translations",
    "source_at",
    "source_fingerprint",
    "source_stamps",
    "stream_prompts",
]
