"""The rows of a path as they are stored, for the jobs whose records are not training data."""

import os
from collections.abc import Collection, Iterator

from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.discovery import locate, on_disk
from glotta.records.fields import plain_key
from glotta.records.readers import reader_for
from glotta.records.readers.rows import DataFile, Row
from glotta.records.types import BadRecord, Document


def source_at(data: str | os.PathLike[str]) -> Source:
    if not (path := os.fspath(data)).strip():
        raise UserError("--data is empty.", "Give a file, a folder or a glob.")
    return Source(path=os.path.expanduser(path))  # noqa: PTH111 - Path would spoil hf://


def read_rows(source: Source, keys: Collection[str]) -> Iterator[Row | Document | BadRecord]:
    """`keys` are those by which a table's header is found."""

    def used(names: Collection[str]) -> list[str]:
        return [name for name in names if plain_key(name) in keys]

    for file in locate(source):
        read = reader_for(file.name)
        assert read
        yield from read(DataFile(on_disk(file), str(file), source.encoding, used, lambda _: None))
