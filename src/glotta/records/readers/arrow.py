"""Reads Parquet and Arrow files with pyarrow, a batch of rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

from glotta.errors import UserError, first_line
from glotta.records import limits
from glotta.records.readers.files import DataFile
from glotta.records.types import BadRecord, Place, Row

BATCH_ROWS = 256
BATCH_BYTES = 1 << 24
BUFFER_BYTES = 1 << 20


def read_parquet(file: DataFile) -> Iterator[Row | BadRecord]:
    return _read(file, _parquet_batches, "Parquet")


def read_arrow(file: DataFile) -> Iterator[Row | BadRecord]:
    return _read(file, _arrow_batches, "Arrow")


def _read(file: DataFile, batches: Callable[[DataFile], Iterator[Any]], kind: str) -> Iterator[Row | BadRecord]:
    import pyarrow as pa  # slow to import, and most jobs have no use for it

    try:
        rows = (row for batch in batches(file) for row in _rows_of(batch))
        for number, row in enumerate(rows, start=1):
            place = Place(file.name, number, "row")
            yield BadRecord(place, row) if isinstance(row, str) else Row(place, row)
    except (pa.ArrowException, OSError, KeyError, OverflowError, ValueError) as error:
        problem = f"not readable as {kind}: {first_line(error)}"
        raise UserError(f"{file.name}: {problem}", "Export or download it again.") from None


def _parquet_batches(file: DataFile) -> Iterator[Any]:
    import pyarrow.parquet as pq

    # Without a buffer size, a whole row group is read at once.
    with pq.ParquetFile(file.path, buffer_size=BUFFER_BYTES, pre_buffer=False) as table:
        groups = [table.metadata.row_group(index) for index in range(table.num_row_groups)]
        row_bytes = max((group.total_byte_size // max(group.num_rows, 1) for group in groups), default=0)
        done = 0
        for batch in table.iter_batches(min(BATCH_ROWS, BATCH_BYTES // (row_bytes + 1) + 1), use_threads=False):
            yield batch
            done += len(batch)
            file.on_progress(done / max(table.metadata.num_rows, 1))


def _arrow_batches(file: DataFile) -> Iterator[Any]:
    import pyarrow as pa

    with pa.memory_map(str(file.path)) as stored:
        is_stream = stored.read_at(6, 0) != b"ARROW1"  # `datasets` writes streams
        stored.seek(0)
        table = pa.ipc.open_stream(stored) if is_stream else pa.ipc.open_file(stored)
        for batch in table if is_stream else map(table.get_batch, range(table.num_record_batches)):
            yield from (batch.slice(start, BATCH_ROWS) for start in range(0, len(batch), BATCH_ROWS))
            file.on_progress(stored.tell() / stored.size())


def _rows_of(batch: Any) -> Iterator[dict[str, Any] | str]:
    """Yields each row as Python values, or else what is wrong with it."""
    try:
        if batch.nbytes <= limits.MAX_RECORD_CHARACTERS:
            rows = batch.to_pylist(maps_as_pydicts="strict")
            return iter([{key: _without_null_fields(value) for key, value in row.items()} for row in rows])
        cause = limits.too_long("row", "bytes")
    except UnicodeDecodeError:
        cause = "the row holds bytes that are not valid UTF-8"
    except RecursionError:
        cause = "the record is nested too deeply"
    if len(batch) == 1:
        return iter([cause])
    return (row for index in range(len(batch)) for row in _rows_of(batch.slice(index, 1)))


def _without_null_fields(value: Any) -> Any:
    """Returns the value without null fields: a struct column gives each row the fields of all the others."""
    if isinstance(value, dict):
        return {key: _without_null_fields(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_null_fields(item) for item in value]
    return value
