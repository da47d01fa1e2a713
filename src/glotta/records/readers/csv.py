"""CSV and TSV. The delimiter is whichever brings out a header, whatever the file is called."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any

from glotta.errors import UserError
from glotta.records import limits
from glotta.records.readers.files import ROWS_BETWEEN_REPORTS, DataFile, open_text
from glotta.records.readers.tables import Line, find_header, split_head, table_rows
from glotta.records.types import BadRecord, Place, Row

DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1 << 16

_NO_DELIMITER = "\x1f"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)  # Excel's way to name the delimiter

Dialect = dict[str, Any]


def read_csv(file: DataFile) -> Iterator[Row | BadRecord]:
    csv.field_size_limit(max(csv.field_size_limit(), limits.MAX_RECORD_CHARACTERS))
    with open_text(file) as (text, report_progress):
        lines = iter(lambda: text.readline(limits.MAX_RECORD_CHARACTERS + 1), "")
        sample, size = [], 0
        while size < SAMPLE_CHARACTERS and (line := next(lines, "")):
            sample.append(line)
            size += len(line)
        delimiters = DELIMITERS
        if sample and (declared := _DECLARATION.fullmatch(sample[0])):
            delimiters, sample[0] = declared[1], "\n"
        parsed = _parse(chain(sample, lines), file.name, _dialect(sample, delimiters, file))
        for count, row in enumerate(table_rows(*split_head(parsed), file, ragged=False), start=1):
            yield row
            if count % ROWS_BETWEEN_REPORTS == 0:
                report_progress()


def _dialect(sample: list[str], delimiters: str, file: DataFile) -> Dialect:
    dialects = [{"delimiter": delimiter, "skipinitialspace": True} for delimiter in delimiters]
    _, header, dialect = max(((*_header(sample, dialect, file), dialect) for dialect in dialects), key=lambda x: x[0])
    if not header or len(header.cells) == 1:  # in a single column, a comma is a comma
        return {"delimiter": _NO_DELIMITER}
    assert header.place.number
    # Spaces after a delimiter are layout if the header has them too, and otherwise part of the text.
    dialect["skipinitialspace"] = f"{dialect['delimiter']} " in sample[header.place.number - 1]
    if dialect["delimiter"] == "\t" and not _quotes_pair_up(sample):
        dialect["quoting"] = csv.QUOTE_NONE
    return dialect


def _header(sample: list[str], dialect: Dialect, file: DataFile) -> tuple[tuple[int, int], Line | None]:
    """How well the dialect fits, and the header that it finds."""
    head, _ = split_head(_parse(sample, file.name, dialect, strict=False))
    if not head:
        return (0, 0), None
    index, score = find_header(head, file)
    cells = len(head[index].cells)
    alike = sum(len(line.cells) == cells for line in islice(head, index, None)) if cells > 1 else 0
    return (score, cells if score else alike), head[index]


def _quotes_pair_up(sample: list[str]) -> bool:
    """Many programs write TSV with no quoting, so that a quotation mark is just a character."""
    try:
        list(csv.reader(sample, delimiter="\t", strict=True))
    except csv.Error as error:
        return "end of data" in str(error) and sum(map(len, sample)) >= SAMPLE_CHARACTERS
    return True


def _parse(lines: Iterable[str], name: str, dialect: Dialect, *, strict: bool = True) -> Iterator[Line]:
    place, size = Place(name, 1), 0

    def within_limit() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > limits.MAX_RECORD_CHARACTERS:
                raise UserError(f"{place}: {limits.too_long('row')}.", "Close its quotation marks, or shorten it.")
            yield line

    reader = csv.reader(within_limit(), strict=strict, **dialect)
    try:
        for cells in reader:
            yield Line(place, cells)
            place, size = Place(name, reader.line_num + 1), 0
    except csv.Error:
        remedy = 'Put the whole cell in quotation marks, and double those within it: "say ""hi""".'
        raise UserError(f"{place}: a quoted cell in this row is not closed where it ends.", f"{remedy}") from None
