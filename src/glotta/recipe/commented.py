"""Writes a recipe as short YAML for a person to read and edit, with comments beside its values."""

import json
import re
import textwrap
from collections.abc import Iterable
from itertools import groupby
from typing import Any, NamedTuple

from glotta.recipe.document import format_yaml

_WIDTH = 118
_COMMENT_COLUMN = 34


class Setting(NamedTuple):
    key: str  # `seed`, or `section.key`
    value: Any
    comment: str = ""


def commented_yaml(heading: Iterable[str], settings: Iterable[Setting]) -> str:
    """The settings as YAML, under a comment made of the paragraphs in `heading`.

    The settings of a section must be adjacent.
    """
    lines = [line for paragraph in heading for line in _comment(paragraph)]
    for section, members in groupby(settings, lambda setting: setting.key.rpartition(".")[0]):
        lines += [f"{section}:"] if section else []
        for setting in members:
            lines += _lines(setting, indent="  " if section else "")
    return "\n".join(lines) + "\n"


def inline(value: Any) -> str:
    """A value as YAML on one line."""
    if isinstance(value, dict):
        return "{" + ", ".join(f"{inline(key)}: {inline(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "[" + ", ".join(map(inline, value)) + "]"
    if isinstance(value, str) and not re.fullmatch(r"[\w./-]+", value):
        return json.dumps(value, ensure_ascii=not value.isprintable())
    return format_yaml({"key": value}).removeprefix("key: ").strip()


def _lines(setting: Setting, indent: str) -> list[str]:
    line = f"{indent}{setting.key.rpartition('.')[2]}: {inline(setting.value)}"
    if not setting.comment:
        return [line]
    beside = f"{line:<{_COMMENT_COLUMN - 2}}  # {_printable(setting.comment)}"
    return [beside] if len(beside) <= _WIDTH else [*_comment(setting.comment, indent), line]


def _comment(text: str, indent: str = "") -> list[str]:
    lines = textwrap.wrap(_printable(text), _WIDTH - len(indent) - 2, break_long_words=False, break_on_hyphens=False)
    return [f"{indent}# {line}" for line in lines]


def _printable(text: str) -> str:
    """Replace unprintable characters with spaces, so that a line break in a file name cannot end a comment."""
    return "".join(character if character.isprintable() else " " for character in text)
