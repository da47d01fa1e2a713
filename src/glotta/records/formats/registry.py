"""The record formats, by their keys. Each row is recognised on its own, so a file may mix formats."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from glotta.records.formats.conversations import MEDIA_KEYS, parse_exchange, parse_instances, parse_turns
from glotta.records.formats.fields import Fields, as_text, is_null
from glotta.records.formats.pairs import PROMPT_KEYS, parse_pair
from glotta.records.strings import plain_key
from glotta.records.types import BadRecord, Document, Place, Record

EXPECTED_KEYS = '"text", or "messages", or a pair of keys such as "prompt" and "completion"'

Parser = Callable[[Fields, Place], Iterator[Record | BadRecord]]


@dataclass(frozen=True, slots=True)
class Format:
    """The keys by which a row is recognised, and the function that makes records of it."""

    required: frozenset[str]
    keys: frozenset[str]  # the optional ones too
    parse: Parser


def format_of(row: dict[str, Any], formats: Sequence[Format]) -> Format | None:
    """Returns the first format whose keys are filled; or else are present, so that its parser can name the null."""
    filled = {plain_key(key) for key, value in row.items() if not is_null(value)}
    format = _first_within(filled, formats)
    # The text beside a request whose answer is null is a broken conversation, not a document.
    if format and (format.parse is not parse_document or filled.isdisjoint(_REQUESTS)):
        return format
    return _first_within({plain_key(key) for key in row}, formats)


def parse_document(fields: Fields, place: Place) -> Iterator[Document]:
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
    _format(parse_pair, ("chosen", "rejected"), (*PROMPT_KEYS, *_BESIDE_A_REQUEST)),
    *(_format(partial(parse_turns, key), (key,), _BESIDE_TURNS) for key in ("messages", "conversations")),
    *(_format(partial(parse_exchange, *keys), keys, _BESIDE_A_REQUEST) for keys in _EXCHANGES),
    _format(parse_instances, ("instruction", "instances"), _BESIDE_A_REQUEST),
    _format(parse_document, ("text",)),
)
KNOWN_KEYS = frozenset(key for format in FORMATS for key in format.keys).difference(MEDIA_KEYS)
