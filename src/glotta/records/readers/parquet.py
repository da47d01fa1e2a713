"""Parquet, a batch of rows at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from glotta.errors import UserError, first_line
from glotta.records.readers.rows import OnProgress, Row
from glotta.records.types import BadRecord, Place

BATCH_ROWS = 256
BUFFER_BYTES = 1 << 20


def read_parquet(path: Path, on_progress: OnProgress) -> Iterator[Row | BadRecord]:
    import pyarrow as pa  # slow to import, and most jobs have no Parquet
    import pyarrow.parquet as pq

    name, number = str(path), 0
    try:
        # Without a buffer size, a whole row group is read at once.
        with pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
            for batch in file.iter_batches(BATCH_ROWS, use_threads=False):
                for columns in _rows_of(batch):
                    number += 1
                    place = Place(name, number, "row")
                    if columns is None:
                        yield BadRecord(place, "the row holds bytes that are not valid UTF-8")
                    else:
                        yield Row(place, {key: _without_null_fields(value) for key, value in columns.items()})
                on_progress(number / file.metadata.num_rows)
    except (pa.ArrowException, OSError, KeyError, OverflowError) as error:
        raise UserError(f"{path}: not readable as Parquet: {first_line(error)}\nExport or download it again.") from None


def _rows_of(batch: Any) -> list[dict[str, Any] | None]:
    """The batch as Python values, with None for each row that cannot be decoded."""
    try:
        return batch.to_pylist(maps_as_pydicts="strict")
    except UnicodeDecodeError:
        if len(batch) == 1:
            return [None]
        return [row for index in range(len(batch)) for row in _rows_of(batch.slice(index, 1))]


def _without_null_fields(value: Any) -> Any:
    """A struct column has the fields of all its rows, so one tool would otherwise get another's arguments."""
    if isinstance(value, dict):
        return {key: _without_null_fields(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_without_null_fields(item) for item in value]
    return value
