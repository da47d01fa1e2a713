"""JSON Lines and JSON. People name either one `.json` or `.jsonl`, so the content decides."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from glotta.errors import UserError
from glotta.records.characters import find_flaw
from glotta.records.fields import quoted
from glotta.records.readers.decoding import fraction_read, open_text
from glotta.records.readers.rows import OnProgress, Row
from glotta.records.types import BadRecord, Place

MAX_RECORD_CHARACTERS = 64_000_000
BLOCK_CHARACTERS = 1 << 20
ROWS_BETWEEN_REPORTS = 64

_UNPARSABLE = (ValueError, RecursionError)
_NOT_SPACE = re.compile(r"\S")
_decoder = json.JSONDecoder()


def read_json(path: Path, on_progress: OnProgress) -> Iterator[Row | BadRecord]:
    with open_text(path) as text:
        read = _read_lines if _has_a_record_on_each_line(text) else _read_values
        text.seek(0)
        for count, row in enumerate(read(text, str(path)), start=1):
            yield row
            if count % ROWS_BETWEEN_REPORTS == 0:
                on_progress(fraction_read(text))


def _has_a_record_on_each_line(text: TextIO) -> bool:
    lines = filter(str.strip, iter(lambda: text.readline(BLOCK_CHARACTERS), ""))
    first, second, *_ = *islice(lines, 2), "", ""
    if first.lstrip().startswith("["):
        return bool(second) and _is_json(first)
    if first.lstrip().startswith("{") and first.endswith("\n") and not _is_json(first):
        # An object that goes on in the next line, or else a first line that is broken.
        return not (first.rstrip().endswith("[") or second.lstrip().startswith(('"', "}", "]")))
    return True


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except _UNPARSABLE:
        return False
    return True


def _read_lines(text: TextIO, name: str) -> Iterator[Row | BadRecord]:
    for number, line in enumerate(iter(lambda: text.readline(MAX_RECORD_CHARACTERS), ""), start=1):
        place = Place(name, number)
        if len(line) == MAX_RECORD_CHARACTERS and not line.endswith("\n"):
            while line and not line.endswith("\n"):
                line = text.readline(BLOCK_CHARACTERS)
            yield BadRecord(place, f"the line is longer than the limit of {MAX_RECORD_CHARACTERS:,} characters")
        elif line := line.lstrip("\ufeff").rstrip():  # files joined with `cat` keep their BOMs
            try:
                yield Row(place, _decoder.decode(line))
            except json.JSONDecodeError as error:
                yield BadRecord(place, f"{_cause(error)} at column {error.colno}")
            except _UNPARSABLE as error:
                yield BadRecord(place, _cause(error))


def _read_values(text: TextIO, name: str) -> Iterator[Row]:
    """Values that span lines: the items of each top-level array, and any other top-level value as it is."""
    scanner, count = _Scanner(text, name), 0
    while scanner.peek():
        line_before = scanner.line if scanner.peek() == "[" else 0
        for line, value in scanner.array_items() if scanner.peek() == "[" else [(scanner.line, scanner.value())]:
            count += 1
            # Where records share a line, its number is no help.
            yield Row(Place(name, count, "record") if line == line_before else Place(name, line), value)
            line_before = line


class _Scanner:
    """Steps through JSON of any size, holding little more than one record."""

    def __init__(self, text: TextIO, name: str) -> None:
        self._text, self._name = text, name
        self._buffer, self._position = "", 0
        self.line = 1

    def peek(self) -> str:
        """Skip white space and give the next character, or nothing at the end of the file."""
        while not (found := _NOT_SPACE.search(self._buffer, self._position)):
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = _decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                if self._read_more():  # the value may only be cut off by the end of the buffer
                    continue
                if len(self._buffer) - self._position >= MAX_RECORD_CHARACTERS:
                    limit = f"{MAX_RECORD_CHARACTERS:,} characters"
                    raise self._error(f"this record is broken, or longer than the limit of {limit}") from None
                self._move_to(error.pos)
                raise self._error(_cause(error)) from None
            except _UNPARSABLE as error:
                raise self._error(_cause(error)) from None
            self._move_to(end)
            return value

    def array_items(self) -> Iterator[tuple[int, Any]]:
        """Each item of the array that starts here, with its first line."""
        self._take("[")
        while self.peek() not in ("]", ""):
            yield self.line, self.value()
            if not self._take(",") and self.peek() not in ("]", ""):
                raise self._error("not valid JSON: expecting a comma between records")
        if not self._take("]"):
            raise self._error("the file ends before its array is closed")

    def _take(self, character: str) -> bool:
        if found := self.peek() == character:
            self._position += 1
        return found

    def _move_to(self, position: int) -> None:
        self.line += self._buffer.count("\n", self._position, position)
        self._position = position

    def _read_more(self) -> bool:
        held = len(self._buffer) - self._position
        # Doubling keeps the time spent on parsing a long record again and again linear.
        if more := self._text.read(min(max(held, BLOCK_CHARACTERS), MAX_RECORD_CHARACTERS - held)):
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _error(self, cause: str) -> UserError:
        return UserError(f"{Place(self._name, self.line)}: {cause}.\nFix the file: nothing after this can be read.")


def _cause(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "the record is nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return "the record holds a number with too many digits"
    if flaw := find_flaw(error.doc[error.pos : error.pos + 1]):
        return f"not valid JSON: {flaw.what}"
    if error.msg == "Expecting value" and (found := error.doc[error.pos : error.pos + 20].partition("\n")[0]):
        return f"not valid JSON: unexpected {quoted(found)}"
    return f"not valid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
