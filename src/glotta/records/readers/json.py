"""Reads JSON Lines and JSON with the standard `json`. Either may be named .json or .jsonl, so the content decides."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, TextIO

from glotta.errors import UserError
from glotta.records import limits
from glotta.records.formats.dialogues import is_dialogue
from glotta.records.readers.files import ROWS_BETWEEN_REPORTS, DataFile, open_text
from glotta.records.strings import find_flaw, quoted
from glotta.records.types import BadRecord, Place, Row

BLOCK_CHARACTERS = 1 << 20

_UNPARSABLE = (ValueError, RecursionError)
_NOT_SPACE = re.compile(r"[^\s\ufeff]")


def read_json(file: DataFile) -> Iterator[Row | BadRecord]:
    with open_text(file) as (text, _):
        read = _read_lines if _has_a_record_on_each_line(text) else _read_values
    with open_text(file) as (text, report_progress):
        for count, row in enumerate(read(text, file.name), start=1):
            yield row
            if count % ROWS_BETWEEN_REPORTS == 0:
                report_progress()


class _Decoder(json.JSONDecoder):
    """A decoder that notices a key that is given twice, of which Python would keep the last value without a word."""

    def __init__(self) -> None:
        super().__init__(object_pairs_hook=self._object)
        self._repeated: str | None = None

    def raw_decode(self, s: str, idx: int = 0) -> tuple[Any, int]:
        self._repeated = None
        return super().raw_decode(s, idx)

    def row(self, place: Place, value: Any) -> Row | BadRecord:
        """Returns the value that was decoded last as a row, or as a bad record if it repeats a key."""
        if self._repeated is None:
            return Row(place, value)
        return BadRecord(place, f"the key {quoted(self._repeated)} is given twice, with different values")

    def _object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(value := dict(pairs)) < len(pairs):
            self._repeated = next((key for key, item in pairs if item != value[key]), self._repeated)
        return value


def _has_a_record_on_each_line(text: TextIO) -> bool:
    """Whether this is JSON Lines, judged by its first two lines."""
    lines = filter(str.strip, iter(lambda: text.readline(BLOCK_CHARACTERS), ""))
    first, second, *_ = *islice(lines, 2), "", ""
    if first.lstrip().startswith("["):
        if is_dialogue(_parsed(first)) or (is_dialogue(_parsed(second)) and first.strip() != "["):
            return True
        return bool(second) and _parsed(first) is not None
    if first.lstrip().startswith("{") and first.endswith("\n") and _parsed(first) is None:
        # An object that goes on in the next line, or else a first line that is broken.
        return not (first.rstrip().endswith("[") or second.lstrip().startswith(('"', "}", "]")))
    return True


def _parsed(line: str) -> Any:
    try:
        return json.loads(line)
    except _UNPARSABLE:
        return None


def _read_lines(text: TextIO, name: str) -> Iterator[Row | BadRecord]:
    decoder, limit = _Decoder(), limits.MAX_RECORD_CHARACTERS
    for number, line in enumerate(iter(lambda: text.readline(limit), ""), start=1):
        place = Place(name, number)
        if len(line) == limit and not line.endswith("\n"):
            yield BadRecord(place, limits.too_long("line"))
            while line and not line.endswith("\n"):
                line = text.readline(BLOCK_CHARACTERS)
        elif line := line.lstrip("\ufeff").rstrip():  # files joined with `cat` keep their BOMs
            try:
                yield decoder.row(place, decoder.decode(line))
            except json.JSONDecodeError as error:
                yield BadRecord(place, f"{_cause(error)} at column {error.colno}")
            except _UNPARSABLE as error:
                yield BadRecord(place, _cause(error))


def _read_values(text: TextIO, name: str) -> Iterator[Row | BadRecord]:
    """Yields the items of each top-level array, and any other top-level value as it is."""
    decoder = _Decoder()
    scanner, count = _Scanner(text, name, decoder), 0
    while scanner.peek():
        line_before = scanner.line if scanner.peek() == "[" else 0
        for line, value in scanner.array_items() if scanner.peek() == "[" else [(scanner.line, scanner.value())]:
            count += 1
            # Where records share a line, its number is no help.
            yield decoder.row(Place(name, count, "record") if line == line_before else Place(name, line), value)
            line_before = line


class _Scanner:
    """Feeds JSON of any size to the standard decoder, holding little more than one record.

    ijson will not do here: it gives no line numbers, refuses the NaN that pandas writes, and turns half of a
    surrogate pair into "?" without a word.
    """

    def __init__(self, text: TextIO, name: str, decoder: json.JSONDecoder) -> None:
        self._text, self._name, self._decoder = text, name, decoder
        self._buffer, self._position = "", 0
        self.line = 1

    def peek(self) -> str:
        """Skips white space and returns the next character, or nothing at the end of the file."""
        while not (found := _NOT_SPACE.search(self._buffer, self._position)):
            self._move_to(len(self._buffer))
            if not self._read_more():
                return ""
        self._move_to(found.start())
        return found[0]

    def value(self) -> Any:
        while True:
            try:
                value, end = self._decoder.raw_decode(self._buffer, self._position)
            except json.JSONDecodeError as error:
                if self._read_more():  # the value may only be cut off by the end of the buffer
                    continue
                if len(self._buffer) - self._position >= limits.MAX_RECORD_CHARACTERS:
                    limit = f"{limits.MAX_RECORD_CHARACTERS:,} characters"
                    raise self._error(f"this record is broken, or longer than the limit of {limit}") from None
                self._move_to(error.pos)
                raise self._error(_cause(error)) from None
            except _UNPARSABLE as error:
                raise self._error(_cause(error)) from None
            self._move_to(end)
            return value

    def array_items(self) -> Iterator[tuple[int, Any]]:
        """Yields each item of the array that starts here, with its first line."""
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
        if more := self._text.read(min(max(held, BLOCK_CHARACTERS), limits.MAX_RECORD_CHARACTERS - held)):
            self._buffer, self._position = self._buffer[self._position :] + more, 0
        return bool(more)

    def _error(self, cause: str) -> UserError:
        return UserError(f"{Place(self._name, self.line)}: {cause}.", "Fix the file: nothing after this can be read.")


def _cause(error: Exception) -> str:
    """Returns what the decoder's error says of a record, as a clause."""
    if isinstance(error, RecursionError):
        return "the record is nested too deeply"
    if not isinstance(error, json.JSONDecodeError):
        return "the record holds a number with too many digits"
    if flaw := find_flaw(error.doc[error.pos : error.pos + 1]):
        return f"not valid JSON: {flaw.what}"
    if error.msg == "Expecting value" and (found := error.doc[error.pos : error.pos + 20].partition("\n")[0]):
        return f"not valid JSON: unexpected {quoted(found)}"
    return f"not valid JSON: {error.msg[0].lower()}{error.msg[1:].removesuffix(' at')}"
