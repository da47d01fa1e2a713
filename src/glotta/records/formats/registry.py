"""The record formats, by their keys. Each row is recognised on its own, so a file may mix formats."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from glotta.records.formats import shapes
from glotta.records.formats.conversations import parse_exchange, parse_instances, parse_segments, parse_turns
from glotta.records.formats.fields import Fields, as_text, is_null, unpacked
from glotta.records.formats.pairs import parse_pair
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
    fields = [(plain_key(key), value) for key, value in row.items() if not is_namesake(plain_key(key), value)]
    filled = {key for key, value in fields if _is_filled(key, value)}
    format = _first_within(filled, formats)
    # The text beside a request whose answer is null is a broken conversation, not a document.
    if format and (format.parse is not parse_document or filled.isdisjoint(_REQUESTS)):
        return format
    return _first_within({key for key, _ in fields}, formats)


def is_namesake(key: str, value: Any) -> bool:
    """Whether a key that may name a list of turns holds something else, as a "dialogue" to be summarized does."""
    return key in shapes.OTHER_TURNS and not is_null(value) and not isinstance(unpacked(value), list)


def parse_document(fields: Fields, place: Place) -> Iterator[Document]:
    yield Document(place, (as_text(fields.get("text"), '"text"'),))


def _is_filled(key: str, value: Any) -> bool:
    is_settings = key == "text" and isinstance(value, dict)  # in OpenAI's Responses
    return not (is_null(value) or is_settings or (key in shapes.MAY_BE_BLANK and value in ("", [])))


def _first_within(keys: Collection[str], formats: Sequence[Format]) -> Format | None:
    return next((format for format in formats if format.required.issubset(keys)), None)


def _format(parse: Parser, required: Collection[str], optional: Collection[str] = ()) -> Format:
    return Format(frozenset(required), frozenset((*required, *optional)), parse)


def _chat_formats(
    pairs: Iterable[tuple[str, str]], turns: Iterable[str], exchanges: Iterable[tuple[str, str]]
) -> Iterator[Format]:
    for keys in pairs:
        yield _format(partial(parse_pair, *keys), keys, (*shapes.PROMPT_OF_A_PAIR, *_BESIDE_A_REQUEST))
    for key in turns:
        yield _format(partial(parse_turns, key), (key,), (*_BESIDE_TURNS, *shapes.VERDICT))
    for keys in exchanges:
        system = [name for key, name in shapes.SYSTEM_OF_A_REQUEST.items() if key in keys]
        yield _format(partial(parse_exchange, *keys), keys, (*system, *_BESIDE_A_REQUEST, *shapes.VERDICT))


_BESIDE_TURNS = (*shapes.SYSTEM, *shapes.TOOLS, *shapes.MEDIA)
_BESIDE_A_REQUEST = (*shapes.BELOW_A_REQUEST, "history", *_BESIDE_TURNS)
_REQUESTS = {ask for ask, _ in shapes.EXCHANGES}

# The first that fits wins.
FORMATS = (
    *_chat_formats(shapes.PAIRS, shapes.TURNS, shapes.EXCHANGES),
    _format(parse_instances, ("instruction", "instances"), (*_BESIDE_A_REQUEST, *shapes.VERDICT)),
    _format(parse_document, ("text",)),
    *_chat_formats(shapes.OTHER_PAIRS, shapes.OTHER_TURNS, shapes.OTHER_EXCHANGES),
    _format(parse_segments, (shapes.SEGMENTS,)),
)
KNOWN_KEYS = frozenset(key for format in FORMATS for key in format.keys).difference(shapes.MEDIA)
