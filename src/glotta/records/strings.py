"""Checks on the text and keys of a record, and how a message quotes them."""

import json
from typing import Any, NamedTuple

_ESCAPED_BYTES = range(0xDC80, 0xDD00)  # where the "surrogateescape" handler puts the bytes that it cannot decode


class Flaw(NamedTuple):
    """A character that must not reach a tokenizer."""

    position: int
    what: str


def find_flaw(text: str) -> Flaw | None:
    """Returns a NUL, an undecoded byte or a lone surrogate in `text`, if there is one."""
    if "\0" in text:
        return Flaw(text.index("\0"), "a NUL character")
    if text.isascii():
        return None
    try:
        text.encode()
    except UnicodeEncodeError as error:
        code = ord(text[error.start])
        if code in _ESCAPED_BYTES:
            return Flaw(error.start, f"a byte that is not valid UTF-8 (0x{code & 0xFF:02x})")
        return Flaw(error.start, f"half of a surrogate pair (\\u{code:04x})")
    return None


def is_blank(text: str) -> bool:
    return not text or text.isspace()


def plain_key(key: Any) -> str:
    """Returns a key as it is compared: in lower case, without spaces around it."""
    return str(key).strip().lower()


def quoted(value: Any) -> str:
    """Returns a value from the data, made safe and short enough for a message."""
    shown = json.dumps(value, ensure_ascii=False, default=str).encode(errors="backslashreplace").decode()
    return shown if len(shown) <= 60 else f"{shown[:57]}..."
