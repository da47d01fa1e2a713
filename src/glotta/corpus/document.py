"""A document on its way through the pipeline, and what a step may do to it."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import datatrove.data


@dataclass(slots=True)
class Document(datatrove.data.Document):
    source: str = ""
    format: str = ""
    key: int = 0  # see `duplicates.keys`

    def record(self) -> dict[str, Any]:
        """As the corpus stores it."""
        return {"text": self.text, "id": self.id, "metadata": self.metadata}


@dataclass(frozen=True)
class Change:
    """A step's verdict: the text that is left, which may be none, and what was dropped from it."""

    text: str
    dropped: str = ""
    reason: str = ""


Cleaner = Callable[[Document], Change | None]


def removal(document: Document, reason: str) -> Change:
    return Change("", document.text, reason)


def cut(document: Document, goes: Iterable[bool], reason: str) -> Change | None:
    """Drops the lines for which `goes` is true, with the blank ones after them."""
    left: list[str] = []
    dropped: list[str] = []
    lines = left
    for line, is_dropped in zip(document.text.split("\n"), goes, strict=True):
        if line.strip():
            lines = dropped if is_dropped else left
        elif left and left[-1].strip():  # a break between paragraphs outlives the line before it
            lines = left
        lines.append(line)
    if not dropped:
        return None
    if not any(map(str.isalnum, text := "\n".join(left).strip())):
        return removal(document, reason)
    return Change(text, "\n".join(dropped).strip(), reason)


def json_line(value: dict[str, Any]) -> bytes:
    return json.dumps(value, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"
