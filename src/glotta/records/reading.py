"""A source as one stream of records."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

from glotta.console import log
from glotta.errors import UserError
from glotta.recipe import Source
from glotta.records.discovery import source_files
from glotta.records.fields import quoted
from glotta.records.formats import EXPECTED_KEYS, format_of, to_record, unused_keys
from glotta.records.readers import reader_for
from glotta.records.readers.rows import OnProgress, Row
from glotta.records.types import BadRecord, Document, Record

ROWS_TO_RECOGNISE = 20
MAX_KEYS_NOTED = 50

Item = Row | Document | BadRecord


def read_records(source: Source, on_progress: OnProgress | None = None) -> Iterator[Record | BadRecord]:
    """Every record of the source, in file order. A fault that spoils a whole file raises `UserError`."""
    files = source_files(source)
    sizes = [path.stat().st_size for path in files]
    total, done = max(sum(sizes), 1), 0
    meter, unused = _Meter(on_progress), _UnusedKeys()
    for path, size in zip(files, sizes, strict=True):
        for item in _items_of(path, meter.span(done / total, (done + size) / total)):
            if isinstance(item, Row):
                record = to_record(item)
                if not isinstance(record, BadRecord):
                    unused.note(item)
                yield record
            else:
                yield item
        done += size
        meter.report(done / total)
    meter.report(1.0)


def _items_of(path: Path, on_progress: OnProgress) -> Iterator[Item]:
    """The file's items. One that starts with nothing recognisable is refused whole, rather than skipped row by row."""
    read = reader_for(path)
    assert read
    items = read(path, on_progress)
    head: list[Item] = []
    for item in items:
        head.append(item)
        if not isinstance(item, Row) or (isinstance(item.value, dict) and format_of(item.value)):
            return chain(head, items)
        if len(head) == ROWS_TO_RECOGNISE:
            break
    if head and isinstance(first := head[0], Row):
        raise UserError(f"{to_record(first)}\nEach record needs the keys {EXPECTED_KEYS}.")
    log.warning("%s holds no records.", path)
    return items


@dataclass
class _Meter:
    """Progress that only moves forward, even when a lazy document is read late or twice."""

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

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def note(self, row: Row) -> None:
        if self._seen.issuperset(row.value) or len(self._seen) > MAX_KEYS_NOTED:
            return
        if keys := [key for key in unused_keys(row.value) if key not in self._seen]:
            log.info("%s: not used for training: %s.", row.place, ", ".join(map(quoted, keys[:MAX_KEYS_NOTED])))
        self._seen.update(row.value)
