"""Turns bytes into rows, with one reader for each type of file. What a row means is left to `formats`."""

import re
from collections.abc import Callable, Iterator
from pathlib import PurePath

from glotta.records.readers.arrow import read_arrow, read_parquet
from glotta.records.readers.csv import read_csv
from glotta.records.readers.files import DataFile, type_of
from glotta.records.readers.json import read_json
from glotta.records.readers.text import read_text
from glotta.records.readers.xlsx import read_xlsx
from glotta.records.types import BadRecord, Document, Row

Reader = Callable[[DataFile], Iterator[Row | Document | BadRecord]]

_TEXT_READERS: dict[str, Reader] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".csv": read_csv,
    ".tsv": read_csv,
    ".txt": read_text,
    ".md": read_text,
}
_BINARY_READERS: dict[str, Reader] = {
    ".parquet": read_parquet,
    ".arrow": read_arrow,
    ".xlsx": read_xlsx,
}
# Documents as they are published, which only `glotta prepare` reads.
_RAW_FORMATS = {
    r"\.(html?|xhtml)": "html",
    r"\.(warc|wet)": "warc",
    r"\.pdf": "pdf",
    r"\.docx": "docx",
    r"\.epub": "epub",
    r"\.(srt|vtt)": "subtitles",
    r"\.xml(-p\d+p\d+)?": "wiki",  # a large dump comes in parts
}
SUFFIXES = f"{', '.join(_TEXT_READERS)} (each also as .gz, .zst, .xz or .bz2), {', '.join(_BINARY_READERS)}"


def reader_for(name: str) -> Reader | None:
    """Returns the reader for a file's suffix, if there is one."""
    return _TEXT_READERS.get(type_of(name)) or _BINARY_READERS.get(PurePath(name).suffix.lower())


def raw_format_of(name: str) -> str | None:
    return next((format for suffix, format in _RAW_FORMATS.items() if re.fullmatch(suffix, type_of(name))), None)


def is_plain_text(name: str) -> bool:
    return reader_for(name) is read_text
