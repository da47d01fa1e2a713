"""What the keys of a row mean. Each row is recognised on its own, so a file may mix formats."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from glotta.records.characters import is_blank
from glotta.records.fields import Fault, Fields, as_list, as_text, check_nested, fields_of, plain_key, quoted, unpacked
from glotta.records.readers.rows import Row
from glotta.records.types import BadRecord, Conversation, Document, Message, Place, Record

ROLES = ("system", "user", "assistant", "tool")
EXPECTED_KEYS = '"messages", or "instruction" and "output", or "text"'


@dataclass(frozen=True, slots=True)
class Format:
    required: frozenset[str]
    optional: frozenset[str]
    parse: Callable[[Fields, Place], Record]


def to_record(row: Row) -> Record | BadRecord:
    try:
        if type(row.value) is dict and len(row.value) == 1 and "text" in row.value:  # the bulk of any corpus
            return _document(row.value, row.place)
        fields = fields_of(row.value, "the record")
        if (format := format_of(row.value, fields)) is None:
            raise Fault(_unrecognised(row.value))
        return format.parse(fields, row.place)
    except Fault as fault:
        return BadRecord(row.place, str(fault))


def format_of(keys: Collection[str], filled: Collection[str] = ()) -> Format | None:
    """The first format whose keys are `filled`; failing that, among the `keys`, so that it can say which is null."""
    format = _first_within(filled)
    # The text beside an instruction whose output is null is a broken conversation, not a document.
    if format and not (format.parse is _document and "instruction" in filled):
        return format
    return _first_within({plain_key(key) for key in keys})


def unused_keys(value: dict[str, Any]) -> list[str]:
    """The keys of a good record that play no part in it."""
    format = format_of(value, fields_of(value, "the record"))
    assert format
    return [key for key in value if plain_key(key) not in format.required | format.optional]


def _first_within(keys: Collection[str]) -> Format | None:
    return next((format for format in FORMATS if format.required.issubset(keys)), None)


def _unrecognised(keys: Collection[str]) -> str:
    if not keys:
        return "the record is empty"
    listed = ", ".join(quoted(key) for key in list(keys)[:20])
    return f"the record matches no format; its keys are {listed}"


def _document(fields: Fields, place: Place) -> Document:
    return Document(place, (as_text(fields.get("text"), '"text"'),))


def _alpaca(fields: Fields, place: Place) -> Conversation:
    request = [as_text(fields.get(key, ""), f'"{key}"', may_be_blank=True) for key in ("instruction", "input")]
    question = as_text("\n\n".join(part for part in request if not is_blank(part)), '"instruction"')
    exchanges = [*_history(fields), (question, as_text(fields.get("output"), '"output"'))]
    messages = _system_turn(fields)
    for asked, answered in exchanges:
        messages += [{"role": "user", "content": asked}, {"role": "assistant", "content": answered}]
    return Conversation(place, messages, _tools(fields))


def _history(fields: Fields) -> list[tuple[str, str]]:
    pairs = as_list(fields.get("history") or [], '"history"')
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise Fault('"history" is not a list of [question, answer] pairs')
    return [(as_text(ask, 'a question in "history"'), as_text(reply, 'an answer in "history"')) for ask, reply in pairs]


def _chat(fields: Fields, place: Place) -> Conversation:
    turns = as_list(fields.get("messages"), '"messages"')
    messages = [_message(turn, f"message {number}") for number, turn in enumerate(turns, start=1)]
    if not any(message["role"] == "assistant" for message in messages):
        raise Fault("the conversation has no assistant turn")
    system = _system_turn(fields)
    if system and messages[0]["role"] == "system":
        if messages[0]["content"] != system[0]["content"]:
            raise Fault('"system" differs from the system turn in "messages"')
        system = []
    return Conversation(place, system + messages, _tools(fields))


def _message(turn: Any, name: str) -> Message:
    message = fields_of(unpacked(turn), name)
    written_role = as_text(message.get("role"), f'"role" in {name}')
    role = message["role"] = plain_key(written_role)
    if role not in ROLES:
        raise Fault(f"role {quoted(written_role)} is not one of {', '.join(ROLES)}")
    # Templates test whether the key is there, and would write out an empty list of calls.
    if calls := _objects(message.pop("tool_calls", None), f'"tool_calls" in {name}'):
        message["tool_calls"] = calls
        message.setdefault("content", "")
    as_text(message.get("content"), f'"content" in {name}', may_be_blank=role != "assistant" or bool(calls))
    check_nested({key: value for key, value in message.items() if key != "content"}, name)
    return message


def _system_turn(fields: Fields) -> list[Message]:
    prompt = as_text(fields.get("system", ""), '"system"', may_be_blank=True)
    return [] if is_blank(prompt) else [{"role": "system", "content": prompt}]


def _tools(fields: Fields) -> list[dict[str, Any]] | None:
    tools = _objects(fields.get("tools"), '"tools"')
    check_nested(tools, '"tools"')
    return tools or None


def _objects(value: Any, name: str) -> list[dict[str, Any]]:
    items = [unpacked(item) for item in as_list(value or [], name)]
    if not all(isinstance(item, dict) for item in items):
        raise Fault(f"{name} is not a list of objects")
    return items


def _format(parse: Callable[[Fields, Place], Record], required: str, optional: str = "") -> Format:
    return Format(frozenset(required.split()), frozenset(optional.split()), parse)


def _unsupported(required: str) -> Format:
    """Keys that mark a chat, which must not pass for a document because it also has a text."""

    def refuse(fields: Fields, place: Place) -> Record:
        keys = " and ".join(map(quoted, required.split()))
        raise Fault(f"records with {keys} are not supported; a record needs {EXPECTED_KEYS}")

    return _format(refuse, required)


# The first that fits wins. Chats often carry a rendered copy of themselves as "text", so documents come last.
FORMATS = (
    _unsupported("chosen rejected"),
    _format(_chat, "messages", "system tools"),
    _format(_alpaca, "instruction output", "input system history tools"),
    _unsupported("conversations"),
    _unsupported("instruction instances"),
    _unsupported("instruction response"),
    _unsupported("prompt completion"),
    _unsupported("question answer"),
    _format(_document, "text"),
)
