"""What the readers hand on."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from glotta.records.types import Place

OnProgress = Callable[[float], None]  # takes the fraction that has been read, from 0 to 1


@dataclass(slots=True)
class Row:
    """A stored value that has not been checked yet."""

    place: Place
    value: Any
