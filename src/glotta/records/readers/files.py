"""What the readers take, and what they hand on."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from pathlib import Path

OnProgress = Callable[[float], None]  # takes the fraction that has been read, from 0 to 1

ROWS_BETWEEN_REPORTS = 64


@dataclass(frozen=True, slots=True)
class DataFile:
    path: Path
    name: str  # as messages call it
    encoding: str | None
    used_keys: Callable[[Collection[str]], list[str]]  # those that make a record, by which a table's header is found
    on_progress: OnProgress
