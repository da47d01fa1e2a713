"""Guesses which columns of a file in no known format hold its text, for an error to suggest."""

import re
from collections.abc import Mapping
from typing import Any

from glotta.records.formats import shapes
from glotta.records.formats.fields import Fault, unpacked
from glotta.records.formats.messages import holds_messages, messages_of
from glotta.records.strings import plain_key

_UNKNOWN = "COLUMN"
_ASKS, _REPLIES = map(set, zip(*shapes.EXCHANGES, *shapes.OTHER_EXCHANGES, strict=True))
_SENTENCE = re.compile(r"[^\W\d_]\W*\s+\S|[^\x00-\u0dff]{4}")  # words with a space, or a script that has no spaces


def suggest_columns(values: Mapping[str, Any]) -> list[dict[str, str]]:
    """Returns mappings for `columns`, given a value of each column. Where the values do not tell, they say COLUMN."""
    if chats := [key for key, value in values.items() if _is_conversation(value)]:
        return [{"messages": chats[0] if len(chats) == 1 else _UNKNOWN}]
    texts = [key for key, value in values.items() if isinstance(value, str)]
    prose = [key for key in texts if _SENTENCE.search(values[key])]
    asks, replies = ([key for key in texts if _is_named_like(key, names)] for names in (_ASKS, _REPLIES))
    if len(asks) == len(replies) == 1 and asks != replies:
        return [{"prompt": asks[0], "completion": replies[0]}]
    if len(prose) == 1 or len(values) == 1:
        return [{"text": (prose or list(values))[0]}]
    if len(pair := list(values) if len(values) == 2 else prose) == 2:
        ask, reply = sorted(pair, key=lambda key: (key in replies, key not in asks, not str(values[key]).endswith("?")))
        return [{"text": max(pair, key=lambda key: len(str(values[key])))}, {"prompt": ask, "completion": reply}]
    return [{"text": _UNKNOWN}, {"prompt": _UNKNOWN, "completion": _UNKNOWN}]


def _is_named_like(key: str, names: set[str]) -> bool:
    words = re.split(r"[\W_]+", plain_key(key))
    return not names.isdisjoint(words) and "id" not in words


def _is_conversation(value: Any) -> bool:
    try:
        return holds_messages(value) and isinstance(unpacked(value), list) and bool(messages_of(value, ""))
    except Fault:
        return False
