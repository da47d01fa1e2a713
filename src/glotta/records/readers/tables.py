"""Tables as people lay them out: a header somewhere near the top, and blank rows and columns anywhere."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from statistics import mode

from glotta.console import counted, say_once
from glotta.errors import UserError
from glotta.records.readers.files import DataFile
from glotta.records.strings import is_blank, plain_key, quoted
from glotta.records.types import BadRecord, Place, Row

ROWS_TO_FIND_HEADER = 50


class Unreadable(str):
    """Stands for a cell that has no usable value, and says why."""


@dataclass(frozen=True, slots=True)
class Line:
    place: Place
    cells: list[str]

    @property
    def width(self) -> int:
        return sum(not is_blank(cell) for cell in self.cells)


def find_header(lines: Sequence[Line], file: DataFile) -> tuple[int, int]:
    """The index of the first line with the most keys that make a record, or else of full width; and how many keys."""
    scores = [len(file.used_keys(_names(line))) for line in lines]
    usual_width = mode(line.width for line in reversed(lines))
    ranks = scores if any(scores) else [int(line.width >= usual_width) for line in lines]
    index = ranks.index(max(ranks))
    return index, scores[index]


def split_head(lines: Iterable[Line]) -> tuple[list[Line], Iterator[Line]]:
    """The lines among which the header must be, and the rest; both without blank lines."""
    filled = (line for line in lines if line.width)
    return list(islice(filled, ROWS_TO_FIND_HEADER)), filled


def table_rows(head: list[Line], rest: Iterator[Line], file: DataFile, *, ragged: bool) -> Iterator[Row | BadRecord]:
    """With `ragged`, a cell to the right of the header is a note; without, it shows that a row was split wrongly."""
    if not head:
        return
    index, score = find_header(head, file)
    header, names = head[index], _names(head[index])
    if not score and index == len(head) - 1:
        remedy = 'Start the table with a row such as "question,answer", or name its columns with columns.'
        raise UserError(f"{header.place}: there is no header with known columns.", f"{remedy}")
    used = file.used_keys(names)
    for name in used:
        if [plain_key(other) for other in used].count(plain_key(name)) > 1:
            raise UserError(f"{header.place}: two columns are named {quoted(name)}.", "Rename or remove one.")
    if index and score:
        say_once(f"{header.place} is the header; passing over the {counted(index, 'row')} above it.")
    for line in chain(head[index + 1 :], rest):
        if line.cells[0].lstrip("\ufeff").strip() == names[0] and _names(line) == names:
            say_once(f"{header.place.file}: passing over rows that repeat the header.")
        elif not ragged and not all(map(is_blank, line.cells[len(names) :])):
            problem = f"the row has {len(line.cells)} cells and the header {len(names)}"
            yield BadRecord(line.place, f"{problem}; a cell that holds the delimiter needs quotes around it")
        else:
            yield _row(line, names, used)


def _row(line: Line, names: list[str], used: list[str]) -> Row | BadRecord:
    value: dict[str, str | None] = dict.fromkeys(filter(None, names))
    for index, cell in enumerate(line.cells):
        name = (names[index] if index < len(names) else "") or f"column {index + 1}"
        if isinstance(cell, Unreadable) and name in used:
            return BadRecord(line.place, f"{quoted(name)} is {cell}")
        if not is_blank(cell):
            value[name] = cell
    return Row(line.place, value)


def _names(line: Line) -> list[str]:
    return [cell.lstrip("\ufeff").strip() for cell in line.cells]
