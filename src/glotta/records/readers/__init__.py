"""One reader for each type of file. A reader knows how rows are stored, and nothing of what their keys mean."""

from collections.abc import Callable, Iterator
from pathlib import Path

from glotta.records.readers.json import read_json
from glotta.records.readers.parquet import read_parquet
from glotta.records.readers.rows import OnProgress, Row
from glotta.records.readers.text import read_text
from glotta.records.types import BadRecord, Document

Reader = Callable[[Path, OnProgress], Iterator[Row | Document | BadRecord]]

_READERS: dict[str, Reader] = {
    ".jsonl": read_json,
    ".ndjson": read_json,
    ".json": read_json,
    ".parquet": read_parquet,
    ".txt": read_text,
    ".md": read_text,
}
SUFFIXES = ", ".join(_READERS)


def reader_for(path: Path) -> Reader | None:
    return _READERS.get(path.suffix.lower())
