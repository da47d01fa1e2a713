"""Reads Excel workbooks with openpyxl: every visible sheet that has a header."""

import datetime
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, closing
from decimal import Decimal
from functools import partial
from typing import IO, Any

from glotta.console import say_once, warn_once
from glotta.errors import UserError, first_line
from glotta.records import limits
from glotta.records.readers.files import DataFile
from glotta.records.readers.number_formats import NotUnderstood, format_number, format_text
from glotta.records.readers.tables import Line, Unreadable, find_header, split_head, table_rows
from glotta.records.strings import quoted
from glotta.records.types import BadRecord, Place, Row

_DAMAGE = (zipfile.BadZipFile, zlib.error, OSError, EOFError, LookupError, ValueError, TypeError, SyntaxError)
_MERGED = re.compile(rb'<(?:\w+:)?mergeCell ref="([A-Z]+\d+:[A-Z]+\d+)"')
_ESCAPE = re.compile(r"_x(00[01][0-9A-F]|005F|FFF[EF])_", re.IGNORECASE)  # of what XML cannot hold, and of "_"
_MINUTES_AND_SECONDS = re.compile(r"mm?\\?:?ss(\.0+)?(;@)?", re.IGNORECASE)  # a duration, and no time of day
_ACCOUNTING = (  # openpyxl has the built-in format 44 without its semicolons
    r'_("$"* #,##0.00_)_("$"* \(#,##0.00\)_("$"* "-"??_)_(@_)',
    r'_("$"* #,##0.00_);_("$"* \(#,##0.00\);_("$"* "-"??_);_(@_)',
)
_NOT_CALCULATED = Unreadable("a formula with no saved value; open the workbook in a spreadsheet program and save it")


def read_xlsx(file: DataFile) -> Iterator[Row | BadRecord]:
    try:
        with zipfile.ZipFile(file.path) as archive:
            if sum(part.file_size for part in archive.infolist()) > limits.MAX_WORKBOOK_BYTES:
                limit = f"{limits.MAX_WORKBOOK_BYTES:,} bytes"
                raise UserError(f"{file.name} unpacks to more than the limit of {limit}.", "Save it as CSV.")
        with ExitStack() as stack:
            # openpyxl gives either values or formulas, and only both tell an empty cell from one never calculated.
            values, formulas = (_open(file, stack, data_only=data_only) for data_only in (True, False))
            yield from _rows(list(zip(values.worksheets, formulas.worksheets, strict=True)), file)
    except _DAMAGE as error:
        remedy = "Save it again as an Excel workbook without a password, or as CSV."
        raise UserError(f"{file.name}: not readable as xlsx: {first_line(error)}.", remedy) from None


def _open(file: DataFile, stack: ExitStack, *, data_only: bool) -> Any:
    from openpyxl import load_workbook  # slow to import

    stored = stack.enter_context(file.path.open("rb"))
    with warnings.catch_warnings(action="ignore"):  # about styles and extensions, which are not data
        return stack.enter_context(closing(load_workbook(stored, read_only=True, data_only=data_only)))


def _rows(sheets: list[tuple[Any, Any]], file: DataFile) -> Iterator[Row | BadRecord]:
    tables = []
    for values, formulas in sheets:
        name = f"{file.name}, sheet {quoted(values.title)}" if len(sheets) > 1 else file.name
        head, rest = split_head(_lines(values, formulas, name))
        if head and values.sheet_state != "visible":
            warn_once(f"{name} is hidden, and is passed over.")
        elif head:
            tables.append((name, head, rest, find_header(head, file)[1]))
    if not any(score for *_, score in tables):  # the rows of the fullest sheet will show what is missing
        for _, head, rest, _ in sorted(tables, key=lambda table: -len(table[1]))[:1]:
            yield from table_rows(head, rest, file, ragged=True)
        return
    for name, *_, score in tables:
        if not score:
            warn_once(f"{name} has no header with known columns, and is passed over.")
        elif len(tables) > 1:
            say_once(f"Reading {name}.")
    for number, (_, head, rest, score) in enumerate(tables, start=1):
        if score:
            yield from table_rows(head, rest, file, ragged=True)
        file.on_progress(number / len(tables))


def _lines(values: Any, formulas: Any, name: str) -> Iterator[Line]:
    for sheet in (values, formulas):
        sheet.reset_dimensions()  # some programs record a wrong size, which would cut the table short
    merged = _merged_downwards(values)
    repeated: dict[int, tuple[int, str]] = {}  # by column: the last row, and the text
    for number, rows in enumerate(zip(values.iter_rows(), formulas.iter_rows(), strict=True), start=1):
        texts = dict(enumerate(map(partial(_text, name=name), *rows), start=1))
        repeated |= {column: (last, texts.get(column, "")) for column, last in merged.get(number, [])}
        if any(texts.values()):
            texts |= {column: text for column, (last, text) in repeated.items() if number <= last}
        line = Line(Place(name, number, "row"), [texts.get(column + 1, "") for column in range(max(texts, default=0))])
        if sum(map(len, line.cells)) > limits.MAX_RECORD_CHARACTERS:
            raise UserError(f"{line.place}: {limits.too_long('row')}.", "Shorten it.")
        yield line


def _merged_downwards(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Returns, by first row, the column and last row of each merged cell, whose value is stored only at its top."""
    from openpyxl.utils import range_boundaries

    merged: dict[int, list[tuple[int, int]]] = {}
    with sheet_xml(sheet) as xml:
        tail = b""
        while block := xml.read(1 << 20):
            for cells in _MERGED.findall(tail + block):
                column, first, _, last = range_boundaries(cells.decode())
                merged.setdefault(first, []).append((column, last))
            tail = block[-100:]
    return merged


def sheet_xml(sheet: Any) -> IO[bytes]:
    """Opens the XML of a read-only sheet, by a private method of openpyxl.

    openpyxl's public `merged_cells` needs the whole sheet in memory, and python-calamine gives no number formats.
    """
    return sheet._get_source()  # noqa: SLF001


def _text(cell: Any, formula: Any, name: str) -> str:
    """Returns the cell as the spreadsheet shows it, but a date or a time of day in ISO form."""
    value = cell.value
    if value is None:
        return _NOT_CALCULATED if formula.data_type == "f" and cell.data_type == "n" else ""
    if cell.data_type == "e":
        return Unreadable(f"the error {value}")
    if isinstance(value, bool):
        return str(value).upper()
    style = cell.number_format or "General"
    if isinstance(value, datetime.time) and _MINUTES_AND_SECONDS.fullmatch(style):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.timedelta):
        return _number(value / datetime.timedelta(days=1), style, name)
    if isinstance(value, int | float):
        return _number(value, style, name)
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    if isinstance(value, datetime.datetime | datetime.time):
        return str(value).removesuffix(":00")
    text = re.sub(r"\r\n?", "\n", _ESCAPE.sub(lambda match: chr(int(match[1], 16)), str(value)))
    try:
        return format_text(text, style)
    except NotUnderstood:  # a format for dates, in a cell of text
        return text


def _number(value: float, style: str, name: str) -> str:
    number = Decimal(value if isinstance(value, int) else f"{value:.15g}")  # Excel shows 15 digits: 0.1 + 0.2 is 0.3
    try:
        if style != "General":
            return format_number(number, style.replace(*_ACCOUNTING))
    except (NotUnderstood, ArithmeticError):
        warn_once(
            f"{name}: the number format {quoted(style)} is not understood, so its cells are read as plain numbers."
        )
    return f"{number:f}"
