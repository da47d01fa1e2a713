"""Parses conversations, from a list of turns or from a request and its answer."""

from collections.abc import Iterator

from glotta.records.formats import shapes
from glotta.records.formats.fields import Fault, Fields, as_list, as_text, fields_of, unpacked
from glotta.records.formats.marks import key_against, take_mark
from glotta.records.formats.messages import as_messages, holds_messages, messages_of
from glotta.records.formats.parts import Content
from glotta.records.formats.tools import drop_foreign_arguments, tools_of
from glotta.records.strings import find_flaw, is_blank
from glotta.records.types import STRETCHES, BadRecord, Conversation, Document, LeftOut, Message, Place, as_context

Parsed = Iterator[Conversation | Document | BadRecord]

_NOTHING_TO_LEARN = "all that could be learned is marked as not to be"


def is_tidy_chat(turns: object) -> bool:
    """Whether these are messages that parsing would leave as they are. Asking takes a tenth as long."""
    if type(turns) is not list:
        return False
    for turn in turns:
        match turn:
            case {"role": "system" | "user" | "assistant", "content": str(text)} if list(turn) == ["role", "content"]:
                if is_blank(text) or find_flaw(text):
                    return False
            case _:
                return False
    return bool(turns) and turns[-1]["role"] == "assistant"


def parse_turns(key: str, fields: Fields, place: Place) -> Parsed:
    turns = as_list(fields.get(key), f'"{key}"')
    match turns:
        case [{"input": "", "output": str(text), **others}] if not others.get("system"):  # xtuner's pretraining
            is_learned = take_mark(fields_of(others, "message 1"), "message 1") is not False
            yield Document(place, (as_text(text, '"output"'),)) if is_learned else LeftOut(place, _NOTHING_TO_LEARN)
        case _:
            yield _conversation(messages_of(turns, f'"{key}"'), fields, place)


def parse_exchange(ask: str, reply: str, fields: Fields, place: Place) -> Parsed:
    asked = request(ask, fields)
    if holds_messages(fields.get(ask)):
        asked = as_context(asked)
    yield _conversation(asked + as_messages(fields.get(reply), f'"{reply}"', "assistant"), fields, place)


def parse_segments(fields: Fields, place: Place) -> Parsed:
    """Yields text that needs no template, in which each segment says whether it is learned."""
    stretches = []
    for number, item in enumerate(as_list(fields.get(shapes.SEGMENTS), '"segments"'), start=1):
        segment = fields_of(item, name := f"segment {number}")
        if (is_learned := take_mark(segment, name)) is None:
            raise Fault(f'{name} needs a "label" that is true or false')
        stretches.append([as_text(segment.get("text"), f'"text" in {name}', may_be_blank=True), is_learned])
    message = {"role": "assistant", "content": "".join(str(text) for text, _ in stretches), STRETCHES: stretches}
    if any(text and is_learned for text, is_learned in stretches):
        yield Conversation(place, [message], is_rendered=True)
    else:
        yield LeftOut(place, _NOTHING_TO_LEARN)


def parse_instances(fields: Fields, place: Place) -> Parsed:
    if not (items := as_list(fields.get("instances"), '"instances"')):
        raise Fault('"instances" is empty')
    for number, item in enumerate(items, start=1):
        try:
            yield from parse_exchange("instruction", "output", fields | fields_of(unpacked(item), "it"), place)
        except Fault as fault:
            yield BadRecord(place, f"instance {number}: {fault}")


def request(key: str, fields: Fields) -> list[Message]:
    """Returns the history, and then what `key` asks, with any input and context below it."""
    instructions = _optional_text(shapes.SYSTEM_OF_A_REQUEST[key], fields) if key in shapes.SYSTEM_OF_A_REQUEST else ""
    earlier = ([] if is_blank(instructions) else [{"role": "system", "content": instructions}]) + _history(fields)
    below = [_optional_text(other, fields) for other in shapes.BELOW_A_REQUEST if other != key]
    if holds_messages(fields.get(key)):
        if not all(map(is_blank, below)):
            raise Fault(f'"{key}" holds messages, which leaves no place for "input" or "context"')
        return earlier + as_messages(fields[key], f'"{key}"', "user")
    parts = [part for part in (_optional_text(key, fields), *below) if not is_blank(part)]
    question = as_text("\n\n".join(parts) if parts else fields.get(key), f'"{key}"')
    given = {"input": "\n\n".join(parts[1:])} if len(parts) > 1 else {}  # for templates that set it apart
    return [*earlier, {"role": "user", "content": question} | given]


def with_system_turn(messages: list[Message], fields: Fields) -> list[Message]:
    """Returns the messages with the record's system prompt, if it has one, as their first."""
    for key in shapes.SYSTEM:
        if is_blank(prompt := Content.of(fields.get(key, ""), f'"{key}"').lines):
            continue
        if messages[0]["role"] != "system":
            messages = [{"role": "system", "content": prompt}, *messages]
        elif messages[0]["content"] != prompt:
            raise Fault(f'"{key}" differs from the system turn in the messages')
    return messages


def refuse_media(fields: Fields) -> None:
    for key in shapes.MEDIA:
        if unpacked(fields.get(key)):
            raise Fault(f'the record has "{key}", and only text can be trained on')


def _conversation(messages: list[Message], fields: Fields, place: Place) -> Conversation | LeftOut:
    refuse_media(fields)
    if not (answers := [message for message in messages if message["role"] == "assistant"]):
        raise Fault("the conversation has no assistant turn")
    if key := key_against(fields):
        return LeftOut(place, f'its "{key}" marks it as bad, or as not to be learned')
    if not any(answer.get("weight", 1) for answer in answers):
        return LeftOut(place, "all its answers are marked as not to be learned")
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
