"""Parses conversations, from a list of turns or from a request and its answer."""

from collections.abc import Iterator

from glotta.records.formats.fields import Fault, Fields, as_list, as_text, fields_of, unpacked
from glotta.records.formats.messages import as_messages, holds_messages, messages_of
from glotta.records.formats.tools import drop_foreign_arguments, tools_of
from glotta.records.strings import is_blank
from glotta.records.types import BadRecord, Conversation, Message, Place

MEDIA_KEYS = ("image", "images", "audio", "audios", "video", "videos")


def parse_turns(key: str, fields: Fields, place: Place) -> Iterator[Conversation]:
    yield _conversation(messages_of(fields.get(key), f'"{key}"'), fields, place)


def parse_exchange(ask: str, reply: str, fields: Fields, place: Place) -> Iterator[Conversation]:
    asked = request(ask, fields)
    yield _conversation(asked + as_messages(fields.get(reply), f'"{reply}"', "assistant"), fields, place)


def parse_instances(fields: Fields, place: Place) -> Iterator[Conversation | BadRecord]:
    if not (items := as_list(fields.get("instances"), '"instances"')):
        raise Fault('"instances" is empty')
    for number, item in enumerate(items, start=1):
        try:
            yield from parse_exchange("instruction", "output", fields | fields_of(unpacked(item), "it"), place)
        except Fault as fault:
            yield BadRecord(place, f"instance {number}: {fault}")


def request(key: str, fields: Fields) -> list[Message]:
    """Returns the history, and then what `key` asks, with any input and context below it."""
    below = [_optional_text(other, fields) for other in ("input", "context") if other != key]
    if holds_messages(fields.get(key)):
        if not all(map(is_blank, below)):
            raise Fault(f'"{key}" holds messages, which leaves no place for "input" or "context"')
        return _history(fields) + as_messages(fields[key], f'"{key}"', "user")
    parts = [part for part in (_optional_text(key, fields), *below) if not is_blank(part)]
    question = as_text("\n\n".join(parts) if parts else fields.get(key), f'"{key}"')
    given = {"input": "\n\n".join(parts[1:])} if len(parts) > 1 else {}  # for templates that set it apart
    return [*_history(fields), {"role": "user", "content": question} | given]


def with_system_turn(messages: list[Message], fields: Fields) -> list[Message]:
    """Returns the messages with the record's system prompt, if it has one, as their first."""
    for key in ("system", "system_prompt"):
        if is_blank(prompt := _optional_text(key, fields)):
            continue
        if messages[0]["role"] != "system":
            messages = [{"role": "system", "content": prompt}, *messages]
        elif messages[0]["content"] != prompt:
            raise Fault(f'"{key}" differs from the system turn in the messages')
    return messages


def refuse_media(fields: Fields) -> None:
    for key in MEDIA_KEYS:
        if unpacked(fields.get(key)):
            raise Fault(f'the record has "{key}", and only text can be trained on')


def _conversation(messages: list[Message], fields: Fields, place: Place) -> Conversation:
    refuse_media(fields)
    if not (answers := [message for message in messages if message["role"] == "assistant"]):
        raise Fault("the conversation has no assistant turn")
    if not any(answer.get("weight", 1) for answer in answers):
        raise Fault("every assistant turn has weight 0")
    drop_foreign_arguments(messages, tools := tools_of(fields))
    return Conversation(place, with_system_turn(messages, fields), tools)


def _history(fields: Fields) -> list[Message]:
    pairs = as_list(fields.get("history") or [], '"history"')
    if not all(isinstance(pair, list) and len(pair) == 2 for pair in pairs):
        raise Fault('"history" is not a list of [question, answer] pairs')
    return [
        {"role": role, "content": as_text(text, f'{what} in "history"')}
        for pair in pairs
        for role, what, text in zip(("user", "assistant"), ("a question", "an answer"), pair, strict=True)
    ]


def _optional_text(key: str, fields: Fields) -> str:
    return as_text(fields.get(key, ""), f'"{key}"', may_be_blank=True)
