"""What the readers take, and what they hand on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from glotta.records.types import Place

OnProgress = Callable[[float], None]  # takes the fraction that has been read, from 0 to 1

ROWS_BETWEEN_REPORTS = 64


@dataclass(frozen=True, slots=True)
class DataFile:
    path: Path
    name: str  # as messages call it
    encoding: str | None
    used_keys: Callable[[Collection[str]], list[str]]  # those that make a record, by which a table's header is found
    on_progress: OnProgress


@dataclass(slots=True)
class Row:
    """A stored value that has not been checked yet."""

    place: Place
    value: Any
