"""Finds a table's header and names its cells. There may be titles above it, and blank rows and columns anywhere."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from statistics import mode

from glotta.console import counted, say_once, warn_once
from glotta.errors import UserError
from glotta.records.errors import SourceError
from glotta.records.readers.files import DataFile
from glotta.records.strings import is_blank, plain_key, quoted
from glotta.records.types import BadRecord, Place, Row

ROWS_TO_FIND_HEADER = 50


class Unreadable(str):
    """A cell that has no usable value. Its text says why."""


@dataclass(frozen=True, slots=True)
class Line:
    """One row of a table, before its cells have names."""

    place: Place
    cells: list[str]
    follows_blank: bool = False

    @property
    def width(self) -> int:
        """Returns the number of cells that are filled."""
        return sum(not is_blank(cell) for cell in self.cells)


def split_head(lines: Iterator[Line]) -> tuple[list[Line], Iterator[Line]]:
    """Returns the lines among which the header must be, and the rest; both without blank lines."""
    head, follows_blank = [], False
    for line in lines:
        if line.width:
            head.append(replace(line, follows_blank=follows_blank))
        if len(head) == ROWS_TO_FIND_HEADER:
            break
        follows_blank = not line.width
    return head, (line for line in lines if line.width)


def find_header(lines: Sequence[Line], file: DataFile) -> tuple[int, int]:
    """Returns the header's index, and how many keys of a record it names.

    It is the line that names the most, unless that is a row in a table that an earlier line heads.
    If no line names any, it is the first of full width.
    """
    scores = [len(file.used_keys(_names(line))) for line in lines]
    if not any(scores):
        usual_width = mode(line.width for line in reversed(lines))
        return next(index for index, line in enumerate(lines) if line.width >= usual_width), 0
    best = scores.index(max(scores))
    earlier = (index for index in range(best) if scores[index] and _heads(lines, index, scores[index], best))
    index = next(earlier, best)
    return index, scores[index]


def _heads(lines: Sequence[Line], index: int, score: int, rival: int) -> bool:
    """Whether the line at `index` is a header with `rival` among its rows, rather than a title above `rival`."""
    if lines[index].width == 1:
        below = lines[rival + 1 :]
        return not below or sum(line.width == 1 for line in below) > len(below) / 2
    return rival > index + 1 and (score > 1 or not _is_set_apart(lines, rival))


def _is_set_apart(lines: Sequence[Line], index: int) -> bool:
    return lines[index].follows_blank and not lines[index - 1].follows_blank  # some files are double-spaced


def table_rows(head: list[Line], rest: Iterator[Line], file: DataFile, *, ragged: bool) -> Iterator[Row | BadRecord]:
    """Yields the rows below the header, with their cells named.

    With `ragged`, a cell to the right of the header is a note; without, it shows that a row was split wrongly.
    """
    if not head:
        return
    index, score = find_header(head, file)
    header, names = head[index], _names(head[index])
    if not score and index == len(head) - 1:
        remedy = 'Start the table with a row such as "question,answer", or name its columns with columns.'
        raise SourceError(f"{header.place}: there is no header with known columns.", remedy, key="columns")
    used = file.used_keys(names)
    for name in used:
        if [plain_key(other) for other in used].count(plain_key(name)) > 1:
            raise UserError(f"{header.place}: two columns are named {quoted(name)}.", "Rename or remove one.")
    if index and score:
        yield from _above_header(head, index)
    if rival := next((line for line in head[index:] if len(file.used_keys(_names(line))) > score), None):
        warn_once(f"{rival.place} looks like a header, but is read as a row of the table that starts above it.")
    for line in chain(head[index + 1 :], rest):
        if line.cells[0].lstrip("\ufeff").strip() == names[0] and _names(line) == names:
            say_once(f"{header.place.file}: passing over rows that repeat the header.")
        elif not ragged and not all(map(is_blank, line.cells[len(names) :])):
            problem = f"the row has {len(line.cells)} cells and the header {len(names)}"
            yield BadRecord(line.place, f"{problem}; a cell that holds the delimiter needs quotes around it")
        else:
            yield _row(line, names, used)


def _above_header(head: list[Line], index: int) -> Iterator[BadRecord]:
    """Passes over titles and notes. Several rows that fill the table's columns are data, and so bad records."""
    header = head[index]
    usual_width = mode(line.width for line in head[index:])
    full = [line for line in head[:index] if line.width >= min(header.width, usual_width) and not _is_note(line)]
    if len(full) > 1 and not _is_set_apart(head, index):
        cause = (
            f"the row is above {header.place.unit} {header.place.number}, which is taken for the header; start the "
            "table with its header, name its columns with columns, or put an empty row below any notes"
        )
        yield from (BadRecord(line.place, cause) for line in full)
    else:
        say = warn_once if full else say_once
        say(f"{header.place} is the header; passing over the {counted(index, 'row')} above it.")


def _is_note(line: Line) -> bool:
    """Whether the line starts as a comment does, or with a label such as "Author:"."""
    first = next(name for name in map(str.strip, line.cells) if name)
    return bool(re.match(r"#|[^:]+:($|[,;\t|])", first))  # in a table of one column, the line is not split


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
