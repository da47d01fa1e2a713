"""What the readers share: their result, their failure and their limits."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

from glotta.records import DataFile, open_bytes

# In bytes, once unpacked. These formats are held in memory whole.
MOST_PAGE_BYTES = 20_000_000  # a web page or a file of subtitles
MOST_BOOK_BYTES = 300_000_000  # a PDF, DOCX or EPUB file, with its pictures
MOST_MARKUP_BYTES = 50_000_000  # the XML in a DOCX or EPUB file

MOST_CHARACTERS = 2_000_000  # of plain text in one document, since a step holds it in memory many times over


class Unreadable(Exception):
    """A file that cannot be read. The message is its cause, as a clause."""


@dataclass(frozen=True)
class Found:
    """A document in a file, or with `failure` a record that cannot be read."""

    text: str = ""
    format: str = "text"
    number: int | None = None  # in a file of several
    id: Any = None  # its own
    metadata: dict[str, Any] = field(default_factory=dict)
    failure: str | None = None


def in_parts(found: Found, pieces: Iterable[str]) -> Iterator[Found]:
    """The document with the text of `pieces`. One that is too long is cut between paragraphs, into numbered parts."""
    text, part = "", 1
    for piece in pieces:
        text += piece
        while len(text) > MOST_CHARACTERS:
            breaks = (text.rfind(space, MOST_CHARACTERS // 2, MOST_CHARACTERS) for space in ("\n\n", "\n", " "))
            end = next((place for place in breaks if place > 0), MOST_CHARACTERS)
            yield replace(found, text=text[:end], metadata=found.metadata | {"part": part})
            text, part = text[end:], part + 1
    yield replace(found, text=text, metadata=found.metadata | {"part": part} if part > 1 else found.metadata)


def whole(file: DataFile, limit: int) -> bytes:
    if file.path.stat().st_size <= limit:
        with open_bytes(file) as (content, _):
            if len(data := content.read(limit + 1)) <= limit:
                return data
    raise Unreadable(too_large(limit))


def too_large(limit: int) -> str:
    return f"it is larger than the limit of {limit // 1_000_000} MB, once unpacked"
