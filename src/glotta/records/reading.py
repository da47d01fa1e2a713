"""Reads a source as one stream of records, or of rows as they are stored."""

import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path
from typing import Any

from glotta.console import listed, say_once, warn_once
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.discovery import source_files
from glotta.records.errors import UnknownFormat
from glotta.records.formats import shapes
from glotta.records.formats.columns import Columns
from glotta.records.formats.registry import EXPECTED_KEYS
from glotta.records.hub import HubFile
from glotta.records.readers import is_plain_text, reader_for
from glotta.records.readers.files import DataFile, OnProgress
from glotta.records.strings import plain_key, quoted
from glotta.records.subsample import sampled
from glotta.records.types import BadRecord, Document, Place, Record, Row

ROWS_TO_RECOGNISE = 20
ROWS_TO_FIND_COLUMNS = 1000  # JSON may leave an optional key out of most records
MAX_KEYS_NOTED = 50

ColumnNames = str | Mapping[str, str] | None  # as text, KEY=COLUMN,...
Item = Row | Document | BadRecord


def read_records(source: Source, on_progress: OnProgress | None = None) -> Iterator[Record | BadRecord]:
    """Yields every record of the source, in file order. A fault that spoils a whole file raises `UserError`."""
    files, meter = source_files(source), _ProgressMeter(on_progress)
    text_files = len(files) if all(is_plain_text(file.name) for file in files) else 0
    if text_files and source.columns:
        raise UserError(f"{source.path} is plain text, which has no columns.", "Remove columns.")
    records = _records(files, source, meter)
    yield from records if source.sample is None else sampled(records, source.sample, source.path, text_files)
    meter.report(1.0)


def _records(files: Sequence[Path | HubFile], source: Source, meter: "_ProgressMeter") -> Iterator[Record | BadRecord]:
    columns = Columns(source)
    unused = _UnusedKeys(columns)
    sizes = [file.stat().st_size if isinstance(file, Path) else 1 for file in files]
    total, done = max(sum(sizes), 1), 0
    for file, size in zip(files, sizes, strict=True):
        items = _read_file(file, source, columns.used, meter.span(done / total, (done + size) / total))
        for item in _if_recognised(items, columns, str(file)):
            if isinstance(item, Row):
                unused.note(item)
                yield from columns.records(item)
            else:
                yield item
        done += size
        meter.report(done / total)


def read_annotated(source: Source) -> Iterator[tuple[Record | BadRecord, dict[str, Any]]]:
    """Yields every record with those keys of its row that play no part in it, such as an id or an address."""
    columns = Columns(source)
    for file in source_files(source):
        for item in _if_recognised(_read_file(file, source, columns.used, lambda _: None), columns, str(file)):
            if not isinstance(item, Row):
                yield item, {}
                continue
            row = item.value if isinstance(item.value, dict) else {}
            used = columns.used(row)
            others = {key: value for key, value in row.items() if key not in used}
            yield from ((record, others) for record in columns.records(item))


def _if_recognised(items: Iterator[Item], columns: Columns, name: str) -> Iterator[Item]:
    """Returns the items if the file starts with a known format. Any other file is refused whole, not row by row."""
    head: list[Item] = []
    keys: dict[str, Any] = {}  # each with its longest value
    recognised = False
    for item in islice(items, ROWS_TO_FIND_COLUMNS):
        head.append(item)
        if isinstance(item, Row) and isinstance(item.value, dict):
            keys |= {key: max(keys.get(key), value, key=_length) for key, value in item.value.items()}
        recognised = recognised or not isinstance(item, Row) or columns.recognises(item.value)
        if recognised and not (keys and columns.missing(keys)):
            return chain(head, items)
        if not recognised and len(head) == ROWS_TO_RECOGNISE:
            break
    if not head:
        warn_once(f"{name} holds no records.")
        return items
    if keys:
        raise columns.refusal(Place(name) if recognised else head[0].place, keys)
    assert isinstance(head[0], Row)
    raise UnknownFormat(str(next(columns.records(head[0]))), f"A record needs {EXPECTED_KEYS}.")


def _length(value: Any) -> int:
    return len(value) if isinstance(value, str | list) else -1


@dataclass
class _ProgressMeter:
    """Reports progress that only moves forward, even when a lazy document is read late or twice."""

    on_progress: OnProgress | None
    reached: float = 0.0

    def span(self, start: float, end: float) -> OnProgress:
        return lambda fraction: self.report(min(start + fraction * (end - start), end))

    def report(self, fraction: float) -> None:
        if self.on_progress and fraction > self.reached:
            self.reached = fraction
            self.on_progress(fraction)


class _UnusedKeys:
    """Names each key that is left out, once: it may be a misspelt "input", or a context that the answer needs."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._seen: set[str] = set()

    def note(self, row: Row) -> None:
        if not isinstance(row.value, dict) or self._seen.issuperset(row.value) or len(self._seen) > MAX_KEYS_NOTED:
            return
        if used := self._columns.used(row.value):
            if keys := [key for key in row.value if key not in self._seen and key not in used]:
                say_once(f"{row.place}: not used for training: {listed(map(quoted, keys), MAX_KEYS_NOTED)}.")
            # Whether a verdict is used depends on its value, so each is looked at.
            self._seen.update(key for key in row.value if key not in used or plain_key(key) not in shapes.VERDICT)


def source_at(data: str | os.PathLike[str], columns: ColumnNames = None) -> Source:
    """Returns the source that a path and any --columns on the command line stand for."""
    if not (path := os.fspath(data)).strip():
        raise UserError("--data is empty.", "Give a file, a folder or a glob.")
    return Source(path=os.path.expanduser(path), columns=parse_columns(columns))  # noqa: PTH111 - Path would spoil hf://


def parse_columns(columns: ColumnNames) -> dict[str, str] | None:
    """Returns the file's column for each of glotta's keys. A column's name may itself hold a comma."""
    if not columns:
        return None
    if isinstance(columns, str):
        items = (item.partition("=") for item in re.split(r"[,;](?=\s*\w+\s*=)", columns))
        pairs = [(ours.strip(), theirs.strip()) for ours, _, theirs in items]
    else:
        pairs = list(columns.items())
    if not all(ours and theirs for ours, theirs in pairs) or len(dict(pairs)) < len(pairs):
        remedy = "Give each key once, with the file's column after it: prompt=Frage,completion=Antwort."
        raise UserError(f"--columns is {quoted(columns)}.", remedy)
    return dict(pairs)


def read_rows(source: Source, keys: Collection[str]) -> Iterator[Item]:
    """Yields rows as they are stored, for records that are not training data. A table's header is found by `keys`."""
    columns = source.columns or {}
    if unknown := [key for key in columns if plain_key(key) not in keys]:
        problem = f"{quoted(unknown[0])} in --columns is not a key that this command reads."
        raise UserError(problem, f"Put one of {listed(sorted(keys))} first, and the file's column after it.")
    wanted = {*keys, *map(plain_key, columns.values())}

    def used(names: Collection[str]) -> list[str]:
        return [name for name in names if plain_key(name) in wanted]

    for file in source_files(source):
        if columns and is_plain_text(file.name):
            raise UserError(f"{file} is plain text, which has no columns.", "Remove --columns.")
        yield from _read_file(file, source, used, lambda _: None)


def _read_file(
    file: Path | HubFile, source: Source, used_keys: Callable[[Collection[str]], list[str]], on_progress: OnProgress
) -> Iterator[Item]:
    read = reader_for(file.name)
    assert read
    path = file if isinstance(file, Path) else file.download()
    if not path.stat().st_size and path != Path(source.path):  # one file of a folder, even an archive, may be empty
        return iter(())
    return read(DataFile(path, str(file), source.encoding, used_keys, on_progress))
