"""What the keys of a row mean. Each row is recognised on its own, so a file may mix formats."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from glotta.records.formats.conversations import MEDIA_KEYS, exchange, instances, turns
from glotta.records.formats.fields import Fields, as_text, is_null
from glotta.records.formats.pairs import PROMPT_KEYS, pair
from glotta.records.strings import plain_key
from glotta.records.types import BadRecord, Document, Place, Record

EXPECTED_KEYS = '"text", or "messages", or a pair of keys such as "prompt" and "completion"'

Parser = Callable[[Fields, Place], Iterator[Record | BadRecord]]


@dataclass(frozen=True, slots=True)
class Format:
    required: frozenset[str]
    keys: frozenset[str]  # the optional ones too
    parse: Parser


def format_of(row: dict[str, Any], formats: Sequence[Format]) -> Format | None:
    """The first format whose keys are filled; failing that, are there at all, so that it can say which is null."""
    filled = {plain_key(key) for key, value in row.items() if not is_null(value)}
    format = _first_within(filled, formats)
    # The text beside a request whose answer is null is a broken conversation, not a document.
    if format and (format.parse is not document or filled.isdisjoint(_REQUESTS)):
        return format
    return _first_within({plain_key(key) for key in row}, formats)


def document(fields: Fields, place: Place) -> Iterator[Document]:
    yield Document(place, (as_text(fields.get("text"), '"text"'),))


def _first_within(keys: Collection[str], formats: Sequence[Format]) -> Format | None:
    return next((format for format in formats if format.required.issubset(keys)), None)


def _format(parse: Parser, required: Collection[str], optional: Collection[str] = ()) -> Format:
    return Format(frozenset(required), frozenset((*required, *optional)), parse)


_BESIDE_TURNS = ("system", "system_prompt", "tools", "functions", *MEDIA_KEYS)
_BESIDE_A_REQUEST = ("input", "context", "history", *_BESIDE_TURNS)
_REQUESTS = ("instruction", "prompt", "question")
_EXCHANGES = (
    ("instruction", "output"),
    ("prompt", "completion"),
    ("question", "answer"),
    *((ask, "response") for ask in _REQUESTS),
    ("prompt", "output"),
    ("question", "output"),
)

# The first that fits wins. Chats often carry a rendered copy of themselves as "text", so documents come last.
FORMATS = (
    _format(pair, ("chosen", "rejected"), (*PROMPT_KEYS, *_BESIDE_A_REQUEST)),
    *(_format(partial(turns, key), (key,), _BESIDE_TURNS) for key in ("messages", "conversations")),
    *(_format(partial(exchange, *keys), keys, _BESIDE_A_REQUEST) for keys in _EXCHANGES),
    _format(instances, ("instruction", "instances"), _BESIDE_A_REQUEST),
    _format(document, ("text",)),
)
KNOWN_KEYS = frozenset(key for format in FORMATS for key in format.keys).difference(MEDIA_KEYS)
