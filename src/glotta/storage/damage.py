"""Refusing a stored file that is empty, cut short or of the wrong shape."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from json import JSONDecodeError
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from glotta.errors import UserError, first_line

T = TypeVar("T")

_adapter = cache(TypeAdapter)


def as_type(kind: type[T], value: Any) -> T:
    """A value from JSON as a `kind`, such as a dataclass. Raises `ValueError` if any part is of another type."""
    return _adapter(kind).validate_python(value)  # type: ignore[arg-type]


@dataclass
class Reading:
    """How far a file of lines has been read."""

    line: int | None = None


@contextmanager
def refusing_damage(file: Path, remedy: str) -> Iterator[Reading]:
    """Turn any failure of the block, which reads `file` and takes it apart, into a `UserError` that names it."""
    reading = Reading()
    try:
        yield reading
    except OSError as error:
        raise UserError(f"{file}: {error.strerror}.", "Check that it can be read.") from None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        line = f" on line {reading.line}" if reading.line else ""
        raise UserError(f"{file} is damaged{line}: {_cause(error)}.", remedy) from None


def _cause(error: Exception) -> str:
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"])) or "its content"
        return f"{key} is {'missing' if first['type'] == 'missing' else 'not valid'}"
    if isinstance(error, JSONDecodeError):
        return "it is not whole JSON" if error.doc.strip() else "it is empty"
    if isinstance(error, KeyError):
        return f"{error.args[0]} is missing"
    return first_line(error) if isinstance(error, ValueError) else "its content has another shape"
