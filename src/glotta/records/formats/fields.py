"""Reads the values of a row as text, lists or objects, and raises `Fault` for one of another type."""

import datetime
import json
import math
from collections.abc import Collection, Iterable
from decimal import Decimal
from typing import Any

from glotta.records.limits import MAX_DEPTH
from glotta.records.strings import find_flaw, is_blank, plain_key, quoted

Fields = dict[str, Any]

_TYPE_NAMES = {
    str: "text",
    bool: "true or false",
    int: "a number",
    float: "a number",
    list: "a list",
    dict: "an object",
}


class Fault(Exception):
    """What is wrong with one record, as a clause without a full stop."""


def type_name(value: Any) -> str:
    return "null" if value is None else _TYPE_NAMES.get(type(value), f"of type {type(value).__name__}")


def is_null(value: Any) -> bool:
    return value is None or (isinstance(value, float) and math.isnan(value))  # pandas writes an empty cell as NaN


def as_object(value: Any, name: str) -> Fields:
    if not isinstance(value, dict):
        raise Fault(f"{name} is {type_name(value)}, not an object with keys")
    return value


def fields_of(value: Any, name: str, only: Collection[str] | None = None) -> Fields:
    """Returns an object's fields under lower-case keys. A null field is as if absent."""
    fields: Fields = {}
    for spelled, item in as_object(value, name).items():
        key = plain_key(spelled)
        if (only is None or key in only) and not is_null(item) and fields.setdefault(key, item) != item:
            raise Fault(f"{name} has the key {quoted(key)} in two spellings")
    return fields


def take_first(fields: Fields, keys: Iterable[str]) -> Any:
    """Removes the first of `keys` that is filled, or else that is there at all, and returns its value or None."""
    present = [key for key in keys if key in fields]
    key = next((key for key in present if fields[key] not in ("", [])), present[0] if present else None)
    return None if key is None else fields.pop(key)


def as_text(value: Any, name: str, *, may_be_blank: bool = False) -> str:
    if not isinstance(value, str):
        value = _written_out(value, name)
    if not may_be_blank and is_blank(value):
        raise Fault(f"{name} is empty")
    if flaw := find_flaw(value):
        raise Fault(f"{name} holds {flaw.what}")
    return value


def _written_out(value: Any, name: str) -> str:
    """Returns a number, a truth value or a date, as a person would write it."""
    if is_null(value):
        raise Fault(f"{name} is missing or null")
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{Decimal(repr(value)):f}".removesuffix(".0")
    if isinstance(value, int | Decimal | datetime.date | datetime.time):
        return str(value)
    raise Fault(f"{name} is {type_name(value)}, not text")


def as_list(value: Any, name: str) -> list[Any]:
    if not isinstance(value := unpacked(value), list):
        raise Fault(f"{name} is {type_name(value)}, not a list")
    return value


def unpacked(value: Any) -> Any:
    """Returns the list or object that JSON text spells, and any other value as it is. Tables store them as text."""
    try:
        return json.loads(value) if isinstance(value, str) and value.lstrip().startswith(("[", "{")) else value
    except (ValueError, RecursionError):
        return value


def check_nested(value: Any, name: str, depth: int = 0) -> None:
    """Refuses anything within `value` that a chat template could not write out as JSON."""
    if depth > MAX_DEPTH:
        raise Fault(f"{name} is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, str):
        as_text(value, name, may_be_blank=True)
    elif isinstance(value, dict | list):
        for item in (*value, *value.values()) if isinstance(value, dict) else value:
            check_nested(item, name, depth + 1)
    elif not isinstance(value, int | float | None):
        raise Fault(f"{name} holds a value {type_name(value)}, which JSON cannot express")
