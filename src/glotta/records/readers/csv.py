"""Reads CSV and TSV with the standard `csv`. The delimiter is whichever brings out a header, whatever the suffix."""

import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any, NamedTuple

from glotta.console import say_once, warn_once
from glotta.errors import UserError
from glotta.records import limits
from glotta.records.readers.files import ROWS_BETWEEN_REPORTS, DataFile, open_text, type_of
from glotta.records.readers.tables import Line, find_header, split_head, table_rows
from glotta.records.strings import is_blank
from glotta.records.types import BadRecord, Place, Row

DELIMITERS = ",;\t|"
SAMPLE_CHARACTERS = 1 << 16

_NO_DELIMITER = "\x1f"
_DECLARATION = re.compile(r'"?sep=(.)"?[,;\t ]*\n', re.IGNORECASE)  # Excel's way to name the delimiter

Dialect = dict[str, Any]


class _Parsed(NamedTuple):
    """One row, with the lines of the file that it came from."""

    number: int  # of its first line
    lines: list[str]
    cells: list[str] | None  # None if its quoting is broken


def read_csv(file: DataFile) -> Iterator[Row | BadRecord]:
    with open_text(file) as (text, report_progress):
        lines = iter(lambda: text.readline(limits.MAX_RECORD_CHARACTERS + 1), "")
        sample, size = [], 0
        while size < SAMPLE_CHARACTERS and (line := next(lines, "")):
            sample.append(line)
            size += len(line)
        delimiters = DELIMITERS
        if sample and (declared := _DECLARATION.fullmatch(sample[0])):
            delimiters, sample[0] = declared[1], "\n"
        dialect, columns = _choose_dialect(sample, delimiters, file)
        parsed = _parse(chain(sample, lines), file.name, dialect)
        if dialect["delimiter"] == "\t" or (columns == 1 and type_of(file.name) == ".tsv"):
            parsed = _split_merged_rows(parsed, file.name, columns)
        for count, row in enumerate(table_rows(*split_head(_rows(parsed, file.name)), file, ragged=False), start=1):
            yield row
            if count % ROWS_BETWEEN_REPORTS == 0:
                report_progress()


def _choose_dialect(sample: list[str], delimiters: str, file: DataFile) -> tuple[Dialect, int]:
    """Returns the dialect that best brings out a header, and the header's number of cells.

    `csv.Sniffer` goes by how often a character occurs, which titles and prose mislead.
    """
    tried = ((*_try_delimiter(sample, delimiter, file), delimiter) for delimiter in delimiters)
    _, header, delimiter = max(tried, key=lambda attempt: attempt[0])
    if not header or len(header.cells) == 1:  # in a single column, a comma is a comma
        return {"delimiter": _NO_DELIMITER}, 1
    assert header.place.number
    # Spaces after a delimiter are layout if the header has them too, and otherwise part of the text.
    dialect = {"delimiter": delimiter, "skipinitialspace": f"{delimiter} " in sample[header.place.number - 1]}
    if delimiter == "\t" and not _quotes_pair_up(sample):
        say_once(f"{file.name}: its quotation marks do not enclose cells, and are read as text.")
        dialect["quoting"] = csv.QUOTE_NONE
    return dialect, len(header.cells)


def _try_delimiter(sample: list[str], delimiter: str, file: DataFile) -> tuple[tuple[int, int], Line | None]:
    """Returns how well the delimiter fits, and the header that it finds."""
    dialect = {"delimiter": delimiter, "skipinitialspace": True}
    head, _ = split_head(_rows(_parse(sample, file.name, dialect, strict=False), file.name))
    if not head:
        return (0, 0), None
    index, score = find_header(head, file)
    cells = len(head[index].cells)
    alike = sum(len(line.cells) == cells for line in head[index:]) if cells > 1 else 0
    return (score, cells if score else alike), head[index]


def _quotes_pair_up(sample: list[str]) -> bool:
    """Whether a TSV may be quoted. Many programs write it with no quoting, where a quotation mark is just text."""
    reader = csv.reader(sample, delimiter="\t", strict=True)
    try:
        while _next_cells(reader) is not None:
            pass
    except csv.Error as error:
        return "end of data" in str(error) and sum(map(len, sample)) >= SAMPLE_CHARACTERS
    return True


def _split_merged_rows(parsed: Iterable[_Parsed], name: str, columns: int) -> Iterator[_Parsed]:
    """Undoes what a stray quotation mark does to a TSV: it swallows every tab and line end up to the next one."""
    warned: set[str] = set()

    def warn(row: _Parsed, what: str) -> None:
        if what not in warned:
            warned.add(what)
            warn_once(f"{Place(name, row.number)}: {what}. The same goes for any later row like it.")

    for row in parsed:
        if row.cells is not None and not (len(row.lines) > 1 if columns == 1 else _has_one_merged_cell(row.cells)):
            yield row
        elif all(_is_whole_row(line, columns) for line in row.lines if not is_blank(line)):
            warn(row, "a quotation mark is read as text, since it would join or break rows that are whole without it")
            for number, line in enumerate(row.lines, start=row.number):
                yield _Parsed(number, [line], line.rstrip("\n").split("\t"))
        else:
            if row.cells and len(row.lines) > 1:
                warn(row, "a quotation mark opens a cell that takes in the lines below, up to the mark that closes it")
            yield row


def _has_one_merged_cell(cells: list[str]) -> bool:
    """Whether one cell holds a tab, and no other needs quotes: several that do show a program that quotes."""
    return "\t" in "".join(cells) and sum("\t" in cell or "\n" in cell for cell in cells) == 1


def _is_whole_row(line: str, columns: int) -> bool:
    cells = line.split("\t")
    return len(cells) == columns and sum(not is_blank(cell) for cell in cells) > 1  # indented code fills only one


def _rows(parsed: Iterable[_Parsed], name: str) -> Iterator[Line]:
    for row in parsed:
        place = Place(name, row.number)
        if row.cells is None:
            remedy = 'Put the whole cell in quotation marks, and double those within it: "say ""hi""".'
            raise UserError(f"{place}: a quoted cell in this row is not closed where it ends.", remedy)
        yield Line(place, row.cells)


def _parse(lines: Iterable[str], name: str, dialect: Dialect, *, strict: bool = True) -> Iterator[_Parsed]:
    number, size = 1, 0
    taken: list[str] = []

    def within_limit() -> Iterator[str]:
        nonlocal size
        for line in lines:
            if (size := size + len(line)) > limits.MAX_RECORD_CHARACTERS:
                problem = f"{Place(name, number)}: {limits.too_long('row')}."
                raise UserError(problem, "Close its quotation marks, or shorten it.")
            taken.append(line)
            yield line

    reader = csv.reader(within_limit(), strict=strict, **dialect)
    while True:
        try:
            if (cells := _next_cells(reader)) is None:
                return
        except csv.Error:
            cells = None
        yield _Parsed(number, taken, cells)
        number, size, taken = number + len(taken), 0, []


def _next_cells(reader: Iterator[list[str]]) -> list[str] | None:
    """Returns the reader's next row, if any. The limit on a cell is process-wide, so it is raised only meanwhile."""
    limit = csv.field_size_limit(limits.MAX_RECORD_CHARACTERS)
    try:
        return next(reader, None)
    finally:
        csv.field_size_limit(limit)
