"""The types of file that answers are written as, by suffix."""

import csv
import io
import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

from glotta.console import counted, log
from glotta.errors import UserError

Record = dict[str, Any]

_PACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard", ".zstd": "zstandard"}
_NOT_WRITTEN = re.compile(
    r"\.(xls[mb]?|od[st]|numbers|arrow|feather|orc|avro|h5|npy|pkl|pickle|db|sqlite3?|zip|7z|rar|tar|tgz|lz4"
    r"|docx?|rtf|pdf|html?|xml|ya?ml)"
)
_MOST_CELL_CHARACTERS = 32_767
_MOST_ROWS = 1_048_576
_MOST_COLUMNS = 16_384
_NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f\ufffe\uffff]|_(?=x[0-9A-Fa-f]{4}_)")  # and what reads as an escape
_FORMULA = re.compile(r"[=@+-](?![\d.,]*\Z)")


class DoesNotFit(Exception):
    """Why a type of file cannot hold the records, as a clause without a full stop."""


@dataclass(frozen=True)
class AnswerFormat:
    """What a file's name asks for: a type of file, perhaps in an archive."""

    suffix: str  # of the type; ".jsonl" for any that glotta does not know
    packer: str | None  # the module that compresses it

    @classmethod
    def of(cls, path: Path) -> "AnswerFormat":
        packer = _PACKERS.get(path.suffix.lower())
        suffix = (Path(path.stem) if packer else path).suffix.lower()
        if _NOT_WRITTEN.fullmatch(suffix) or (packer and suffix in _BINARY_WRITERS):
            known = f"{', '.join(_TEXT_WRITERS)} (each also as .gz, .zst, .xz or .bz2), {', '.join(_BINARY_WRITERS)}"
            raise UserError(f"{path}: this type of file cannot be written.", f"End --output in one of {known}.")
        return cls(suffix if suffix in _TEXT_WRITERS | _BINARY_WRITERS else ".jsonl", packer)

    @property
    def is_json_lines(self) -> bool:
        return self.suffix == ".jsonl" and not self.packer

    def encode(self, records: list[Record]) -> bytes:
        """The whole file. Raises `DoesNotFit` rather than lose a part of a record."""
        if self.suffix in _BINARY_WRITERS:
            return _BINARY_WRITERS[self.suffix](records)
        content = _TEXT_WRITERS[self.suffix](records).encode()
        return import_module(self.packer).compress(content) if self.packer else content

    def warn_of_formulas(self, records: list[Record], path: Path) -> None:
        """CSV cannot mark a cell as text, and an apostrophe before it would be text to every other reader."""
        if self.suffix in (".csv", ".tsv"):
            cells = (_text(value) for row in _table(records) for value in row)
            if count := sum(bool(_FORMULA.match(cell)) for cell in cells):
                log.warning(
                    "%s has %s that a spreadsheet may run as a formula, for starting with =, +, - or @. "
                    "For a spreadsheet, write .xlsx.",
                    *(path, counted(count, "cell")),
                )


def json_line(value: Any) -> str:
    """A record as one line of JSON. A table's dates become text, and a lone surrogate stays an escape."""
    return _encodable(json.dumps(value, ensure_ascii=False, default=str))


def _encodable(text: str) -> str:
    return text.encode(errors="backslashreplace").decode()


def _table(records: list[Record]) -> list[list[Any]]:
    """The header, with every key of any record, and a row for each record."""
    keys = list(dict.fromkeys(key for record in records for key in record))
    return [keys, *([record.get(key) for key in keys] for record in records)]


def _text(value: Any) -> str:
    """A value as a cell's text. A list or an object becomes JSON, which is how glotta reads one from a table."""
    if isinstance(value, list | dict | bool):
        return json_line(value)
    return "" if value is None else _encodable(str(value))


def _json_lines(records: list[Record]) -> str:
    return "".join(f"{json_line(record)}\n" for record in records)


def _csv(records: list[Record], dialect: str) -> str:
    text = io.StringIO()
    csv.writer(text, dialect).writerows(map(_text, row) for row in _table(records))
    return text.getvalue()


def _xlsx(records: list[Record]) -> bytes:
    from openpyxl import Workbook  # slow to import

    rows, book, file = _table(records), Workbook(), io.BytesIO()
    if len(rows) > _MOST_ROWS or len(rows[0]) > _MOST_COLUMNS:
        raise DoesNotFit(f"a sheet holds at most {_MOST_ROWS:,} rows and {_MOST_COLUMNS:,} columns")
    for number, row in enumerate(rows, start=1):
        for column, value in enumerate(row, start=1):
            # A spreadsheet keeps 15 digits of a number, which would change a long id.
            if isinstance(value, int | float) and abs(value) < 10**15:
                book.active.cell(number, column, value)
            elif text := _NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", _text(value)):
                if len(text.encode("utf-16-le")) > 2 * _MOST_CELL_CHARACTERS:  # openpyxl would cut it in silence
                    limit = f"a cell's {_MOST_CELL_CHARACTERS:,} characters"
                    raise DoesNotFit(f'"{rows[0][column - 1]}" of record {number - 1:,} is longer than {limit}')
                book.active.cell(number, column, text).data_type = "s"  # even if it starts with "="
    book.save(file)
    return file.getvalue()


def _parquet(records: list[Record]) -> bytes:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def written(columns: dict[str, list[Any]]) -> bytes:
        pq.write_table(pa.table(columns), file := io.BytesIO())
        return file.getvalue()

    def storable(values: list[Any]) -> list[Any]:
        """The column, or its values as text if they have no type in common."""
        try:
            written({"column": values})
        except (pa.ArrowException, ValueError, OverflowError):
            return [None if value is None else _text(value) for value in values]
        return values

    return written({_text(key): storable(values) for key, *values in zip(*_table(records), strict=True)})


_TEXT_WRITERS: dict[str, Callable[[list[Record]], str]] = {
    ".jsonl": _json_lines,
    ".csv": partial(_csv, dialect="excel"),
    ".tsv": partial(_csv, dialect="excel-tab"),
}
_BINARY_WRITERS: dict[str, Callable[[list[Record]], bytes]] = {".xlsx": _xlsx, ".parquet": _parquet}
