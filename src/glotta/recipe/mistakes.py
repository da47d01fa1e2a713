"""Pydantic's validation errors, rewritten as messages with a place, a cause and a remedy."""

import json
from collections.abc import Callable
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from glotta.errors import did_you_mean
from glotta.recipe import schema
from glotta.recipe.document import KeyPath

_SECTIONS: dict[str, type[schema.Section]] = {
    "": schema.Recipe,
    "model": schema.Model,
    "lora": schema.Lora,
    "data": schema.Data,
    "data.train": schema.Source,
    "data.validation": schema.Source,
    "data.preamble": schema.Preamble,
    "train": schema.Train,
    "train.deepspeed": schema.DeepSpeed,
    "checkpoint": schema.Checkpoint,
    "log": schema.Log,
}
_PLAIN_WORDS = {
    "a valid integer": "a whole number",
    "a valid number": "a number",
    "a valid string": "text",
    "a valid boolean": "true or false",
}


def explain(error: ValidationError, place_of: Callable[[KeyPath], str]) -> str:
    """The user's message for a recipe that failed validation. `place_of` says where a key was set."""
    by_key: dict[KeyPath, list[ErrorDetails]] = {}
    for detail in error.errors():
        by_key.setdefault(_key_of(detail), []).append(detail)
    # Each branch of a union reports its own failure. The branch that got furthest is the one that was meant.
    deepest = [key for key in by_key if not any(other != key and other[: len(key)] == key for other in by_key)]
    # A misspelt key also leaves the right one missing.
    unknown = [key for key in deepest if by_key[key][0]["type"] == "extra_forbidden"]
    return "\n".join(f"{place_of(key)}: {_describe(key, by_key[key])}" for key in unknown or deepest)


def _key_of(detail: ErrorDetails) -> KeyPath:
    """The error's location without the names that pydantic gives to the branches of a union."""
    key: KeyPath = ()
    for position, part in enumerate(detail["loc"], start=1):
        section = _SECTIONS.get(_dotted(key, indices=False))
        is_unknown_key = position == len(detail["loc"]) and detail["type"] in ("extra_forbidden", "invalid_key")
        if is_unknown_key or (section and part in section.model_fields):
            key += (str(part),)
        elif isinstance(part, int) and (key != ("data", "validation") or detail["type"] != "model_type"):
            key += (part,)
    return key


def _describe(key: KeyPath, details: list[ErrorDetails]) -> str:
    name, first = _dotted(key), details[0]
    if first["type"] in ("extra_forbidden", "invalid_key"):
        return f'unknown key "{name}".{_suggestion(key)}'
    if first["type"] == "missing" and first["loc"][-1] == key[-1]:
        return f"{name} is required.\nAdd it to the recipe."
    if name == "data.validation":
        return f"{name} is {_shown(first['input'])}.\nGive a fraction below 1, a whole count, sources, or 0 for none."
    if first["type"] == "value_error":
        return f"{name}: {first['ctx']['error']}." if name else f"{first['ctx']['error']}."
    if first["type"] == "string_type" and isinstance(first["input"], int | float):
        return f"{name} is {_shown(first['input'])}, which is not text.\nPut it in quotes."
    if first["type"] == "model_type":
        keys = ", ".join(_SECTIONS[_dotted(key, indices=False)].model_fields)
        return f"{name} is {_shown(first['input'])}.\nIt should be a mapping with keys among: {keys}."
    allowed = " or ".join(dict.fromkeys(_expectation(detail) for detail in details))
    return f"{name} is {_shown(first['input'])}.\nIt should be {allowed}."


def _expectation(detail: ErrorDetails) -> str:
    if detail["type"] in ("too_short", "string_too_short"):
        return "something that is not empty"
    if detail["type"] == "too_long":
        return f"a list of at most {detail['ctx']['max_length']} values"
    if detail["type"] == "int_parsing_size":
        return "a whole number of at most 18 digits"
    if detail["type"] == "tuple_type":
        return "a list"
    expected = detail["msg"].removeprefix("Input should be ").split(", unable to")[0].split(", got a")[0]
    return _PLAIN_WORDS.get(expected, expected).replace("'", '"')


def _suggestion(key: KeyPath) -> str:
    """A hint at which key was meant by an unknown one."""
    section, word = _dotted(key[:-1], indices=False), str(key[-1])
    known = _SECTIONS[section].model_fields
    if "." in word:
        outer, _, inner = word.partition(".")
        return f'\nDots are for overrides. In a recipe, indent "{inner}" under "{outer}".'
    elsewhere = [f"{name}.{word}".lstrip(".") for name, other in _SECTIONS.items() if word in other.model_fields]
    if elsewhere:
        return f' Did you mean "{elsewhere[0]}"?'
    # Other trainers abbreviate: lr, r.
    initials = [name for name in known if word == "".join(part[0] for part in name.split("_"))]
    return did_you_mean(initials[0] if initials else word, known) or f"\nThe keys here are: {', '.join(known)}."


def _dotted(key: KeyPath, *, indices: bool = True) -> str:
    return ".".join(str(part) for part in key if indices or isinstance(part, str))


def _shown(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
